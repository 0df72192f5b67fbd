"""Looking ahead to the next call, and mending a conversation that the API refuses."""

import msgspec

from store.access.disclosures import READ_TRANSCRIPT
from store.api.routing import READERS, WRITERS, RequestContext, route
from store.api.schemas import Input, RawMessage
from store.conversations import appending
from store.records import ids
from store.runs import preview, repairs, run_reports
from store.runs.preview import Preview
from store.runs.repairs import Diagnosis
from store.runs.run_reports import RunReport


class PreviewInput(Input):
    messages: list[RawMessage] = []


class RepairInput(Input):
    expected_head: str | None = None


class Health(msgspec.Struct):
    head: str | None
    problem: Diagnosis | None


class Repaired(Health):
    """`problem` is what is still wrong, if anything is."""

    repaired: Diagnosis | None
    run: RunReport | None


@route(
    "POST",
    "/v1/conversations/{conversation_id}/preview",
    WRITERS,
    repeatable=False,
    logged_as=READ_TRANSCRIPT,
)
async def preview_request(ctx: RequestContext, conversation_id: str, body: PreviewInput) -> Preview:
    """Read the next request, and its tokens before and after clearing. Nothing is stored."""
    bodies = await appending.read_bodies(body.messages)
    snapshot = await ctx.conversation(conversation_id)
    return await preview.preview(ctx.service.upstream, snapshot, bodies)


@route("GET", "/v1/conversations/{conversation_id}/repair", READERS)
async def diagnose(ctx: RequestContext, conversation_id: str) -> Health:
    """Read why the API would refuse this conversation, and the repair on offer."""
    snapshot = await ctx.conversation(conversation_id)
    await ctx.service.upstream.learn_about(snapshot.row.tenant, snapshot.row.model)
    finding = await repairs.examine(snapshot)
    head = ids.optional_message_id(snapshot.id, snapshot.row.head)
    return Health(head, finding.diagnosis if finding else None)


@route("POST", "/v1/conversations/{conversation_id}/repair", WRITERS)
async def repair(ctx: RequestContext, conversation_id: str, body: RepairInput) -> Repaired:
    """Apply the repair on offer: an appended message, a branch or a summary."""
    row = (await ctx.conversation(conversation_id)).row
    await ctx.service.upstream.learn_about(row.tenant, row.model)
    mended, number = await ctx.change(
        conversation_id, lambda change: repairs.repair(change, body.expected_head)
    )
    conversation = ids.parse_conversation(conversation_id)
    run = await run_reports.wait(ctx.store, ctx.caller, conversation, number) if number else None
    after = await diagnose(ctx, conversation_id)
    return Repaired(after.head, after.problem, mended, run)
