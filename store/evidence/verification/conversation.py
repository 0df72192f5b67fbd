"""Verifying one conversation: its history, then its row and its row counts against that.

The row and the counts come from one statement, so they belong to the same moment.
"""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlmodel import SQLModel

from store.calls import view_versions
from store.context.requests.recipe import REPLAY
from store.context.settings import Settings
from store.conversations import labels
from store.conversations.conversations import listed_model
from store.db import Database
from store.db.statements import Query, among, changed, columns, param, row_type, table, values_of
from store.db.sums import carried_cost
from store.db.tables.audit import ViewVersion
from store.db.tables.chat import Reaction
from store.db.tables.conversations import (
    SIDE_SOURCES,
    Call,
    Conversation,
    EarlierDetails,
    Label,
    Pack,
    RunInput,
    SettingsVersion,
    Span,
)
from store.db.tables.ledger import Event, JournalEntry
from store.db.tables.memory import MemoryText, MemoryVersion
from store.db.tables.pins import PinVersion
from store.db.tables.retention import Sweep
from store.db.tables.sessions import AgentSession, EntryBatch
from store.db.tables.shared import SharedReference
from store.evidence.findings import Code, Verification
from store.evidence.history import prefetch
from store.evidence.history.prefetch import OwnRows
from store.evidence.history.replay import HistoryCheck
from store.evidence.history.stored import StoredHistory
from store.evidence.history.structs import (
    DetailsRecord,
    EntriesRecord,
    MemoryWrite,
    MessagesRecord,
    Record,
    RequestRecord,
    ResponseRecord,
    SettingsRecord,
)
from store.memory import memory
from store.pins import stored as stored_pins
from store.records import ids, journal
from store.records.store import Store
from store.usage.tallies import Tallies

OWNED = (
    *(EarlierDetails, SettingsVersion, Span, Pack, Call, ViewVersion, Label),
    *(RunInput, PinVersion, Reaction, MemoryText, AgentSession, EntryBatch),
)

_LOW_BITS = 2**31 - 1  # So that a sum of digests cannot overflow.
_row, _call, _event, _pack = (columns(each) for each in (Conversation, Call, Event, Pack))
_entry = columns(JournalEntry)
_OWNERS = {Event: "chain", MemoryVersion: "writer", SharedReference: "owner", Sweep: "erased"}
_USER_ERASED_SINCE = Query(
    sa.select(_entry.seq)
    .where(_entry.tenant == param("tenant"), _entry.seq > param("seq"))
    .where(_entry.kind == journal.USER_ERASED)
    .limit(1)
)


def _count(model: type[SQLModel], *conditions: Any, of: Any = None) -> sa.ScalarSelect[Any]:
    owner = columns(model)[_OWNERS.get(model, "conversation")]
    amount = sa.func.count() if of is None else sa.func.coalesce(of, sa.literal_column("0"))
    return sa.select(amount).where(owner == _row.id, *conditions).scalar_subquery()


_MILLS, _REST = carried_cost(_call)
_IS_SIDE = sa.or_(*(_call.source == name for name in SIDE_SOURCES))
_NOT_REPLAY = _call.source != REPLAY
_LAST_TURN = sa.func.max(sa.case((_IS_SIDE, 0), else_=_call.number))
# Each is what the conversation's column of the same name must hold.
_SUMS = {
    "cost_mills": _count(Call, of=_MILLS),
    "cost": _count(Call, of=_REST),
    "cleared_calls": _count(Call, _call.cleared != 0, _NOT_REPLAY),
    "compacted_calls": _count(Call, _call.compacted != 0, _NOT_REPLAY),
    "uncertain_calls": _count(Call, _call.uncertain != 0, _NOT_REPLAY),
    "side_calls": _count(Call, of=sa.func.max(_call.number) - _LAST_TURN),
    "simulated_calls": _count(Call, _call.simulated != 0),
}
_COUNTS = {
    "events": _count(Event),
    "events in its tenant": _count(Event, _event.tenant == _row.tenant),
    "earlier titles and metadata": _count(EarlierDetails),
    "versions of settings": _count(SettingsVersion),
    "spans of messages": _count(Span),
    "message bodies": _count(Pack, of=sa.func.sum(_pack.last - _pack.first + 1)),
    "calls": _count(Call),
    "running calls": _count(Call, _call.status == "running"),
    "calls of unknown outcome": _count(Call, _call.status == "unknown", _call.ended_at.is_(None)),
    "calls with content": _count(
        Call, sa.func.coalesce(_call.digest, _call.request, _call.outcome).is_not(None)
    ),
    "later views": _count(ViewVersion),
    "ratings and approvals": _count(Reaction),
    "versions of pins": _count(PinVersion),
    "pins that are wrongly marked as current or not": _count(
        PinVersion, stored_pins.IS_MISLABELLED
    ),
    "waiting inputs": _count(RunInput),
    "batches of session entries": _count(EntryBatch),
    "session entries": _count(AgentSession, of=sa.func.sum(columns(AgentSession).entries)),
    "memory texts": _count(MemoryText),
    "memory versions": _count(MemoryVersion),
    "memory versions that are wrongly marked as current or not": _count(
        MemoryVersion, memory.IS_MISLABELLED
    ),
    "unfinished erasures": _count(Sweep, columns(Sweep).stage == sa.literal_column("0")),
    "references to shared values": _count(SharedReference),
    "bytes of messages": _count(Pack, of=sa.func.sum(sa.func.length(_pack.data))),
    "bytes of calls": _count(
        Call, of=sa.func.sum(sa.func.length(_call.request) + sa.func.length(_call.outcome))
    ),
    "labels": _count(Label),
    "label sum": _count(Label, of=sa.func.sum(columns(Label).digest.op("&")(_LOW_BITS))),
}
_ROW_COUNTS = Query(
    sa.select(table(Conversation), *_SUMS.values(), *_COUNTS.values())
    .where(among(_row.id, "conversations"))
    .order_by(_row.id)
)


class RowCounts(NamedTuple):
    row: Conversation
    sums: dict[str, int]
    counts: dict[str, int]


async def count_rows(database: Database, conversations: Sequence[int]) -> list[RowCounts]:
    found = []
    for values in await database.fetch(_ROW_COUNTS, conversations=list(conversations)):
        numbers = map(int, values[len(_row) :])
        sums = {name: next(numbers) for name in _SUMS}
        row = row_type(Conversation)(*values[: len(_row)])
        found.append(RowCounts(row, sums, dict(zip(_COUNTS, numbers, strict=True))))
    return found


async def with_own_rows(
    database: Database, batch: Sequence[RowCounts]
) -> AsyncIterator[tuple[RowCounts, OwnRows | None]]:
    """Each conversation with its rows, unless it is too long to hold, or they cannot be read."""
    groups: list[list[RowCounts]] = []
    room = 0.0
    for each in batch:
        if (share := _share_of_a_read(each.counts)) > room:
            groups.append([])
            room = 1
        groups[-1].append(each)
        room -= share
    for group in groups:
        found: dict[int, OwnRows] = {}
        if _share_of_a_read(group[0].counts) <= 1:
            with suppress(Exception):  # Read alone, the damaged one is named.
                found = await prefetch.read(database, [each.row for each in group])
        for each in group:
            if own := found.pop(each.row.id, None):
                own.has_earlier_details = each.counts["earlier titles and metadata"] > 0
            yield each, own


def _share_of_a_read(counts: dict[str, int]) -> float:
    size = counts["bytes of messages"] + counts["bytes of calls"]
    return max(counts["events"] / prefetch.MAX_EVENTS, size / prefetch.MAX_BYTES, 1e-6)


async def check(
    store: Store, counted: RowCounts, tick: Callable[[], object], own: OwnRows | None = None
) -> tuple[Verification, Tallies]:
    """Verify a conversation. Also returns what its calls moved between models' tallies."""
    result = Verification()
    history = StoredHistory(store, counted.row, result, own)
    with result.guard(ids.conversation_id(counted.row.id), "The conversation"):
        await _ConversationCheck(store.database, history, counted, result).run(tick)
    if not result.ok and counted.row.erased_at is None:
        for now in await count_rows(store.database, [counted.row.id]):
            if now.row.erased_at is not None:  # It was erased while it was being read.
                return await check(store, now, tick)
    return result, history.shifts


class _ConversationCheck:
    def __init__(
        self, database: Database, history: StoredHistory, counted: RowCounts, result: Verification
    ) -> None:
        self.database = database
        self.history = history
        self.row, self.sums, self.counts = counted
        self.result = result
        bodies = history.bodies
        self.replay = HistoryCheck(self.row.id, self.row.salt, bodies.get, result, bodies.hashed)
        self.expected: dict[str, object] = {"head": 0}
        self.last_message = 0
        self.memory_writes = 0
        self.session_entries = 0

    async def run(self, tick: Callable[[], object]) -> None:
        async for event in self.history.events():
            for record in await self.replay.take(event):
                if type(record) not in (RequestRecord, ResponseRecord):
                    self._note(record)
            if event.head != self.expected["head"]:
                self.expected["head"] = event.head
                # One that begins with messages, as a fork does, may count from its creation.
                if event.seq > 1 or self.row.updated_at != self.row.created_at:
                    self.expected["updated_at"] = event.at
            tick()
        self.replay.finish()
        self.replay.links.end_at(self.row.events, self.row.chain)
        # A record that was lost would otherwise be named again by everything derived from it.
        is_whole = self.result.ok
        self._check_counts(is_whole)
        if is_whole:
            await (self._check_content() if self.row.erased_at is None else self._check_erasure())
            await self._allow_for_measuring()
            self._check_columns()
            self._check_labels()

    def _note(self, record: Record) -> None:
        match record:
            case DetailsRecord():
                self.expected.setdefault("updated_at", self.row.imported_at or record.created_at)
            case MessagesRecord():
                self.last_message = max(self.last_message, record.last)
            case EntriesRecord():
                self.session_entries += len(record.lines)
            case MemoryWrite():
                self.memory_writes += 1
            case SettingsRecord():
                self.expected["model"] = listed_model(Settings(bytes(record.settings)))

    def _check_counts(self, is_whole: bool) -> None:
        kinds, unended = self.replay.kinds, Counter(self.replay.unended.values())
        has_content = self.row.erased_at is None
        logged = {
            "events": self.replay.links.seq,
            "events in its tenant": self.counts["events"],
            "earlier titles and metadata": max(kinds["details"] - 1, 0) * has_content,
            "versions of settings": kinds["settings"] * has_content,
            "spans of messages": kinds["messages"] * has_content,
            "calls": kinds["request"],
            "running calls": unended["running"],
            "calls of unknown outcome": unended["unknown"],
            "calls with content": kinds["request"] * has_content,
            "ratings and approvals": kinds["reaction"] * has_content,
            "versions of pins": kinds["pin"] * has_content,
            "pins that are wrongly marked as current or not": 0,
            "later views": kinds["view"] * has_content,
            "batches of session entries": kinds["entries"] * has_content,
        }
        if not has_content:
            logged["references to shared values"] = 0
        if is_whole:
            logged |= {
                "message bodies": self.history.bodies.highest,
                "waiting inputs": self.replay.waiting_inputs,
                "session entries": self.session_entries,
                "memory texts": self.memory_writes * has_content,
                "memory versions that are wrongly marked as current or not": 0,
            }
            # Where some are lost, its user may have been erased since they were counted.
            if not self.history.lost_memory_writes:
                logged["memory versions"] = self.memory_writes
        if not has_content and self.counts["unfinished erasures"]:
            batched = ("message bodies", "calls with content", "later views")
            for name in (*batched, "batches of session entries"):
                logged.pop(name, None)  # These go in batches, after the key.
        for name, count in logged.items():
            if (stored := self.counts[name]) != count:
                message = f"The number of {name} is {stored}; its events account for {count}."
                code: Code = "unaccounted" if stored > count else "missing"
                self.result.fail(code, self.replay.name, message)

    async def _check_content(self) -> None:
        node = await self.history.node(self.row.head)
        self.expected |= {
            "length": node.depth + 1 if node else 0,
            "bodies": self.history.bodies.highest,
            # A reply's number is reserved before it arrives, and stays unused if it never does.
            "messages": max(self.row.messages, self.last_message),
        }

    async def _check_erasure(self) -> None:
        self.expected |= {"user": "", "name": "", "title": "", "labels": b"{}", "salt": b""}
        seq = self.replay.erasure
        entry = await self.database.get(JournalEntry, tenant=self.row.tenant, seq=seq)
        logged = (journal.CONVERSATION_ERASED, self.row.id)
        if entry is None or (entry.kind, entry.conversation) != logged:
            message = f"Its erasure is not entry {seq} of the tenant's journal, as it claims."
            self.result.fail("missing", self.replay.name, message)
        if self.history.lost_memory_writes and not await self.database.fetch(
            _USER_ERASED_SINCE, tenant=self.row.tenant, seq=seq
        ):
            message = "Its writes to its user's memory folder are gone, and no user was erased."
            self.result.fail("missing", self.replay.name, message)

    async def _allow_for_measuring(self) -> None:
        """A call counts as uncertain by its latest view, and erasure takes the later ones."""
        if self.replay.kinds["view"] and self.row.erased_at is not None:
            del self.sums["uncertain_calls"]
        elif self.replay.kinds["view"]:
            settled = await view_versions.settled_calls(self.database, self.row)
            self.sums["uncertain_calls"] -= settled

    def _check_columns(self) -> None:
        kinds, stored = self.replay.kinds, values_of(self.row)
        counters = {"settings": kinds["settings"], "calls": kinds["request"]}
        counters["pin_versions"] = kinds["pin"]
        counters["reactions"] = kinds["reaction"]
        # A wrong hash would hide the conversation from its user's exports, holds and erasure.
        is_digest_of = self.database.encryption.is_digest_of
        wrong = [
            f"{n}_hash"
            for n in ("user", "name")
            if not is_digest_of(stored[f"{n}_hash"], stored[n])
        ]
        wrong += [n for n, v in (self.expected | counters | self.sums).items() if stored[n] != v]
        for name in wrong:
            message = f"Its row's `{name}` is not what its records give."
            self.result.fail("totals", self.replay.name, message)

    def _check_labels(self) -> None:
        rows = labels.writes(self.database.encryption, changed(self.row, labels=b"{}"), self.row)
        total = sum(row.params["digest"] & _LOW_BITS for row in rows)
        if (len(rows), total) != (self.counts["labels"], self.counts["label sum"]):
            self.result.fail("totals", self.replay.name, "Its labels are not its metadata's.")
