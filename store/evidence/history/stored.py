"""Histories from the database: each event, with its records built afresh from today's rows.

A conversation is read up to the last event that its given row names. What those events recorded
does not change afterwards, so writers may carry on meanwhile.
"""

import asyncio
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
from store.evidence import masking
from store.evidence.findings import Verification
from store.evidence.history import prefetch
from store.evidence.history.bodies import StoredBodies
from store.evidence.history.inputs import StoredInputs
from store.evidence.history.masks import StoredMasks
from store.evidence.history.prefetch import OwnRows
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
    database: Database, chain_id: int, last: int = 2**63 - 1, after: int = 0
) -> AsyncIterator[list[Event]]:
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
    def __init__(
        self, store: Store, row: Conversation, result: Verification, own: OwnRows | None = None
    ) -> None:
        """With `own`, which has been read ahead, a short conversation needs no read of its own."""
        self.row = row
        self._own = own
        self.bodies = StoredBodies(store.database, row.id, result, own.packs if own else ())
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
        own, prompts = self._own, self._snapshot.cached.prompts
        if own:  # It may use only the shared values that it has a reference to.
            prompts.update({each: own.texts[each] for each in own.references if each in own.texts})
        async for page in self._pages():
            entries = [self._entries(event) for event in page]
            await self._load(entry for each in entries for entry in each)
            for event, listed in zip(page, entries, strict=True):
                items = []
                for entry in listed:
                    self._is_past_erasure |= entry.kind == "erasure"
                    try:
                        is_there = self._has_content or self._is_past_erasure
                        record = await self._build(event.seq, entry) if is_there else None
                    except (Corrupt, InvalidInput, LookupError, msgspec.DecodeError):
                        record = None
                    items.append(item := _item(entry, record))
                    if (
                        record
                        and entry.kind in masking.KINDS
                        and await self._masks.covers(entry, record)
                    ):
                        item.record, item.masked = None, item.record
                yield LoggedEvent(*_fields(event, previous), items)
                previous = event.hash
            await asyncio.sleep(0)  # With rows read ahead, nothing else gives others a turn.

    async def _pages(self) -> AsyncIterator[list[Event]]:
        if self._own:
            for start in range(0, len(self._own.events), _PAGE):
                yield self._own.events[start : start + _PAGE]
        else:
            async for page in event_pages(self._database, self.row.id, self.row.events):
                yield page

    async def node(self, number: int) -> spans.Node | None:
        if self._own:
            return spans.node(self._own.spans, number)
        return spans.node(
            await spans.overlapping(self._database, self.row.id, number, number), number
        )

    def _entries(self, event: Event) -> list[Entry]:
        try:
            return committed.decode_entries(event.entries)
        except Exception as error:
            self._result.fail_to_read(self._snapshot.public_id, f"Event {event.seq}", error)
            return []

    async def _load(self, entries: Iterable[Entry]) -> None:
        """Fetch the rows that a page of events names."""
        subjects = defaultdict(set)
        for entry in entries:
            subjects["call" if entry.kind in _CALL_KINDS else entry.kind].add(entry.subject)
        self._spans, self._calls, self._documents, self._views = {}, {}, {}, {}
        own = self._own
        if own:
            self._calls = {n: own.calls[n] for n in subjects["call"] if n in own.calls}
        elif numbers := sorted(subjects["call"]):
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
            bases = own.calls if own else {}
            self._documents = await documents.load(self._snapshot, self._calls.values(), bases)
        except Corrupt:
            for call in self._calls.values():  # So that only the damaged ones are named.
                with suppress(Corrupt):
                    self._documents |= await documents.load(self._snapshot, [call])
        if own:
            self._spans = {span.first: span for span in own.spans}
        else:
            for low, high in packs.clusters(subjects["messages"], spans.MAX_MESSAGES):
                found = await spans.overlapping(self._database, self.row.id, low, high)
                self._spans |= {span.first: span for span in found}
        if numbers := sorted(subjects["view"]):
            scope = {"conversation": self.row.id, "numbers": numbers}
            views = await self._database.rows(ViewVersion, _VIEWS, **scope)
            self._views = {row.event: row for row in views}

    async def _build(self, seq: int, entry: Entry) -> bytes | None:
        row, number = self.row, entry.subject
        match entry.kind:
            case "messages":
                span = self._spans[number]
                digests = [await self._digest(body) for body in committed.bodies_of(span)]
                return committed.messages_by_digest(span, digests)
            case "request":
                self._check_running(self._calls[number])
                return committed.request(self._calls[number], self._documents["request", number])
            case "response":
                return await self._response(self._calls[number])
            case "unknown" if calls.was_given_up(self._calls[number]):
                return committed.response(self._calls[number], None, None)
            case "details":
                if self._own and not self._own.has_earlier_details:
                    return committed.details(row)
                return await details.after(self._database, row, seq)
            case "settings":
                return await self._settings(number)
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

    async def _settings(self, version: int) -> bytes | None:
        own, snapshot = self._own, self._snapshot
        if own:
            row = own.settings.get(version)
        else:
            row = await self._database.get(
                SettingsVersion, conversation=self.row.id, version=version
            )
        if row is None:
            return None
        reader = snapshot.shared_reader()
        raw = await snapshot.expand(compression.decompress(row.data), reader)
        snapshot.cached.keep_prompts(reader.texts)
        if own and sum(len(text.data) for text in own.texts.values()) < prefetch.MAX_BYTES:
            own.texts.update(reader.texts)
        return committed.settings(row, raw)

    async def _digest(self, number: int) -> str:
        if await self.bodies.get(number) is None:
            raise LookupError(number)
        return self.bodies.hashed[number]

    async def _response(self, call: Call) -> bytes:
        if not self._has_content:
            return committed.response(call, None, None)
        document = self._documents["outcome", call.number]
        outcome = calls.decode_outcome(document)
        if any(charge.model != base_name(call.model) for charge in outcome.bill.charges):
            self.shifts.add(self.row, call, outcome.bill)
            self.shifts.add(self.row, call, None, -1)
        digest = await self._digest(outcome.body) if outcome.body else None
        return committed.response_by_digest(call, document, digest)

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
