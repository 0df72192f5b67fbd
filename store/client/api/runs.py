"""Written by `python -m scripts.generate_client`. Do not edit."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Any, Literal, NotRequired, TypedDict, Unpack, cast

from ..connection import Json, Operations, Write, segment
from ..sync_async import iteration, operation


class CompactFields(Write):
    background: NotRequired[bool]
    instructions: NotRequired[str | None]
    preserve: NotRequired[Sequence[str]]
    keep_last_turns: NotRequired[int | None]


class Covered(TypedDict):
    first_message_id: str
    last_message_id: str


class MessageReport(TypedDict):
    id: str
    parent_id: str | None
    role: str
    author: Literal["assistant", "client", "onrecord", "system", "tool", "user"]
    content: Any
    position: int
    origin: str
    run_id: str | None
    call_id: str | None
    stop_reason: str | None
    cancelled: bool
    covers: Covered | None
    other_fields: Json
    created_at: str
    imported_at: str | None


class Usage(TypedDict):
    input_tokens: int
    output_tokens: int
    cache_creation_input_tokens: int
    cache_read_input_tokens: int


class RunError(TypedDict):
    type: str
    message: str


class Notice(TypedDict):
    code: str
    message: str


class RunReport(TypedDict):
    id: str
    conversation_id: str
    kind: str
    status: Literal["cancelled", "completed", "failed", "queued", "requires_action", "running"]
    messages: list[MessageReport]
    input_message_ids: list[str]
    waiting_input: list[Any]
    message_id: str | None
    stop_reason: str | None
    pending_tool_use_ids: list[str]
    call_ids: list[str]
    usage: Usage
    cost_usd: str
    lower_bound: bool
    error: RunError | None
    warnings: list[Notice]
    created_at: str
    ended_at: str | None


class ListRunsFields(TypedDict):
    limit: NotRequired[int]
    page: NotRequired[str]
    form: NotRequired[Literal["display", "full"]]


class CreateRunFields(Write):
    form: NotRequired[Literal["display", "full"]]
    background: NotRequired[bool]
    messages: NotRequired[Sequence[Mapping[str, Any]]]
    expected_head: NotRequired[str | None]
    parent_id: NotRequired[str | None]
    on_busy: NotRequired[Literal["enqueue", "interrupt", "reject"]]
    close_tool_calls: NotRequired[bool]


class GetRunFields(TypedDict):
    form: NotRequired[Literal["display", "full"]]


class CancelRunFields(Write):
    form: NotRequired[Literal["display", "full"]]


class RunsApi(Operations):
    @operation
    async def compact(self, conversation_id: str, **fields: Unpack[CompactFields]) -> RunReport:
        """Summarise the conversation now. Messages that arrive meanwhile are kept."""
        return cast(
            RunReport,
            await self._connection.json(
                "POST", f"/v1/conversations/{segment(conversation_id)}/compact", fields
            ),
        )

    @iteration
    def list_runs(
        self, conversation_id: str, **fields: Unpack[ListRunsFields]
    ) -> AsyncGenerator[RunReport, None]:
        """List a conversation's runs, oldest first."""
        return self._connection.items(
            "GET", f"/v1/conversations/{segment(conversation_id)}/runs", fields
        )

    @operation
    async def create_run(
        self, conversation_id: str, **fields: Unpack[CreateRunFields]
    ) -> RunReport:
        """Have a worker answer. A run that fails is still a 200."""
        return cast(
            RunReport,
            await self._connection.json(
                "POST",
                f"/v1/conversations/{segment(conversation_id)}/runs",
                fields,
                in_query=["form"],
            ),
        )

    @operation
    async def get_run(self, run_id: str, **fields: Unpack[GetRunFields]) -> RunReport:
        """Read a run as it stands."""
        return cast(
            RunReport, await self._connection.json("GET", f"/v1/runs/{segment(run_id)}", fields)
        )

    @operation
    async def cancel_run(self, run_id: str, **fields: Unpack[CancelRunFields]) -> RunReport:
        """Stop a run. The text so far joins the transcript, marked as cancelled."""
        return cast(
            RunReport,
            await self._connection.json(
                "POST", f"/v1/runs/{segment(run_id)}/cancel", fields, in_query=["form"]
            ),
        )
