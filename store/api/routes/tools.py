"""Tool calls that the caller runs: find them, claim them, approve them, answer them."""

from collections.abc import Awaitable, Callable
from typing import Annotated

import msgspec

from store.access.disclosures import READ_TRANSCRIPT
from store.api.routing import READERS, USERS, WRITERS, RequestContext, route
from store.api.schemas import Input
from store.conversations import reactions
from store.conversations.reactions import Approval
from store.errors import InvalidInput
from store.records import ids
from store.records.change import Change
from store.records.paging import Page
from store.runs import claims, run_list, run_reports, tool_results
from store.runs.claims import Claim, ClaimState, Seconds
from store.runs.run_list import RunListQuery
from store.runs.run_reports import RunReport
from store.runs.tool_results import Answered

_RESULT = {"description": "A `tool_result` block.", "type": "object"}


class NewClaim(Input):
    """With `claim_id`, that claim is renewed. With 0 `seconds` as well, it is given up."""

    seconds: Seconds = claims.DEFAULT_SECONDS
    claim_id: str | None = None


class NewResults(Input):
    claim_id: str
    results: Annotated[
        list[Annotated[msgspec.Raw, msgspec.Meta(extra_json_schema=_RESULT)]],
        msgspec.Meta(min_length=1),
    ]


class NewApproval(Input):
    tool_use_id: str
    approved: bool


@route("GET", "/v1/runs", READERS, logged_as=READ_TRANSCRIPT)
async def find_runs(ctx: RequestContext, query: RunListQuery) -> Page[RunReport]:
    """List the tenant's runs, oldest first."""
    return await run_list.page(ctx.store, ctx.caller, query)


@route("POST", "/v1/runs/{run_id}/claim", WRITERS, logged_as=READ_TRANSCRIPT)
async def claim_run(ctx: RequestContext, run_id: str, body: NewClaim) -> Claim:
    """Claim the tool calls that a run waits for. A second claim is a 409."""
    snapshot, number = await ctx.store.read_part(ctx.caller, "run", run_id)
    await run_reports.find(snapshot, number)
    return await _claim(ctx, snapshot.public_id, body, number)


@route("POST", "/v1/conversations/{conversation_id}/claim", WRITERS, logged_as=READ_TRANSCRIPT)
async def claim_tool_calls(ctx: RequestContext, conversation_id: str, body: NewClaim) -> Claim:
    """Claim the tool calls that lack a result, whether or not a run made them."""
    return await _claim(ctx, conversation_id, body)


@route("GET", "/v1/conversations/{conversation_id}/claim", READERS, logged_as=None)
async def get_claim(ctx: RequestContext, conversation_id: str) -> ClaimState:
    """Read whether the tool calls that lack a result are claimed, and until when."""
    return await claims.state(await ctx.conversation(conversation_id))


@route("POST", "/v1/conversations/{conversation_id}/tool_results", WRITERS, logged_as=None)
async def add_tool_results(ctx: RequestContext, conversation_id: str, body: NewResults) -> Answered:
    """Store results of claimed calls. The last one ends the claim, and starts a run."""
    return await _answer(
        ctx, conversation_id, lambda change: tool_results.add(change, body.claim_id, body.results)
    )


@route("POST", "/v1/conversations/{conversation_id}/approvals", WRITERS | USERS, logged_as=None)
async def approve_tool_call(
    ctx: RequestContext, conversation_id: str, body: NewApproval
) -> Answered:
    """Approve or deny a call of one of `options.approve_tools`. The decision is final."""
    return await _answer(
        ctx, conversation_id, lambda c: tool_results.decide(c, body.tool_use_id, body.approved)
    )


@route("GET", "/v1/conversations/{conversation_id}/approvals", READERS)
async def list_approvals(ctx: RequestContext, conversation_id: str) -> Page[Approval]:
    """List the decisions on tool calls, with who made each and when."""
    return Page(list((await reactions.approvals(await ctx.conversation(conversation_id))).values()))


async def _claim(ctx: RequestContext, conversation_id: str, body: NewClaim, run: int = 0) -> Claim:
    async def work(change: Change) -> Claim | None:
        if body.claim_id is not None:
            return await claims.renew(change, body.claim_id, body.seconds)
        if not body.seconds:
            raise InvalidInput("seconds: a new claim lasts at least 1.")
        return await claims.take(change, body.seconds, run)

    if (claim := await ctx.change(conversation_id, work)) is None:
        raise claims.not_waiting()
    return claim


async def _answer(
    ctx: RequestContext, conversation_id: str, answer: Callable[[Change], Awaitable[int]]
) -> Answered:
    async def work(change: Change) -> Answered:
        number = await answer(change)
        return Answered(ids.run_id(change.id, number) if number else None)

    return await ctx.change(conversation_id, work)
