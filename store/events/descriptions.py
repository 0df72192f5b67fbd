"""What each ledger event says in the feed: ids and figures, from rows that outlast erasure."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from store.context.billing.prices import usd
from store.context.wire import Json
from store.db import Database
from store.db.column_types import Encrypted
from store.db.statements import Query, among, columns, param, table
from store.db.tables.conversations import Call
from store.db.tables.events import FeedCheckpoint
from store.db.tables.ledger import Event, JournalEntry
from store.errors import Corrupt
from store.evidence import masking
from store.ledger.chain import Entry
from store.records import committed, ids, journal
from store.retention import holds, receipts
from store.usage.totals import usage_of

_READS = ("list", "search", "scan", "ask", "measure", "replay")
_NAMED_KINDS = {
    journal.CONVERSATION_ERASED: "conversation.erased",
    journal.USER_ERASED: "user.erased",
    journal.FILE_ERASED: "file.erased",
    holds.PLACED: "hold.placed",
    holds.RELEASED: "hold.released",
    "refusal": "access.refused",
}

_call = columns(Call)
_entry = columns(JournalEntry)
_checkpoint = columns(FeedCheckpoint)
_CALLS = Query(
    sa.select(*(sa.null() if isinstance(each.type, Encrypted) else each for each in _call)).where(
        _call.conversation == param("conversation"), among(_call.number, "numbers")
    )
)
_ENTRIES = Query(
    sa.select(_entry.seq, _entry.kind, _entry.conversation).where(
        _entry.tenant == param("tenant"), among(_entry.seq, "numbers")
    )
)
_CHECKPOINTS = Query(
    sa.select(table(FeedCheckpoint)).where(
        _checkpoint.tenant == param("tenant"), among(_checkpoint.size, "sizes")
    )
)
_decode_announced = msgspec.msgpack.Decoder(list[tuple[str, int, Json]]).decode


class Described(NamedTuple):
    type: str
    at: int
    data: Json


async def describe(
    database: Database, tenant: int, events: Sequence[Event]
) -> list[list[Described]]:
    """For each sealed ledger event, the feed's events, of which there may be none."""
    about_calls = [list(_call_entries(event)) for event in events]
    numbers = defaultdict(set)
    for event, entries in zip(events, about_calls, strict=True):
        for entry in entries:
            numbers[event.chain].add(entry.subject)
    calls = {
        (conversation, row.number): row
        for conversation, own in numbers.items()
        for row in await database.rows(Call, _CALLS, conversation=conversation, numbers=list(own))
    }
    seqs = [event.seq for event in events if event.chain == tenant]
    logged = {row[0]: row for row in await database.fetch(_ENTRIES, tenant=tenant, numbers=seqs)}
    sizes = [(event.leaf or 0) + 1 for event in events]
    kept = await database.rows(FeedCheckpoint, _CHECKPOINTS, tenant=tenant, sizes=sizes)
    checkpoints = {row.size: row for row in kept}

    described = []
    for event, entries, size in zip(events, about_calls, sizes, strict=True):
        try:
            found = [_of_call(event, each, calls[event.chain, each.subject]) for each in entries]
            if event.chain == tenant:
                found.append(await _of_journal(database, event, *logged[event.seq][1:]))
            found += _announced(event)
        except (KeyError, msgspec.DecodeError):
            message = f"The record behind leaf {event.leaf} of the ledger is missing or damaged."
            raise Corrupt(f"{message} Run `onrecord verify`.") from None
        if signed := checkpoints.get(size):
            data = {"size": size, "note": signed.note}
            found.append(Described("checkpoint.signed", signed.signed_at, data))
        described.append(found)
    return described


def _call_entries(event: Event) -> Iterator[Entry]:
    if event.chain != event.tenant and event.actor != masking.ACTOR:
        entries = committed.decode_entries(event.entries)
        # An erasure, like an upgrade, commits earlier calls anew.
        if not any(entry.kind == "erasure" for entry in entries):
            yield from (each for each in entries if each.kind in ("request", "response", "unknown"))


def _of_call(event: Event, entry: Entry, row: Call) -> Described:
    data: dict[str, Any] = {
        "conversation_id": ids.conversation_id(event.chain),
        "call_id": ids.call_id(event.chain, row.number),
        "run_id": ids.run_id(event.chain, row.run) if row.run else None,
        "source": row.source,
        "model": row.model,
    }
    if entry.kind == "request":
        return Described("call.started", event.at, data)
    figures = {
        "status": row.status,
        "usage": usage_of(row),
        "cost_usd": usd(row.cost),
        "lower_bound": bool(row.lower_bounds),
        "cleared_blocks": row.cleared,
        "compacted": bool(row.compacted),
    }
    if entry.kind == "unknown":  # Should it report after all, that is an event of its own.
        figures = dict.fromkeys(figures) | {"status": "unknown", "lower_bound": True}
    return Described("call.ended", event.at, data | figures)


async def _of_journal(database: Database, event: Event, kind: str, conversation: int) -> Described:
    data: dict[str, Any] = {
        "conversation_id": ids.conversation_id(conversation) if conversation else None,
        "kind": kind,
        "actor": event.actor,
        "seq": event.seq,
    }
    if kind == holds.PLACED:
        data["hold_id"] = holds.public_id(event.seq)
    elif kind == holds.RELEASED:
        (entry,) = await database.find(JournalEntry, tenant=event.tenant, seq=event.seq)
        detail = msgspec.json.decode(entry.detail)
        data["hold_id"] = holds.public_id(detail["hold"]) if detail else None
    elif kind in (journal.CONVERSATION_ERASED, journal.USER_ERASED):
        data["receipt_id"] = receipts.public_id(event.seq)
    is_read = kind in _READS or kind.startswith(("read_", "export"))
    name = _NAMED_KINDS.get(kind, "access.read" if is_read else "access.other")
    return Described(name, event.at, data)


def _announced(event: Event) -> Iterator[Described]:
    for name, number, figures in _decode_announced(event.announced) if event.announced else ():
        noun = name.partition(".")[0]
        data = {"conversation_id": ids.conversation_id(event.chain)}
        if number:
            data[f"{noun}_id"] = f"{noun}_{event.chain:016x}_{number}"
        yield Described(name, event.at, data | figures)
