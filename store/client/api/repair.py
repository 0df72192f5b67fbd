"""Written by `python -m scripts.generate_client`. Do not edit."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NotRequired, TypedDict, Unpack, cast

from ..connection import Operations, Write, segment
from ..sync_async import operation
from .conversations import Adjustment
from .runs import Notice, RunReport


class PreviewRequestFields(TypedDict):
    messages: NotRequired[Sequence[Mapping[str, Any]]]


class Count(TypedDict):
    before_edits: int
    after_edits: int
    estimated: NotRequired[bool]


class Compaction(TypedDict):
    kind: Literal["on_demand", "threshold"]
    trigger: int
    due: bool | None


class Preview(TypedDict):
    request: Any
    request_bytes: int
    request_sha256: str
    betas: list[str]
    headers: dict[str, str]
    adjustments: list[Adjustment]
    refusal: str | None
    tokens: Count | None
    compaction: Compaction | None
    warnings: list[Notice]


class Offer(TypedDict):
    type: Literal["append", "branch", "compact"]
    description: str


class Diagnosis(TypedDict):
    code: str
    message: str
    message_id: NotRequired[str | None]
    repair: NotRequired[Offer | None]


class Health(TypedDict):
    head: str | None
    problem: Diagnosis | None


class RepairFields(Write):
    expected_head: NotRequired[str | None]


class Repaired(TypedDict):
    head: str | None
    problem: Diagnosis | None
    repaired: Diagnosis | None
    run: RunReport | None


class RepairApi(Operations):
    @operation
    async def preview_request(
        self, conversation_id: str, **fields: Unpack[PreviewRequestFields]
    ) -> Preview:
        """Read the next request, and its tokens before and after clearing. Nothing is stored."""
        return cast(
            Preview,
            await self._connection.json(
                "POST", f"/v1/conversations/{segment(conversation_id)}/preview", fields
            ),
        )

    @operation
    async def diagnose(self, conversation_id: str) -> Health:
        """Read why the API would refuse this conversation, and the repair on offer."""
        return cast(
            Health,
            await self._connection.json(
                "GET", f"/v1/conversations/{segment(conversation_id)}/repair", {}
            ),
        )

    @operation
    async def repair(self, conversation_id: str, **fields: Unpack[RepairFields]) -> Repaired:
        """Apply the repair on offer: an appended message, a branch or a summary."""
        return cast(
            Repaired,
            await self._connection.json(
                "POST", f"/v1/conversations/{segment(conversation_id)}/repair", fields
            ),
        )
