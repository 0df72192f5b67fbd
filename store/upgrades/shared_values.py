"""Sharing the prompts, tools and attachments that the first release stored with every use.

It follows the masking of MCP tokens, so none is shared. No record's bytes change, so the ledger is
not touched, and whatever is damaged stays as it is for `verify` to name.
"""

from contextlib import suppress
from functools import partial

import sqlalchemy as sa

from store.calls import documents
from store.calls.calls import decode_recipe
from store.context import wire
from store.db import Stale
from store.db.statements import Query, changed, columns, following, param, table, update
from store.db.tables.access import UserToken
from store.db.tables.conversations import Call, Conversation, Pack, RunInput, SettingsVersion
from store.errors import Corrupt
from store.records import packs, sharing
from store.records.change import Change
from store.records.compression import compress, decompress
from store.records.shared import has_placeholders
from store.records.sharing import SharedWriter
from store.records.store import Store
from store.upgrades import conversations

CALLS_AT_A_TIME = 64  # A power of two, so that only the first has its base outside them.
_DAMAGED = (Corrupt, LookupError, ValueError)
_token = columns(UserToken)
_TOKENS = Query(
    sa.select(table(UserToken))
    .where(_token.digest > param("after"))
    .order_by(_token.digest)
    .limit(32)
)


def _following(model: type[SettingsVersion | Pack | RunInput], name: str, limit: int) -> Query:
    row = columns(model)
    rows = sa.select(table(model)).where(
        row.conversation == param("id"), row[name] > param("after")
    )
    return Query(rows.order_by(row[name]).limit(limit))


_SETTINGS = _following(SettingsVersion, "version", 32)
_PACKS = _following(Pack, "last", 4)
_INPUTS = _following(RunInput, "run", 1)


async def in_conversations(store: Store, place: str) -> str | None:
    return await conversations.for_each(store, columns(Conversation).id, place, _share_conversation)


async def in_user_tokens(store: Store, place: str) -> str | None:
    rows = await store.database.rows(UserToken, _TOKENS, after=bytes.fromhex(place))
    for row in rows:
        writer = SharedWriter(store.database, store.cache.prompts, row.tenant, row.key_id)
        with suppress(Stale, *_DAMAGED):
            if data := _shared_settings(writer, row.settings):
                await writer.commit([], update(row, changed(row, settings=data)))
    return rows[-1].digest.hex() if rows else None


async def _share_conversation(store: Store, conversation: int) -> None:
    row = await store.database.get(Conversation, id=conversation)
    if row is None or row.erased_at is not None:
        return
    for step in (_share_settings, _share_packs, _share_inputs):
        after: int | None = 0
        while after is not None:
            after = await conversations.change(store, conversation, partial(step, after))
    # From the last, so that no call is still stored against a recipe by the time that it changes.
    for start in reversed(range(0, row.calls, CALLS_AT_A_TIME)):
        await conversations.change(store, conversation, partial(_share_calls, start))


def _shared_settings(writer: SharedWriter, data: bytes) -> bytes | None:
    """Stored settings with placeholders. None if that changes nothing."""
    raw = decompress(data)
    stored = raw if has_placeholders(raw) else writer.settings(raw)
    return None if stored == raw else compress(stored)


async def _share_settings(after: int, change: Change) -> int | None:
    rows = await change.database.rows(SettingsVersion, _SETTINGS, id=change.id, after=after)
    for row in rows:
        with suppress(*_DAMAGED):
            if data := _shared_settings(change.sharing, row.data):
                change.writes.append(update(row, changed(row, data=data)))
    return rows[-1].version if rows and rows[-1].version < change.row.settings else None


async def _share_packs(after: int, change: Change) -> int | None:
    rows = await change.database.rows(Pack, _PACKS, id=change.id, after=after)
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
    rows = await change.database.rows(RunInput, _INPUTS, id=change.id, after=after)
    for row in rows:
        with suppress(*_DAMAGED):
            bodies = packs.decode_bodies(row.data)
            if (stored := list(map(change.sharing.body, bodies))) != bodies:
                change.writes.append(update(row, changed(row, data=packs.encode_bodies(stored))))
    return rows[-1].run if rows else None


async def _share_calls(after: int, change: Change) -> None:
    scope = {"conversation": change.id, "after": after, "limit": CALLS_AT_A_TIME}
    rows = await change.database.rows(Call, following(Call), **scope)
    earlier = await documents.with_bases(change, documents.base(after + 1)) if after else {}
    old: dict[int, bytes] = {}
    for row in [*(earlier[number] for number in sorted(earlier)), *rows]:
        with suppress(*_DAMAGED):
            base = documents.base(row.number)
            old[row.number] = documents.expand(row.request or b"", old.get(base))
    stored: dict[int, bytes] = {}
    for row in (row for row in rows if row.number in old):
        number, base = row.number, documents.base(row.number)
        stored[number] = _shared_recipe(change.sharing, old[number])
        # A base before these calls may change in a later commit, so the first is stored alone.
        may_change = base in earlier and len(old.get(base, b"")) >= sharing.MIN_PROMPT_BYTES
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
