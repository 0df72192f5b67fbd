"""Histories from the database: each event, with its records built afresh from today's rows.

A conversation is read up to the last event that its given row names. What those events recorded
does not change afterwards, so writers may carry on meanwhile.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress

import msgspec
import sqlalchemy as sa

from store.calls import calls, documents, view_versions
from store.context.models import base_name
from store.conversations import details, reactions
from store.db import Database
from store.db.statements import Query, among, columns, param, table, values_of
from store.db.tables.audit import ViewVersion
from store.db.tables.chat import Reaction
from store.db.tables.conversations import Call, Conversation, SettingsVersion, Span
from store.db.tables.ledger import Event, JournalEntry
from store.errors import Corrupt, InvalidInput
from store.evidence.findings import Verification
from store.evidence.history.bodies import StoredBodies
from store.evidence.history.inputs import StoredInputs
from store.evidence.history.masks import StoredMasks
from store.evidence.history.structs import Item, JournalEvent, LoggedEvent
from store.ingest.sessions import batches
from store.ledger import chain
from store.ledger.chain import Entry
from store.memory import memory
from store.pins import stored as stored_pins
from store.records import committed, compression, ids, packs, spans
from store.records.cache import CachedConversation
from store.records.snapshot import Snapshot
from store.records.store import Store
from store.usage.tallies import AMOUNTS, Tallies

_PAGE = 128
_CALL_KINDS = ("request", "response", "unknown")
_ENDED_ONLY = (
    *("ended_at", "outcome", "reply", "context_tokens", "cleared", "compacted", "uncertain"),
    *(name for name in AMOUNTS if not name.startswith("estimate")),
)
_event = columns(Event)
_call = columns(Call)
_view = columns(ViewVersion)
_EVENTS = Query(
    sa.select(table(Event))
    .where(_event.chain == param("chain"), _event.seq > param("after"), _event.seq <= param("last"))
    .order_by(_event.seq)
    .limit(_PAGE)
)
_CALLS = Query(
    sa.select(table(Call)).where(
        _call.conversation == param("conversation"), among(_call.number, "numbers")
    )
)
_VIEWS = Query(
    sa.select(table(ViewVersion)).where(
        _view.conversation == param("conversation"), among(_view.event, "numbers")
    )
)


async def event_pages(
    database: Database, chain_id: int, last: int = 2**63 - 1
) -> AsyncIterator[list[Event]]:
    after = 0
    while after < last and (
        page := await database.rows(Event, _EVENTS, chain=chain_id, after=after, last=last)
    ):
        yield page
        after = page[-1].seq


def journal_event(event: Event, previous: bytes, row: JournalEntry | None) -> JournalEvent:
    """A journal event, with its record unless the entry is erased, missing or of another kind."""
    items = []
    for entry in committed.decode_entries(event.entries):
        is_there = row and row.salt and (row.kind, row.seq) == (entry.kind, entry.subject)
        items.append(_item(entry, committed.journal(row) if row and is_there else None))
    return JournalEvent(*_fields(event, previous), items, row.salt.hex() if row else "")


class StoredHistory:
    def __init__(self, store: Store, row: Conversation, result: Verification) -> None:
        self.row = row
        self.bodies = StoredBodies(store.database, row.id, result)
        # What calls that several models answered moved from one model's tally to another's.
        self.shifts = Tallies()
        self._snapshot = Snapshot(store, CachedConversation(), row)
        self._database = store.database
        self._result = result
        self._has_content = row.erased_at is None
        self._is_past_erasure = False
        self._spans: dict[int, Span] = {}
        self._calls: dict[int, Call] = {}
        self._documents: documents.Documents = {}
        self._views: dict[int, ViewVersion] = {}
        self._memory: dict[tuple[str, int], bytes] = {}
        self._inputs = StoredInputs(store.database, row, result)
        self._masks = StoredMasks(store, row, result)
        self.lost_memory_writes = 0  # Writes that should have outlived its erasure, and are gone.

    async def events(self) -> AsyncIterator[LoggedEvent]:
        previous = chain.GENESIS
        async for page in event_pages(self._database, self.row.id, self.row.events):
            entries = [self._entries(event) for event in page]
            await self._load(entry for each in entries for entry in each)
            for event, own in zip(page, entries, strict=True):
                items = [await self._item(event.seq, entry) for entry in own]
                yield LoggedEvent(*_fields(event, previous), items)
                previous = event.hash

    def _entries(self, event: Event) -> list[Entry]:
        with self._result.guard(self._snapshot.public_id, f"Event {event.seq}"):
            return committed.decode_entries(event.entries)
        return []

    async def _load(self, entries: Iterable[Entry]) -> None:
        """Fetch the rows that a page of events names."""
        subjects = defaultdict(set)
        for entry in entries:
            subjects["call" if entry.kind in _CALL_KINDS else entry.kind].add(entry.subject)
        self._spans, self._calls, self._documents, self._views = {}, {}, {}, {}
        if numbers := sorted(subjects["call"]):
            rows = await self._database.rows(
                Call, _CALLS, conversation=self.row.id, numbers=numbers
            )
            self._calls = {row.number: row for row in rows}
        versions = {number for kind in memory.KINDS for number in subjects[kind]}
        self._memory = await memory.records(self._database, self.row, versions)
        if not self._has_content:
            return
        await self._inputs.load(subjects["input"])
        try:
            self._documents = await documents.load(self._snapshot, self._calls.values())
        except Corrupt:
            for call in self._calls.values():  # So that only the damaged ones are named.
                with suppress(Corrupt):
                    self._documents |= await documents.load(self._snapshot, [call])
        for low, high in packs.clusters(subjects["messages"], spans.MAX_MESSAGES):
            found = await spans.overlapping(self._database, self.row.id, low, high)
            self._spans |= {span.first: span for span in found}
        if numbers := sorted(subjects["view"]):
            scope = {"conversation": self.row.id, "numbers": numbers}
            views = await self._database.rows(ViewVersion, _VIEWS, **scope)
            self._views = {row.event: row for row in views}

    async def _item(self, seq: int, entry: Entry) -> Item:
        record = await self._record(seq, entry)
        item = _item(entry, record)
        if record and await self._masks.covers(entry, record):
            item.record, item.masked = None, item.record
        return item

    async def _record(self, seq: int, entry: Entry) -> bytes | None:
        self._is_past_erasure |= entry.kind == "erasure"
        if self._has_content or self._is_past_erasure:
            with suppress(Corrupt, InvalidInput, LookupError, msgspec.DecodeError):
                return await self._build(seq, entry)
        return None

    async def _build(self, seq: int, entry: Entry) -> bytes | None:
        row, number = self.row, entry.subject
        match entry.kind:
            case "details":
                return await details.after(self._database, row, seq)
            case "settings":
                found = await self._database.get(
                    SettingsVersion, conversation=row.id, version=number
                )
                if found:
                    raw = await self._snapshot.expand(compression.decompress(found.data))
                    return committed.settings(found, raw)
            case "messages":
                span = self._spans[number]
                digests = [committed.sha256(await self._body(n)) for n in committed.bodies_of(span)]
                return committed.messages_by_digest(span, digests)
            case "request":
                self._check_running(self._calls[number])
                return committed.request(self._calls[number], self._documents["request", number])
            case "response":
                return await self._response(self._calls[number])
            case "unknown" if calls.was_given_up(self._calls[number]):
                return committed.response(self._calls[number], None, None)
            case "view":
                return view_versions.committed(self._views[number])
            case "reaction":
                given = await self._database.get(Reaction, conversation=row.id, number=number)
                return reactions.committed(given) if given else None
            case "input":
                return await self._inputs.record(number)
            case "entries":
                return await batches.committed(self._snapshot, number)
            case kind if kind in memory.KINDS:
                record = self._memory.get((kind, number))
                self.lost_memory_writes += record is None and not self._has_content
                return record
            case "pin":
                return await stored_pins.committed(self._snapshot, number)
            case "erasure":
                return committed.erasure(row)
        return None

    async def _body(self, number: int) -> bytes:
        if (raw := await self.bodies.get(number)) is None:
            raise LookupError(number)
        return raw

    async def _response(self, call: Call) -> bytes:
        if not self._has_content:
            return committed.response(call, None, None)
        document = self._documents["outcome", call.number]
        outcome = calls.decode_outcome(document)
        if any(charge.model != base_name(call.model) for charge in outcome.bill.charges):
            self.shifts.add(self.row, call, outcome.bill)
            self.shifts.add(self.row, call, None, -1)
        body = await self._body(outcome.body) if outcome.body else None
        return committed.response(call, document, body)

    def _check_running(self, call: Call) -> None:
        """Check that an unended call has no outcome or usage, which no commitment would cover."""
        is_filled = call.status == "running" and any(map(values_of(call).get, _ENDED_ONLY))
        if is_filled or (calls.was_given_up(call) and call.outcome):
            message = "It has an outcome or usage that no event recorded."
            self._result.fail("unaccounted", ids.call_id(self.row.id, call.number), message)


def _fields(event: Event, previous: bytes) -> tuple[str, int, int, str, int, str, str]:
    chain_id = f"{event.chain:016x}"
    return chain_id, event.seq, event.at, event.actor, event.head, previous.hex(), event.hash.hex()


def _item(entry: Entry, record: bytes | None) -> Item:
    text = None if record is None else record.decode(errors="replace")
    return Item(entry.kind, entry.subject, entry.commitment.hex(), text)
