"""Written by `python -m scripts.generate_client`. Do not edit."""

from collections.abc import Sequence
from typing import Any, Literal, NotRequired, TypedDict, Unpack, cast

from ..connection import Json, Operations, Write, segment
from ..sync_async import operation
from .calls import BlockRow, Feedback, Hidden
from .conversations import Adjustment
from .runs import RunError, Usage


class ChosenBlock(TypedDict):
    message_id: str
    index: NotRequired[int]


class ReplayCallFields(Write):
    restore: Literal["all"] | Sequence[ChosenBlock]
    samples: NotRequired[int]
    dry_run: NotRequired[bool]


class ComparedCall(TypedDict):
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
    content: list[Json]
    blocks: list[BlockRow]


class Differences(TypedDict):
    as_was: list[Adjustment]
    restored: list[Adjustment]


class ReplayEstimate(TypedDict):
    calls: int
    input_tokens: int
    cost_usd: str | None
    max_cost_usd: str | None


class ReplayReport(TypedDict):
    original: ComparedCall
    as_was: list[ComparedCall]
    restored: list[ComparedCall]
    differences: Differences
    estimate: ReplayEstimate | None
    cost_usd: str
    lower_bound: bool
    caveats: list[str]


class ReplayApi(Operations):
    @operation
    async def replay_call(self, call_id: str, **fields: Unpack[ReplayCallFields]) -> ReplayReport:
        """Ask the model again, as it was and with cleared or compacted content restored."""
        return cast(
            ReplayReport,
            await self._connection.json("POST", f"/v1/calls/{segment(call_id)}/replay", fields),
        )
