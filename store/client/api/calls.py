"""Written by `python -m scripts.generate_client`. Do not edit."""

from collections.abc import AsyncGenerator
from datetime import date, datetime
from typing import Any, Literal, NotRequired, TypedDict, Unpack, cast

from ..connection import Json, Operations, segment
from ..sync_async import iteration, operation
from .conversations import Adjustment
from .runs import RunError, Usage


class Hidden(TypedDict):
    tokens: int
    cost_usd: str


class Feedback(TypedDict):
    conversation_id: str
    message_id: str
    call_id: str | None
    rating: Literal["down", "up"] | None
    comment: str | None
    actor: str
    created_at: str


class CallReport(TypedDict):
    id: str
    conversation_id: str
    run_id: str | None
    source: str
    replay_of: str | None
    status: str
    simulated: bool
    http_status: int | None
    request_id: str | None
    platform: str | None
    region: str | None
    model: str
    served_by: str | None
    settings_version: int
    betas: list[str]
    headers: dict[str, str]
    parent_id: str | None
    message_id: str | None
    stop_reason: str | None
    applied_edits: Any
    input_transformations: Any
    iterations: Any
    usage: Usage
    top_level_usage: Any
    cost_usd: str
    left_out_of_top_level: Hidden
    lower_bound: bool
    price_date: str | None
    context_tokens: int
    cleared_blocks: int
    uncertain_blocks: int
    compacted: bool
    lost_pin_ids: list[str]
    adjustments: list[Adjustment]
    error: RunError | None
    fragments: list[Json]
    request_sha256: str
    started_at: str
    ended_at: str | None
    imported_at: str | None
    feedback: NotRequired[Feedback | None]


class GetClearedFields(TypedDict):
    pass_: NotRequired[int]
    version: NotRequired[int]


class OmittedRange(TypedDict):
    first_message_id: str
    last_message_id: str
    count: int
    reason: str
    summary_id: str | None
    cause: str | None


class Withheld(TypedDict):
    message_id: str
    index: int
    type: str
    reason: str


ClearedReport = TypedDict(
    "ClearedReport",
    {
        "call_id": str,
        "simulated": bool,
        "pass": int | None,
        "version": int,
        "data": list[Json],
        "omitted": list[OmittedRange],
        "withheld": list[Withheld],
    },
)


class GetViewFields(TypedDict):
    pass_: NotRequired[int]
    version: NotRequired[int]


class BlockRow(TypedDict):
    message_id: str
    index: int
    type: str
    state: str
    basis: str
    cause: NotRequired[str | None]
    tool_use_id: NotRequired[str]


class GivenFile(TypedDict):
    file_id: str | None
    content: Literal["being_copied", "erased", "not_on_record", "on_record"]
    upstream: Literal["deleted", "never_sent", "not_found", "present", "unknown"]
    created_at: NotRequired[str | None]
    user: NotRequired[str | None]
    filename: NotRequired[str | None]
    mime_type: NotRequired[str | None]
    size_bytes: NotRequired[int | None]
    sha256: NotRequired[str | None]
    message_id: str
    index: int
    role: Literal["container_upload", "document", "image", "output"]
    text: NotRequired[str | None]


ViewReport = TypedDict(
    "ViewReport",
    {
        "call_id": str,
        "simulated": bool,
        "pass": int | None,
        "passes": int,
        "kind": str | None,
        "model": str | None,
        "rules": int,
        "version": int,
        "versions": int,
        "measurement": Json | None,
        "measured_at": str | None,
        "system": Any,
        "tools": Any,
        "tool_states": list[Json],
        "messages": list[Json],
        "message_ids": list[str],
        "blocks": list[BlockRow],
        "omitted": list[OmittedRange],
        "withheld": list[Withheld],
        "files": list[GivenFile],
        "caveats": list[Json],
    },
)


class ListCallsFields(TypedDict):
    limit: NotRequired[int]
    page: NotRequired[str]


class GetUsageFields(TypedDict):
    limit: NotRequired[int]
    page: NotRequired[str]
    group_by: NotRequired[Literal["conversation", "day", "model", "user"]]
    since: NotRequired[str | date | datetime]
    until: NotRequired[str | date | datetime]
    user: NotRequired[str]
    model: NotRequired[str]
    conversation: NotRequired[str]


class Total(TypedDict):
    key: str | None
    calls: int
    usage: Usage
    cost_usd: str
    top_level_cost_usd: str
    left_out_of_top_level: Hidden
    compaction_cost_usd: str
    lower_bound: bool
    simulated_calls: int


class UsageReport(TypedDict):
    group_by: Literal["conversation", "day", "model", "user"]
    total: Total
    data: list[Total]
    next_page: str | None


class CallsApi(Operations):
    @operation
    async def get_call(self, call_id: str) -> CallReport:
        """Read a call's reports, usage, cost and adjustments."""
        return cast(
            CallReport, await self._connection.json("GET", f"/v1/calls/{segment(call_id)}", {})
        )

    @operation
    async def get_cleared(self, call_id: str, **fields: Unpack[GetClearedFields]) -> ClearedReport:
        """Read each block that was sent and removed, with what removed it."""
        return cast(
            ClearedReport,
            await self._connection.json("GET", f"/v1/calls/{segment(call_id)}/cleared", fields),
        )

    @operation
    async def get_request(self, call_id: str) -> bytes:
        """Read the exact bytes that were sent."""
        return await self._connection.raw("GET", f"/v1/calls/{segment(call_id)}/request", {})

    @operation
    async def get_response(self, call_id: str) -> bytes:
        """Read the response as one JSON message, or the error."""
        return await self._connection.raw("GET", f"/v1/calls/{segment(call_id)}/response", {})

    @operation
    async def get_view(self, call_id: str, **fields: Unpack[GetViewFields]) -> ViewReport:
        """Read what the model saw in one pass, by default the last."""
        return cast(
            ViewReport,
            await self._connection.json("GET", f"/v1/calls/{segment(call_id)}/view", fields),
        )

    @iteration
    def list_calls(
        self, conversation_id: str, **fields: Unpack[ListCallsFields]
    ) -> AsyncGenerator[CallReport, None]:
        """List every attempt, failed ones too, oldest first."""
        return self._connection.items(
            "GET", f"/v1/conversations/{segment(conversation_id)}/calls", fields
        )

    @iteration
    def iter_get_usage(self, **fields: Unpack[GetUsageFields]) -> AsyncGenerator[Total, None]:
        """The `data` of every page of `get_usage`."""
        return self._connection.items("GET", "/v1/usage", fields)

    @operation
    async def get_usage(self, **fields: Unpack[GetUsageFields]) -> UsageReport:
        """Read true usage and cost by day, user, model or conversation."""
        return cast(UsageReport, await self._connection.json("GET", "/v1/usage", fields))
