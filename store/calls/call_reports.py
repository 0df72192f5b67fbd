"""Reading a call: its reports, its exact request, its response and its view."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime
from itertools import starmap
from typing import Any

import msgspec

from store.calls import calls, documents
from store.calls.calls import Outcome
from store.context import ranges, view
from store.context.billing.prices import usd
from store.context.headers import request_id
from store.context.lenient import dig
from store.context.message import Body, Message
from store.context.platforms import implied_address
from store.context.platforms.base import Platform
from store.context.requests.adjustments import ADJUSTMENTS
from store.context.requests.recipe import CLIENT, Recipe
from store.context.responses.exchange import content_of, describe_error, error_body
from store.context.view import Outline, Sent, View
from store.context.wire import Json
from store.conversations import reactions
from store.conversations.reactions import Feedback
from store.db.statements import following
from store.db.tables.conversations import Call
from store.errors import Conflict, Corrupt
from store.records import clock, ids, paging
from store.records.callers import Caller
from store.records.paging import Page, Paging
from store.records.run_state import RunError
from store.records.snapshot import Snapshot
from store.records.store import Store
from store.usage.totals import Hidden, Usage, hidden, usage_of

_UNKNOWN = "The process that made this call was lost, and with it any response."


class Adjustment(msgspec.Struct):
    type: str
    message: str
    message_ids: list[str]


class CallReport(msgspec.Struct, kw_only=True):
    """A report that never arrived is null; one that arrived empty is []."""

    id: str
    conversation_id: str
    run_id: str | None
    source: str
    replay_of: str | None  # The original call, if this one is a sample of a replay.
    status: str
    simulated: bool
    http_status: int | None
    request_id: str | None
    platform: str | None  # Null for an imported call whose log does not say.
    region: str | None
    model: str  # As it was asked for, in the platform's own form.
    served_by: str | None
    settings_version: int
    betas: list[str]
    headers: dict[str, str]  # The others that change what the request means, as far as known.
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
    price_date: date | None
    context_tokens: int
    cleared_blocks: int
    uncertain_blocks: int
    compacted: bool
    lost_pin_ids: list[str]  # The pins that this call was the first to lose.
    adjustments: list[Adjustment]
    error: RunError | None
    fragments: list[Json]
    request_sha256: str
    started_at: datetime
    ended_at: datetime | None  # None for an imported call.
    imported_at: datetime | None
    feedback: Feedback | None = None  # On its reply.


class OmittedRange(msgspec.Struct):
    first_message_id: str
    last_message_id: str
    count: int
    reason: str
    summary_id: str | None
    cause: str | None  # `client`, where the application itself left it out.


@dataclass(frozen=True, slots=True)
class StoredCall:
    snapshot: Snapshot
    row: Call
    recipe: Recipe
    outcome: Outcome | None  # None while it runs, and if its process was lost.

    @property
    def public_id(self) -> str:
        return ids.call_id(self.snapshot.id, self.row.number)

    async def messages(self) -> list[Message]:
        """The messages as they were sent."""
        return self.recipe.sent(await self._bodies())

    async def request(self) -> bytes:
        """The exact bytes that were sent, checked against the digest taken then."""
        body = self.recipe.join([each.raw for each in self.recipe.contents(await self._bodies())])
        if hashlib.sha256(body).digest() != self.row.digest:
            message = f"The request of {self.public_id} no longer matches its digest."
            raise Corrupt(f"{message} Run `onrecord verify`.")
        return body

    async def response(self) -> bytes:
        """The response as one JSON message, as far as it got; without one, the error."""
        outcome = self.outcome
        if outcome is None:
            self._check_ended()
            return error_body("unknown_outcome", _UNKNOWN)
        if reply := await self.reply():
            return outcome.before.encode() + content_of(reply.raw) + outcome.after.encode()
        return (outcome.error or "").encode() or error_body("api_error", "There was no response.")

    async def reply(self) -> Sent | None:
        """The response's content. If it never joined the transcript, it has the call's id."""
        if self.outcome is None or not self.outcome.body:
            return None
        body = (await self.snapshot.bodies([self.outcome.body]))[self.outcome.body]
        name = self.snapshot.message_id(self.row.reply) if self.row.reply else self.public_id
        return Sent(name, body.raw, body.facts)

    async def sent(self) -> list[Sent]:
        """The messages as sent, with their ids. One outside the transcript has the call's."""
        prefix = self.snapshot.message_id(0)[:-1]
        names = [
            f"{prefix}{number}" if number else self.public_id
            for number in ranges.expand(self.recipe.messages)
        ]
        contents = self.recipe.contents(await self._bodies())
        # On a long history, these short loops are faster than one that does it all.
        raws, facts = [each.raw for each in contents], [each.facts for each in contents]
        return list(starmap(Sent, zip(names, raws, facts, strict=True)))

    def first_view(self, sent: list[Sent]) -> View:
        """The view that was stored when the call ended."""
        if self.outcome:
            return self.outcome.view
        self._check_ended()
        outline = Outline().extended([message.facts for message in sent])
        return view.derive(outline, self.recipe.settings(), self.recipe.betas, None, "silent")

    def omitted(self) -> list[OmittedRange]:
        name = self.snapshot.message_id
        summary = ids.optional_message_id(self.snapshot.id, self.recipe.summary)
        return [
            OmittedRange(
                name(each.first),
                name(each.last),
                each.count,
                each.reason,
                summary if each.reason == "compacted" else None,
                CLIENT if each.reason == CLIENT else None,
            )
            for each in self.recipe.omitted
        ]

    def report(self) -> CallReport:
        row, outcome, conversation = self.row, self.outcome, self.snapshot.id
        response = outcome.response() if outcome else {}
        replay = self.recipe.replay
        error, address = None, self.recipe.address or implied_address(row.model)
        usual = None if row.source == "import" else Platform.name
        if outcome and outcome.error is not None:
            error = RunError(*describe_error(outcome.error.encode(), outcome.http_status)[:2])
        return CallReport(
            id=self.public_id,
            conversation_id=self.snapshot.public_id,
            run_id=ids.run_id(conversation, row.run) if row.run else None,
            source=row.source,
            replay_of=ids.call_id(conversation, replay.of) if replay else None,
            status=row.status,
            simulated=bool(row.simulated),
            http_status=outcome.http_status if outcome else None,
            request_id=request_id(outcome.headers) if outcome else None,
            platform=address.platform if address else usual,
            region=(address and address.region) or None,
            model=(address and address.model) or row.model,
            served_by=_text(response.get("model")),
            settings_version=row.settings,
            betas=list(self.recipe.betas),
            headers=self.recipe.headers,
            parent_id=ids.optional_message_id(conversation, row.parent),
            message_id=ids.optional_message_id(conversation, row.reply),
            stop_reason=_text(response.get("stop_reason")),
            applied_edits=dig(response, "context_management", "applied_edits"),
            input_transformations=response.get("input_transformations"),
            iterations=dig(response, "usage", "iterations"),
            usage=usage_of(row),
            top_level_usage=response.get("usage"),
            cost_usd=usd(row.cost),
            left_out_of_top_level=hidden(row),
            lower_bound=bool(row.lower_bounds) or row.status == "running",
            price_date=outcome.bill.price_date if outcome else None,
            context_tokens=row.context_tokens,
            cleared_blocks=row.cleared,
            uncertain_blocks=row.uncertain,
            compacted=bool(row.compacted),
            lost_pin_ids=[
                ids.pin_id(conversation, number)
                for number in (outcome.lost_pins if outcome else ())
            ],
            adjustments=adjustments(self.snapshot, self.recipe),
            error=error,
            fragments=outcome.fragments if outcome else [],
            request_sha256=(row.digest or b"").hex(),
            started_at=clock.shown(row.started_at),
            ended_at=None if row.source == "import" else clock.shown_if(row.ended_at),
            imported_at=clock.shown_if(row.ended_at) if row.source == "import" else None,
        )

    async def _bodies(self) -> Mapping[int, Body]:
        return await self.snapshot.bodies(ranges.expand(self.recipe.bodies))

    def _check_ended(self) -> None:
        if self.row.status == "running":
            raise Conflict(f"Call {self.public_id} is still running. Ask again.", code="running")


def adjustments(snapshot: Snapshot, recipe: Recipe) -> list[Adjustment]:
    return [
        Adjustment(
            name, ADJUSTMENTS[name], [snapshot.message_id(n) for n in ranges.expand(touched)]
        )
        for name, touched in recipe.adjustments.items()
    ]


async def read(store: Store, caller: Caller, call_id: str) -> StoredCall:
    return await numbered(*await store.read_part(caller, "call", call_id))


async def numbered(snapshot: Snapshot, number: int) -> StoredCall:
    rows = await documents.with_bases(snapshot, number)
    if number not in rows:
        raise ids.missing("call", ids.call_id(snapshot.id, number))
    return await _decode(
        snapshot, rows[number], await documents.load(snapshot, [rows[number]], rows)
    )


async def from_rows(snapshot: Snapshot, rows: list[Call]) -> list[StoredCall]:
    found = await documents.load(snapshot, rows)
    return [await _decode(snapshot, row, found) for row in rows]


async def after(snapshot: Snapshot, number: int, limit: int) -> list[StoredCall]:
    """The calls that follow call `number`, oldest first."""
    params = {"conversation": snapshot.id, "after": number, "limit": limit}
    return await from_rows(snapshot, await snapshot.database.rows(Call, following(Call), **params))


async def page(snapshot: Snapshot, query: Paging) -> Page[CallReport]:
    found = await after(snapshot, query.position(paging.Number, 0), query.limit)
    has_more = bool(found) and found[-1].row.number < snapshot.row.calls
    next_page = paging.token(found[-1].row.number) if has_more else None
    return Page(await with_feedback(snapshot, found), next_page)


async def with_feedback(snapshot: Snapshot, found: list[StoredCall]) -> list[CallReport]:
    """The calls' reports, each with the feedback on its reply."""
    given, reports = await reactions.feedback(snapshot), [call.report() for call in found]
    for report in reports:
        report.feedback = given.get(report.message_id or "")
    return reports


async def _decode(snapshot: Snapshot, row: Call, found: documents.Documents) -> StoredCall:
    recipe, outcome = found.get(("request", row.number)), found.get(("outcome", row.number))
    if recipe is None:
        raise await snapshot.lost("a call's request")
    decoded = calls.decode_outcome(outcome) if outcome else None
    return StoredCall(snapshot, row, calls.decode_recipe(recipe), decoded)


def _text(value: object) -> str | None:
    return value if isinstance(value, str) else None
