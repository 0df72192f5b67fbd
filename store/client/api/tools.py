"""Written by `python -m scripts.generate_client`. Do not edit."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Any, Literal, NotRequired, TypedDict, Unpack, cast

from ..connection import Operations, Write, segment
from ..sync_async import iteration, operation
from .runs import RunReport


class Approval(TypedDict):
    message_id: str
    tool_use_id: str
    approved: bool
    actor: str
    created_at: str


class ApproveToolCallFields(Write):
    tool_use_id: str
    approved: bool


class Answered(TypedDict):
    run_id: str | None


class ClaimState(TypedDict):
    message_id: str | None
    held: bool
    expires_at: str | None


class ClaimToolCallsFields(Write):
    seconds: NotRequired[int]
    claim_id: NotRequired[str | None]


class ClaimedCall(TypedDict):
    id: str
    name: str
    input: Any
    may_have_run: bool


class Claim(TypedDict):
    id: str
    conversation_id: str
    user: str | None
    expires_at: str
    round: int
    tool_uses: list[ClaimedCall]


class AddToolResultsFields(Write):
    claim_id: str
    results: Sequence[Mapping[str, Any]]


class FindRunsFields(TypedDict):
    limit: NotRequired[int]
    page: NotRequired[str]
    status: NotRequired[
        Literal["cancelled", "completed", "failed", "queued", "requires_action", "running"]
    ]
    claimable: NotRequired[bool]
    user: NotRequired[str]
    metadata: NotRequired[str]


class ClaimRunFields(Write):
    seconds: NotRequired[int]
    claim_id: NotRequired[str | None]


class ToolsApi(Operations):
    @iteration
    def list_approvals(self, conversation_id: str) -> AsyncGenerator[Approval, None]:
        """List the decisions on tool calls, with who made each and when."""
        return self._connection.items(
            "GET", f"/v1/conversations/{segment(conversation_id)}/approvals", {}
        )

    @operation
    async def approve_tool_call(
        self, conversation_id: str, **fields: Unpack[ApproveToolCallFields]
    ) -> Answered:
        """Approve or deny a call of one of `options.approve_tools`. The decision is final."""
        return cast(
            Answered,
            await self._connection.json(
                "POST", f"/v1/conversations/{segment(conversation_id)}/approvals", fields
            ),
        )

    @operation
    async def get_claim(self, conversation_id: str) -> ClaimState:
        """Read whether the tool calls that lack a result are claimed, and until when."""
        return cast(
            ClaimState,
            await self._connection.json(
                "GET", f"/v1/conversations/{segment(conversation_id)}/claim", {}
            ),
        )

    @operation
    async def claim_tool_calls(
        self, conversation_id: str, **fields: Unpack[ClaimToolCallsFields]
    ) -> Claim:
        """Claim the tool calls that lack a result, whether or not a run made them."""
        return cast(
            Claim,
            await self._connection.json(
                "POST", f"/v1/conversations/{segment(conversation_id)}/claim", fields
            ),
        )

    @operation
    async def add_tool_results(
        self, conversation_id: str, **fields: Unpack[AddToolResultsFields]
    ) -> Answered:
        """Store results of claimed calls. The last one ends the claim, and starts a run."""
        return cast(
            Answered,
            await self._connection.json(
                "POST", f"/v1/conversations/{segment(conversation_id)}/tool_results", fields
            ),
        )

    @iteration
    def find_runs(self, **fields: Unpack[FindRunsFields]) -> AsyncGenerator[RunReport, None]:
        """List the tenant's runs, oldest first."""
        return self._connection.items("GET", "/v1/runs", fields)

    @operation
    async def claim_run(self, run_id: str, **fields: Unpack[ClaimRunFields]) -> Claim:
        """Claim the tool calls that a run waits for. A second claim is a 409."""
        return cast(
            Claim, await self._connection.json("POST", f"/v1/runs/{segment(run_id)}/claim", fields)
        )
