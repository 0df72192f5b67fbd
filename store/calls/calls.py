"""A call's two writes: its request, before the first byte leaves, and its outcome, once."""

import logging
from functools import partial

import msgspec
import sqlalchemy as sa

from store.calls import documents
from store.calls.in_flight import CallsInFlight
from store.calls.tracing import EndedCall, Tracing
from store.context import view, wire
from store.context.billing.cost import Bill, bill
from store.context.lenient import as_text
from store.context.message import Message
from store.context.platforms import bedrock, price_factor
from store.context.platforms.base import Address
from store.context.requests.recipe import REPLAY, Recipe
from store.context.requests.request import Request
from store.context.responses.exchange import Exchange
from store.context.view import View
from store.context.wire import Json
from store.db import sums
from store.db.statements import Query, changed, columns, new, param
from store.db.tables.conversations import SIDE_SOURCES, Call, Conversation
from store.errors import Corrupt, NotFound
from store.files import references
from store.pins import watching
from store.records import clock, committed, ids, sharing
from store.records.cache import LastCall
from store.records.callers import WORKER
from store.records.change import Change
from store.records.store import Store
from store.usage import estimates, tallies
from store.usage.tallies import Tallies

logger = logging.getLogger("onrecord.service")

_call = columns(Call)
_OVERDUE = Query(sa.select(_call.conversation, _call.number).where(_call.deadline < param("now")))


class CallLost(NotFound):
    """A failover lost a call that was in flight. Its number may be another call's by now."""


class Outcome(msgspec.Struct, frozen=True, omit_defaults=True):
    view: View
    bill: Bill
    http_status: int | None = None
    headers: dict[str, str] = {}
    # The response's message is `before`, the content of body number `body`, then `after`.
    before: str = ""
    after: str = ""
    body: int = 0
    error: str | None = None
    fragments: list[Json] = []
    lost_pins: list[int] = []  # Those that this call was the first to lose.

    def response(self) -> Json:
        """The response's message with empty content, or nothing if there was none."""
        return wire.decode(f"{self.before}[]{self.after}".encode(), dict) if self.body else {}


decode_recipe = msgspec.json.Decoder(Recipe).decode
decode_outcome = msgspec.json.Decoder(Outcome).decode


class OpenCall(msgspec.Struct, frozen=True):
    """A call that is on the record, and may now be sent."""

    row: Call
    tenant: int
    request: Request
    revision: int  # Of the conversation, once the call was recorded.
    traceparent: str = ""


async def begin(
    change: Change,
    request: Request,
    *,
    source: str,
    parent: int,
    run: int = 0,
    started_at: int | None = None,
    settings: int | None = None,
) -> OpenCall:
    if source != "import":
        await references.check_request(change, request)
    change.row.calls += 1
    change.row.side_calls = change.row.side_calls + 1 if source in SIDE_SOURCES else 0
    number = change.row.calls
    model = request.model
    row = new(
        Call,
        conversation=change.id,
        number=number,
        source=source,
        status="running",
        run=run,
        settings=change.row.settings if settings is None else settings,
        parent=parent,
        model=model[:200] if model.isprintable() else "",
        started_at=started_at or change.now,
        deadline=_deadline(change, run),
        max_tokens=estimates.max_tokens(request),
        digest=request.digest,
        request=await documents.store(change, "request", number, _stored(change, request.recipe)),
    )
    row.estimate, row.estimated_tokens = estimates.in_flight(
        change.store.prices, request, change.now
    )
    change.calls[number] = (None, row)
    change.record("request", number, committed.request(row, wire.encode(request.recipe)))
    traceparent = change.runs[run].traceparent if run else change.caller.traceparent
    return OpenCall(row, change.row.tenant, request, change.next_revision, traceparent)


def last_turn_call(row: Conversation) -> int:
    """The number of the conversation's last call that was not a side call, or 0."""
    return row.calls - row.side_calls


def _stored(change: Change, recipe: Recipe) -> bytes:
    """The new call's recipe with placeholders. Most calls have the frame of the one before."""
    last = change.last_call or change.cached.last_call
    if last and (last.recipe.before, last.recipe.after) == (recipe.before, recipe.after):
        frame = last.frame
    else:
        frame = change.sharing.frame(recipe)
    change.last_call = LastCall(change.row.calls, recipe, frame)
    return sharing.stored_recipe(frame, recipe)


async def end(
    change: Change, call: OpenCall, exchange: Exchange, message: Message | None = None
) -> Bill | None:
    """Record the outcome, and `message` as the reply. None if that has been done already."""
    before = await _unfinished_row(change, call)
    if before is None:
        return None
    if was_given_up(before):
        change.part(Tallies).add(change.row, before, None, -1)
    reply, request = exchange.reply, call.request
    response = reply.values if reply else None
    if response and (address := request.recipe.address):
        response = await _with_model(change, before, address, response)
        response = bedrock.with_tier(response, request.recipe.all_headers(), exchange.headers)
    day = clock.shown(before.started_at).date()
    prices, tools = change.store.prices, request.settings.get("tools")
    factor = price_factor(request.recipe.address, before.model)
    charges = bill(response, before.model, prices, day, exchange.is_settled, tools, factor)
    if reply and "request_unrecorded" in request.recipe.adjustments:
        seen = view.unrecorded(request.outline, request.settings)
    else:
        seen = view.derive(
            request.outline, request.settings, request.recipe.betas, response, exchange.outcome
        )
    row = changed(
        before,
        **tallies.amounts(charges),
        status=exchange.status,
        ended_at=change.now,
        deadline=None,
        reply=message.number if message else 0,
        lower_bounds=int(charges.lower_bound),
        simulated=int(exchange.is_simulated),
        context_tokens=min(charges.context_tokens, 2**31 - 1),
        cleared=seen.cleared + (request.recipe.cleared_by_client if seen.passes else 0),
        compacted=int(seen.compacted),
        uncertain=seen.uncertain,
    )
    row.estimate, row.estimated_tokens = estimates.unreported(
        prices, before, request, exchange, charges, change.now
    )
    if change.row.erased_at is None:
        outcome = _outcome(change, exchange, message, seen, charges)
        if request.pins:
            lost = await watching.flag(change, row.number, request, seen, row.run)
            outcome = msgspec.structs.replace(outcome, lost_pins=lost)
        document = wire.encode(outcome)
        row.outcome = await documents.store(change, "outcome", row.number, document)
        record = committed.response(row, document, reply.body.raw if reply else None)
    else:
        record = committed.response(row, None, None)
    if reply and before.source != "import":
        await references.claim_outputs(change, reply, request)
    change.record("response", row.number, record)
    _store_and_count(change, before, row, charges)
    if (export := change.store.shared(Tracing).export) and row.source != "import":
        ended = EndedCall(row, call.traceparent, request, exchange)
        change.afterwards.append(partial(export, ended))
    return charges


async def give_up(change: Change, number: int) -> None:
    """Mark a call whose process has gone as unknown. Should it report after all, that is kept."""
    before = await change.database.get(Call, conversation=change.id, number=number)
    if before and before.status == "running":
        row = changed(before, status="unknown", deadline=None, lower_bounds=1, uncertain=1)
        row.estimate, row.estimated_tokens = estimates.abandoned(change.store.prices, before)
        change.record("unknown", number, committed.response(row, None, None))
        _store_and_count(change, before, row, None)
        if change.row.pin_versions and row.source == "gateway" and change.row.erased_at is None:
            await watching.flag_unanswered(change, number, row.parent)
        if export := change.store.shared(Tracing).export:
            run = change.runs.get(row.run)
            change.afterwards.append(
                partial(export, EndedCall(row, run.traceparent if run else ""))
            )


def was_given_up(call: Call) -> bool:
    """Whether `give_up` closed the call. One that got no response is `unknown` too, but ended."""
    return call.status == "unknown" and call.ended_at is None


async def give_up_overdue(store: Store) -> None:
    for conversation, number in await store.database.fetch(_OVERDUE, now=clock.now()):

        async def work(change: Change, number: int = number) -> None:
            call = await change.database.get(Call, conversation=change.id, number=number)
            if call and call.deadline and call.deadline < change.now:  # Or it has been renewed.
                await give_up(change, number)

        try:
            await store.change(WORKER, conversation, work, erased_too=True)
        except Corrupt as error:
            logger.error("%s cannot be closed: %s", ids.call_id(conversation, number), error)


async def has_ended(change: Change, call: OpenCall) -> bool:
    """Whether its outcome is on record, as it is after a commit that only seemed to fail."""
    return await _unfinished_row(change, call) is None


async def _unfinished_row(change: Change, call: OpenCall) -> Call | None:
    number = call.row.number
    if change.before.revision == call.revision or number in change.calls:
        return call.row
    row = await change.database.get(Call, conversation=change.id, number=number)
    if row is None or row.started_at != call.row.started_at:
        raise CallLost(f"The database has lost {ids.call_id(change.id, number)} in a failover.")
    return row if row.ended_at is None else None


async def _with_model(change: Change, call: Call, address: Address, response: Json) -> Json:
    """The response under its model's name, where it only repeats an id that does not tell."""
    served_by = as_text(response.get("model"))
    if served_by in ("", address.model):
        return response | {"model": address.known_as or address.model}
    if call.source != "import":
        endpoint = (await change.store.tenants.get(change.row.tenant)).endpoint
        endpoint.learn(address.model, served_by)
    return response


def _deadline(change: Change, run: int) -> int:
    """When to give a new call up. A lease watches a run's call, and heartbeats any other."""
    if run:
        return clock.after(change.store.config.gateway_deadline_seconds, change.now)
    return change.store.shared(CallsInFlight).deadline(change.now)


def _outcome(
    change: Change, exchange: Exchange, message: Message | None, seen: View, charges: Bill
) -> Outcome:
    reply, body = exchange.reply, 0
    if reply:
        is_stored = message is not None and message.raw == reply.body.raw
        body = message.body if message and is_stored else change.add_body(reply.body)
    return Outcome(
        view=seen,
        bill=charges,
        http_status=exchange.http_status,
        headers=exchange.headers,
        before=reply.before if reply else "",
        after=reply.after if reply else "",
        body=body,
        error=exchange.error.decode(errors="replace") if exchange.error else None,
        fragments=exchange.fragments,
    )


def _store_and_count(change: Change, before: Call, row: Call, charges: Bill | None) -> None:
    stored, _ = change.calls.get(row.number, (before, row))
    change.calls[row.number] = (stored, row)
    change.part(Tallies).add(change.row, row, charges)
    owner = change.row
    mills, owner.cost = divmod(owner.cost + row.cost, sums.MILL)
    owner.cost_mills += mills
    if row.source != REPLAY:  # These say what the conversation's own calls lost.
        owner.cleared_calls += bool(row.cleared)
        owner.compacted_calls += row.compacted
        owner.uncertain_calls += bool(row.uncertain) - bool(before.uncertain)
    owner.simulated_calls += row.simulated
    for observer in change.store.on_call_ended:
        change.afterwards.append(partial(observer, row))
