"""Reading runs, and waiting for them."""

import asyncio
import math
import time
from datetime import datetime

import msgspec

from store.access.revocation import RevocationWatcher
from store.context.billing.prices import usd
from store.context.platforms import PLATFORMS
from store.context.settings import Notice
from store.conversations import transcript
from store.conversations.transcript import MessageReport
from store.db.statements import following
from store.db.tables.conversations import RunInput, RunRow
from store.errors import NotFound, Unavailable
from store.records import clock, ids, packs, paging
from store.records.callers import Caller
from store.records.change import rest_topic
from store.records.paging import Page, Paging
from store.records.run_state import RunError, Status, decode_run
from store.records.snapshot import Snapshot
from store.records.store import Store
from store.usage.totals import Usage, usage_of

POLL_SECONDS = 1.0  # How long a wake-up that was lost can go unnoticed.
_NEAR_THE_LIMIT = 3 / 4
_SMALLEST_LIMIT = min(platform.max_body_bytes for platform in PLATFORMS.values())


class RunReport(msgspec.Struct, kw_only=True):
    id: str
    conversation_id: str
    kind: str
    status: Status
    messages: list[MessageReport]  # Those that the run produced.
    input_message_ids: list[str]
    waiting_input: list[msgspec.Raw]  # Input that has not joined the transcript.
    message_id: str | None  # Of the reply in progress.
    stop_reason: str | None
    pending_tool_use_ids: list[str]
    call_ids: list[str]
    usage: Usage
    cost_usd: str
    lower_bound: bool
    error: RunError | None
    warnings: list[Notice]
    created_at: datetime
    ended_at: datetime | None


async def find(snapshot: Snapshot, number: int) -> RunRow:
    known = (*snapshot.open_runs, snapshot.cached.ended_run)
    row = next((row for row in known if row and row.number == number), None)
    row = row or await snapshot.database.get(RunRow, conversation=snapshot.id, number=number)
    if row is None:
        raise ids.missing("run", ids.run_id(snapshot.id, number))
    return row


async def find_again(snapshot: Snapshot, number: int, before: RunRow | None) -> RunRow:
    """Reread a run that is being waited for. A failover may lose it, and reuse its number."""
    if number <= snapshot.row.runs:
        row = await find(snapshot, number)
        if before is None or row.created_at == before.created_at:
            return row
    raise NotFound(
        f"The database has lost {ids.run_id(snapshot.id, number)} in a failover. Read the"
        " conversation, and send its input again.",
        code="run_lost",
    )


async def report(snapshot: Snapshot, row: RunRow) -> RunReport:
    run, conversation = decode_run(row.state), snapshot.id
    waiting = None
    if run.has_input:
        waiting = await snapshot.database.get(RunInput, conversation=conversation, run=run.number)
    bodies = await packs.waiting_input(snapshot.database, waiting) if waiting else []
    is_replying = run.status == "running" and run.reply and run.reply not in run.produced
    return RunReport(
        id=ids.run_id(conversation, run.number),
        conversation_id=snapshot.public_id,
        kind=run.kind,
        status=run.status,
        messages=await transcript.reports(snapshot, run.produced),
        input_message_ids=[snapshot.message_id(number) for number in run.inputs],
        waiting_input=[msgspec.Raw(body.raw) for body in bodies],
        message_id=snapshot.message_id(run.reply) if is_replying else None,
        stop_reason=run.stop_reason,
        pending_tool_use_ids=run.pending,
        call_ids=[ids.call_id(conversation, number) for number in run.calls],
        usage=usage_of(run.tokens),
        cost_usd=usd(run.cost),
        lower_bound=run.lower_bound,
        error=run.error,
        warnings=await size_warnings(snapshot, run.request_bytes),
        created_at=clock.shown(row.created_at),
        ended_at=clock.shown_if(row.ended_at),
    )


async def size_warnings(snapshot: Snapshot, request_bytes: int) -> list[Notice]:
    if request_bytes < _SMALLEST_LIMIT * _NEAR_THE_LIMIT:
        return []
    limit = (await snapshot.store.tenants.get(snapshot.row.tenant)).endpoint.platform.max_body_bytes
    if request_bytes < limit * _NEAR_THE_LIMIT:
        return []
    message = (
        f"The request has reached {request_bytes:,} of the {limit:,} bytes that the"
        " API takes. Clearing does not make it smaller: compact the conversation."
    )
    return [Notice("request_near_size_limit", message)]


async def page(snapshot: Snapshot, query: Paging) -> Page[RunReport]:
    after = query.position(paging.Number, 0)
    params = {"conversation": snapshot.id, "after": after, "limit": query.limit}
    rows = await snapshot.database.rows(RunRow, following(RunRow), **params)
    has_more = bool(rows) and rows[-1].number < snapshot.row.runs
    found = [await report(snapshot, row) for row in rows]
    return Page(found, paging.token(rows[-1].number) if has_more else None)


async def wait(
    store: Store, caller: Caller, conversation: int, number: int, seconds: float | None = None
) -> RunReport:
    """The run once it has ended, is held back by tool calls, or `seconds` have passed."""
    give_up_at = math.inf if seconds is None else time.monotonic() + seconds
    async with store.shared(RevocationWatcher).waiting(caller, conversation, number):
        with store.bus.listen(rest_topic(conversation)) as signal:
            # What this process has just written needs no second read.
            snapshot, row = store.read_cached(caller, conversation), None
            if snapshot and number > snapshot.row.runs:
                snapshot = None
            while True:
                if snapshot is not None:
                    row = await find_again(snapshot, number, row)
                    left = give_up_at - time.monotonic()
                    if row.ended_at is not None or snapshot.row.due_at is None or left <= 0:
                        await snapshot.catch_up()
                        return await report(snapshot, row)
                    await signal.wait(min(left, POLL_SECONDS))
                snapshot = await reread(store, caller, conversation, number)


async def reread(store: Store, caller: Caller, conversation: int, number: int) -> Snapshot | None:
    """The conversation, as fresh as this run needs it; None while the database is away."""
    snapshot = store.read_cached(caller, conversation)
    if snapshot and snapshot.cached.ended_run and snapshot.cached.ended_run.number == number:
        return snapshot
    try:
        return await store.read(caller, conversation)
    except Unavailable:
        await asyncio.sleep(POLL_SECONDS)
        return None
