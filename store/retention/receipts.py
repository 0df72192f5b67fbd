"""The receipt of an erasure: what went, what stayed and why, and what is out of reach."""

from collections.abc import Collection
from datetime import datetime

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from store.db import Database
from store.db.statements import Query, among, columns
from store.db.tables.conversations import Conversation
from store.records import ids
from store.records.store import Store
from store.retention import file_outcomes
from store.retention.file_outcomes import FileOutcome
from store.retention.obstacles import Kept

USER_DATA = (
    "The user has data outside this conversation, such as a memory folder. What this conversation"
    " wrote there goes, but others keep whatever they read. Erase the user to reach them."
)
_ORIGIN = "{} was forked from {}, which still holds the messages up to the fork."
_POSTGRES = (
    "PostgreSQL keeps deleted rows and their keys in its files until they are vacuumed and"
    " overwritten, and in its write-ahead log, archives and replicas."
)
_SQLITE = (
    "Unused parts of SQLite's pages may hold scraps of erased rows: ciphertext whose key is gone,"
    " and keyed hashes, against which someone with the store's keys could test a guess."
)
_REDIS = "If Redis persists to disk, its snapshots and append-only file may hold live events."
_ALWAYS = (
    "Backups, disk snapshots and exported bundles made earlier still hold the content.",
    "What was sent to the model API is kept there under that provider's own terms.",
    "Another process may have it in memory until it is told to forget, but no longer serves it.",
    "A logged search keeps its terms if it neither found nor was limited to what was erased.",
    "The ledger keeps ids, times, token counts, costs, commitments and the reason given here.",
)

_conversation = columns(Conversation)
_FORKS = Query(
    sa.select(_conversation.id, _conversation.forked_from, _conversation.erased_at)
    .where(among(_conversation.forked_from, "origins"), sa.text("forked_from <> 0"))
    .order_by(_conversation.created_at)
)


class ErasedConversation(msgspec.Struct):
    conversation_id: str
    messages: int  # On every branch.
    calls: int


class Fork(msgspec.Struct):
    """A copy, which has a life of its own and has to be erased by itself."""

    conversation_id: str
    forked_from: str


class Receipt(msgspec.Struct, kw_only=True):
    """What an erasure removed and what it kept. With `dry_run`, what it would do now."""

    id: str | None = None  # None if nothing was done.
    dry_run: bool
    preview: str | None = None  # Of a dry run. Send it back to erase exactly this, or nothing.
    complete: bool = False  # Nothing was kept, and nothing is pending.
    nothing_on_record: bool = False  # The user had nothing to erase, so the id may be wrong.
    reason: str
    at: datetime
    actor: str
    ledger_seq: int | None = None  # The erasure's entry on the tenant's chain.
    erased: list[ErasedConversation] = []
    user_data: dict[str, int] = {}  # Rows outside conversations, by table.
    files: list[FileOutcome] = []
    kept: list[Kept] = []
    forks: list[Fork] = []
    pending: list[str] = []  # Steps that are still to do. A worker finishes them.
    may_remain: list[str] = []


class StoredReceipt(msgspec.Struct):
    """What the ledger keeps of a user's receipt. It names no user, and no hold but by its id."""

    erased: list[str]
    user_data: dict[str, int]
    kept: list[Kept]
    nothing_on_record: bool
    files: list[int] = []  # The keys of those that the user owned.

    @classmethod
    def of(
        cls, receipt: Receipt, erased: Collection[Conversation], files: Collection[int]
    ) -> "StoredReceipt":
        kept = [
            replace(each, holds=[replace(hold, name="") for hold in each.holds])
            for each in receipt.kept
        ]
        names = [ids.conversation_id(row.id) for row in erased]
        return cls(names, receipt.user_data, kept, receipt.nothing_on_record, list(files))


def public_id(seq: int) -> str:
    return f"receipt_{seq}"


async def finish(
    store: Store, receipt: Receipt, erased: Collection[Conversation], files: Collection[int] = ()
) -> Receipt:
    """Complete a receipt with the erased conversations, their forks and what may remain.

    `files` are the keys of those that were to go whoever refers to them.
    """
    found = await file_outcomes.find(store.database, erased, files, dry_run=receipt.dry_run)
    receipt.files, receipt.kept = found.files, receipt.kept + found.kept
    receipt.pending = list(dict.fromkeys(receipt.pending + found.pending))
    receipt.may_remain += found.may_remain
    receipt.erased = [
        ErasedConversation(ids.conversation_id(row.id), row.messages, row.calls) for row in erased
    ]
    receipt.forks = await _forks(store.database, {row.id for row in erased})
    receipt.may_remain += await _origins(store.database, erased)
    receipt.may_remain.append(_SQLITE if store.database.can_scrub else _POSTGRES)
    if store.config.redis_url:
        receipt.may_remain.append(_REDIS)
    receipt.may_remain += _ALWAYS
    receipt.id = public_id(receipt.ledger_seq) if receipt.ledger_seq else None
    receipt.complete = not (receipt.dry_run or receipt.kept or receipt.pending)
    return receipt


async def _origins(database: Database, erased: Collection[Conversation]) -> list[str]:
    """A sentence for each fork whose origin stays."""
    gone, sentences = {row.id for row in erased}, []
    for row in erased:
        if row.forked_from and row.forked_from not in gone:
            origin = await database.get(Conversation, id=row.forked_from)
            if origin and origin.erased_at is None:
                sentences.append(_ORIGIN.format(*map(ids.conversation_id, (row.id, origin.id))))
    return sentences


async def _forks(database: Database, erased: set[int]) -> list[Fork]:
    """The copies that remain, and the copies of copies."""
    found, origins, seen = [], list(erased), set(erased)
    while origins:
        rows = [row for row in await database.fetch(_FORKS, origins=origins) if row[0] not in seen]
        found += [Fork(*map(ids.conversation_id, row[:2])) for row in rows if row[2] is None]
        origins = [row[0] for row in rows]
        seen.update(origins)
    return found
