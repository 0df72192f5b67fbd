"""Runs: start one, read it, follow it, cancel it."""

from collections.abc import Awaitable, Callable
from typing import Annotated

import msgspec
from starlette.responses import Response, StreamingResponse

from store.access import disclosures
from store.access.disclosures import READ_TRANSCRIPT
from store.api import display_form, run_events
from store.api.display_form import DisplayRun
from store.api.routing import READERS, USERS, WRITERS, RequestContext, json_response, route
from store.api.schemas import Form, Input, RawMessage
from store.context import headers, wire
from store.context.history import summaries
from store.context.settings import Preserve, Turns
from store.conversations import conversations
from store.errors import InvalidInput, NotFound
from store.records import ids
from store.records.change import Change
from store.records.paging import Page, Paging
from store.records.run_state import Run, Summarising, decode_run
from store.runs import run_reports, runs
from store.runs.run_reports import RunReport
from store.runs.runs import OnBusy, Submission

EVENTS = {
    "text/event-stream": "`run_start`; for each reply `reply_start`, the model's own events and"
    " `message_stored`; `compacting`, `retrying` and `reset` where they apply; `run_end`. Each has"
    " an id to resume from. The response's header `onrecord-run-id` names the run."
}
_RESUME_HEADER = {"Last-Event-ID": "The id of the last event that was received."}
CANCEL_SECONDS = 5  # How long a cancel waits for the worker to stop, before it answers anyway.


class AnswerMode(Input, kw_only=True):
    """By default the answer waits for the run to end."""

    stream: bool = False
    background: bool = False


class NewRun(AnswerMode, kw_only=True):
    messages: list[RawMessage] = []
    expected_head: str | None = None
    parent_id: str | None = None
    on_busy: OnBusy = "enqueue"
    close_tool_calls: bool = False


class NewCompaction(AnswerMode, kw_only=True):
    instructions: Annotated[str, msgspec.Meta(max_length=summaries.MAX_INSTRUCTIONS)] | None = None
    preserve: Preserve = []
    keep_last_turns: Turns | None = None


class FormQuery(msgspec.Struct):
    form: Form = "full"


class RunsQuery(Paging, kw_only=True):
    form: Form = "full"


class Cursor(FormQuery):
    after: Annotated[str, msgspec.Meta(description="Stands in for Last-Event-ID.")] | None = None


@route(
    "POST",
    "/v1/conversations/{conversation_id}/runs",
    WRITERS | USERS,
    answer=RunReport | DisplayRun,
    other_media=EVENTS,
    logged_as=None,
)
async def create_run(
    ctx: RequestContext, conversation_id: str, body: NewRun, query: FormQuery
) -> Response:
    """Have a worker answer. A run that fails is still a 200."""
    bodies = await ctx.read_messages(body.messages)
    asked = Submission(
        bodies, body.expected_head, body.parent_id, body.on_busy, body.close_tool_calls
    )

    async def submit(change: Change) -> Run:
        if ctx.is_user:
            await conversations.use_token_settings(change, interrupting=body.on_busy == "interrupt")
        return await runs.submit(change, asked)

    return await start(ctx, conversation_id, body, submit, query.form)


@route(
    "POST",
    "/v1/conversations/{conversation_id}/compact",
    WRITERS,
    answer=RunReport,
    other_media=EVENTS,
)
async def compact(ctx: RequestContext, conversation_id: str, body: NewCompaction) -> Response:
    """Summarise the conversation now. Messages that arrive meanwhile are kept."""
    if body.instructions and body.preserve:
        raise InvalidInput("instructions: give either this or `preserve`.")
    composed = summaries.compose_instructions(body.preserve) if body.preserve else None

    async def submit(change: Change) -> Run:
        turns = body.keep_last_turns
        turns = (await change.settings()).options.keep_last_turns if turns is None else turns
        return await runs.submit_compaction(
            change, Summarising(turns, body.instructions or composed)
        )

    return await start(ctx, conversation_id, body, submit)


@route(
    "GET", "/v1/conversations/{conversation_id}/runs", READERS | USERS, logged_as=READ_TRANSCRIPT
)
async def list_runs(
    ctx: RequestContext, conversation_id: str, query: RunsQuery
) -> Page[RunReport] | Page[DisplayRun]:
    """List a conversation's runs, oldest first."""
    snapshot = await ctx.conversation(conversation_id)
    page = await run_reports.page(snapshot, query)
    if ctx.is_display(query.form):
        shown = [await display_form.run(snapshot, ctx.caller, each) for each in page.data]
        return Page(shown, page.next_page)
    return page


@route("GET", "/v1/runs/{run_id}", READERS | USERS, logged_as=READ_TRANSCRIPT)
async def get_run(ctx: RequestContext, run_id: str, query: FormQuery) -> RunReport | DisplayRun:
    """Read a run as it stands."""
    snapshot, number = await ctx.store.read_part(ctx.caller, "run", run_id)
    report = await run_reports.report(snapshot, await run_reports.find(snapshot, number))
    return await _in_form(ctx, report, query.form)


@route(
    "GET",
    "/v1/runs/{run_id}/events",
    READERS | USERS,
    other_media=EVENTS,
    headers=_RESUME_HEADER,
    logged_as=READ_TRANSCRIPT,
)
async def follow_run(ctx: RequestContext, run_id: str, query: Cursor) -> Response:
    """Follow a run, from its start or from `Last-Event-ID`."""
    snapshot, number = await ctx.store.read_part(ctx.caller, "run", run_id)
    run = decode_run((await run_reports.find(snapshot, number)).state)
    cursor = ctx.request.headers.get("last-event-id") or query.after
    after = run_events.EventPosition.parse(cursor, run) if cursor else None
    return _stream(ctx, snapshot.id, number, query.form, after)


@route("POST", "/v1/runs/{run_id}/cancel", WRITERS | USERS, logged_as=READ_TRANSCRIPT)
async def cancel_run(ctx: RequestContext, run_id: str, query: FormQuery) -> RunReport | DisplayRun:
    """Stop a run. The text so far joins the transcript, marked as cancelled."""
    conversation, number = ids.parse("run", run_id)
    try:
        await ctx.store.change(ctx.caller, conversation, lambda c: runs.cancel(c, number))
    except NotFound:
        raise ids.missing("run", run_id) from None
    report = await run_reports.wait(ctx.store, ctx.caller, conversation, number, CANCEL_SECONDS)
    return await _in_form(ctx, report, query.form)


async def start(
    ctx: RequestContext,
    conversation_id: str,
    mode: AnswerMode,
    submit: Callable[[Change], Awaitable[Run]],
    form: Form = "full",
) -> Response:
    """Submit a run, and answer in the way that was asked for."""
    if mode.stream and mode.background:
        raise InvalidInput("background: give either this or `stream`.")
    for field, name in headers.FIELDS.items():
        if name != headers.VERSION and name in ctx.request.headers:
            raise InvalidInput(f"{name}: a run takes this from `settings.{field}`. Put it there.")

    made: list[Run] = []

    async def work(change: Change) -> int:
        run = await submit(change)
        change.afterwards.append(lambda: made.append(run))
        if ctx.service.worker:
            await ctx.service.worker.offer(change)
        return run.number

    number = await ctx.change(conversation_id, work)
    conversation = ids.parse_conversation(conversation_id)
    if not made:  # A repeated request is shown a run that another key may have started.
        disclosures.opened(conversation)
    if mode.stream:
        return _stream(ctx, conversation, number, form)
    patience = 0 if mode.background else None
    report = await run_reports.wait(ctx.store, ctx.caller, conversation, number, patience)
    return json_response(wire.encode(await _in_form(ctx, report, form)))


async def _in_form(ctx: RequestContext, report: RunReport, form: Form) -> RunReport | DisplayRun:
    if not ctx.is_display(form):
        return report
    cached = ctx.store.read_cached(ctx.caller, ids.parse_conversation(report.conversation_id))
    snapshot = cached or await ctx.conversation(report.conversation_id)
    return await display_form.run(snapshot, ctx.caller, report)


def _stream(
    ctx: RequestContext,
    conversation: int,
    number: int,
    form: Form,
    after: run_events.EventPosition | None = None,
) -> Response:
    is_display = ctx.is_display(form)
    reader = run_events.EventReader(ctx.store, ctx.caller, conversation, number, after, is_display)
    headers = {
        "onrecord-run-id": ids.run_id(conversation, number),
        "cache-control": "no-store",
        "x-accel-buffering": "no",
    }
    return StreamingResponse(reader.stream(), 200, headers, "text/event-stream")
