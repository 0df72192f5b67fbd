"""Sharing the prompts, tools and attachments that the first release stored with every use.

It follows the masking of MCP tokens, so none is shared. No record's bytes change, so the ledger is
not touched, and whatever is damaged stays as it is for `verify` to name.
"""

from contextlib import suppress
from functools import partial

from store.calls import documents
from store.calls.calls import decode_recipe
from store.context import wire
from store.db import Stale
from store.db.statements import changed, columns, update
from store.db.tables.conversations import Conversation, Pack, RunInput, SettingsVersion
from store.errors import Corrupt
from store.records import packs, sharing
from store.records.change import Change
from store.records.compression import compress, decompress
from store.records.shared import has_placeholders
from store.records.sharing import SharedWriter
from store.records.store import Store
from store.upgrades import batches, conversations

_DAMAGED = (Corrupt, LookupError, ValueError)
_PACKS_AT_A_TIME = 4


async def in_conversations(store: Store, place: str) -> str | None:
    return await conversations.for_each(store, columns(Conversation).id, place, _share_conversation)


async def in_user_tokens(store: Store, place: str) -> str | None:
    rows, next_place = await batches.user_tokens(store, place)
    for row in rows:
        writer = SharedWriter(store.database, store.cache.prompts, row.tenant, row.key_id)
        with suppress(Stale, *_DAMAGED):
            if data := _shared_settings(writer, row.settings):
                await writer.commit([], update(row, changed(row, settings=data)))
    return next_place


async def _share_conversation(store: Store, conversation: int) -> None:
    row = await store.database.get(Conversation, id=conversation)
    if row is None or row.erased_at is not None:
        return
    for step in (_share_settings, _share_packs, _share_inputs):
        after: int | None = 0
        while after is not None:
            after = await conversations.change(store, conversation, partial(step, after))
    for start in batches.call_starts(row):
        await conversations.change(store, conversation, partial(_share_calls, start))


def _shared_settings(writer: SharedWriter, data: bytes) -> bytes | None:
    """Stored settings with placeholders. None if that changes nothing."""
    raw = decompress(data)
    stored = raw if has_placeholders(raw) else writer.settings(raw)
    return None if stored == raw else compress(stored)


async def _share_settings(after: int, change: Change) -> int | None:
    rows = await batches.rows_after(
        change, SettingsVersion, "version", after, batches.ROWS_AT_A_TIME
    )
    for row in rows:
        with suppress(*_DAMAGED):
            if data := _shared_settings(change.sharing, row.data):
                change.writes.append(update(row, changed(row, data=data)))
    return rows[-1].version if rows and rows[-1].version < change.row.settings else None


async def _share_packs(after: int, change: Change) -> int | None:
    rows = await batches.rows_after(change, Pack, "last", after, _PACKS_AT_A_TIME)
    for row in rows:
        with suppress(*_DAMAGED):
            bodies = packs.decode_bodies(row.data)
            stored = list(map(change.sharing.body, bodies))
            if saved := packs.shared_bytes(bodies, stored):
                shared = changed(row, data=packs.encode_bodies(stored))
                shared.shared_bytes += saved
                change.writes.append(update(row, shared))
    return rows[-1].last if rows and rows[-1].last < change.row.bodies else None


async def _share_inputs(after: int, change: Change) -> int | None:
    rows = await batches.rows_after(change, RunInput, "run", after, 1)
    for row in rows:
        with suppress(*_DAMAGED):
            bodies = packs.decode_bodies(row.data)
            if (stored := list(map(change.sharing.body, bodies))) != bodies:
                change.writes.append(update(row, changed(row, data=packs.encode_bodies(stored))))
    return rows[-1].run if rows else None


async def _share_calls(after: int, change: Change) -> None:
    rows, old = await batches.calls(change, after)
    stored: dict[int, bytes] = {}
    for row in (row for row in rows if row.number in old):
        number, base = row.number, documents.base(row.number)
        stored[number] = _shared_recipe(change.sharing, old[number])
        # A base before these calls may change in a later commit, so the first is stored alone.
        may_change = base <= after and len(old.get(base, b"")) >= sharing.MIN_PROMPT_BYTES
        base_changes = stored[base] != old[base] if base in stored else may_change
        if stored[number] != old[number] or base_changes:
            request = documents.compress(stored[number], stored.get(base))
            if request != row.request:
                change.writes.append(update(row, changed(row, request=request)))


def _shared_recipe(writer: SharedWriter, document: bytes) -> bytes:
    with suppress(*_DAMAGED):
        if (
            not has_placeholders(document)
            and wire.encode(recipe := decode_recipe(document)) == document
        ):
            return sharing.stored_recipe(writer.frame(recipe), recipe)
    return document
