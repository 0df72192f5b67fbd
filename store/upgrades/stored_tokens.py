"""Removing the MCP tokens that the first release stored.

Every token that can be read goes. The ledger vouches for a masked record only if the original
matched its commitment, so `verify` still names one that had been tampered with.
"""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from store.access import mcp_tokens
from store.calls import documents
from store.calls.calls import decode_recipe
from store.context import ranges, wire
from store.context.credentials import mask
from store.context.message import Body
from store.context.settings import Settings
from store.conversations.conversations import add_settings
from store.db import Stale
from store.db.statements import (
    changed,
    columns,
    insert,
    new,
    update,
)
from store.db.tables.conversations import Conversation, Credentials, SettingsVersion
from store.errors import Corrupt, InvalidInput
from store.evidence import masking
from store.ledger import chain
from store.records import committed, compression, packs
from store.records.change import Change
from store.records.store import Store
from store.upgrades import batches, conversations
from store.upgrades.conversations import LoggedEntries

_DAMAGED = (Corrupt, InvalidInput, LookupError, ValueError)  # `verify` names these.


async def in_conversations(store: Store, place: str) -> str | None:
    return await conversations.for_each(store, columns(Conversation).id, place, _mask_conversation)


async def in_user_tokens(store: Store, place: str) -> str | None:
    rows, next_place = await batches.user_tokens(store, place)
    for row in rows:
        with suppress(Stale, *_DAMAGED):
            masked, tokens = mask(raw := compression.decompress(row.settings))
            if masked != raw:
                after = changed(row, settings=compression.compress(masked))
                after.credentials = mcp_tokens.encrypt(store.keys, tokens, row.tenant)
                await store.database.commit([], update(row, after))
    return next_place


async def _mask_conversation(store: Store, conversation: int) -> None:
    row = await store.database.get(Conversation, id=conversation)
    if row is None or row.erased_at is not None:
        return
    logged = LoggedEntries(masking.KINDS)
    for after in range(0, row.settings, batches.ROWS_AT_A_TIME):
        await conversations.change(store, conversation, partial(_mask_settings, logged, after))
    for after in batches.call_starts(row):
        await conversations.change(store, conversation, partial(_mask_calls, logged, after))
    await conversations.change(store, conversation, _drop_fallback_token)


async def _drop_fallback_token(change: Change) -> None:
    """Give the conversation settings without this value, which was valid for one request."""
    with suppress(*_DAMAGED):
        old = await change.settings()
        fields = wire.fields(old.raw)
        if fields.pop("fallback_credit_token", None) is not None:
            await add_settings(change, Settings(wire.encode(fields), old.options), old)


async def _mask_settings(logged: LoggedEntries, after: int, change: Change) -> None:
    records = []
    rows = await batches.rows_after(
        change, SettingsVersion, "version", after, batches.ROWS_AT_A_TIME
    )
    for row in rows:
        with suppress(*_DAMAGED):
            raw = compression.decompress(row.data)
            masked, tokens = mask(raw)
            if masked == raw:
                continue
            change.writes.append(update(row, changed(row, data=compression.compress(masked))))
            if row.version == change.row.settings:
                data = mcp_tokens.encrypt(change.store.keys, tokens, change.row.tenant)
                kept = new(Credentials, conversation=change.id, version=row.version, data=data)
                change.writes.append(insert(kept))
            was = committed.settings(row, raw)
            records.append((row.version, was, committed.settings(row, masked)))
    await _log(change, logged, "settings", records)


async def _mask_calls(logged: LoggedEntries, after: int, change: Change) -> None:
    rows, old = await batches.calls(change, after)
    masked = dict(old)
    for number, recipe in old.items():
        with suppress(*_DAMAGED):
            masked[number] = _masked_recipe(recipe)
    records, digests = [], _RequestDigests(change)
    for row in rows:
        number, base = row.number, documents.base(row.number)
        is_masked, base_changes = (masked.get(n) != old.get(n) for n in (number, base))
        if number not in old or not (is_masked or base_changes):
            continue
        # A base that changes in a later commit cannot serve both before it and after.
        against = None if base_changes and base <= after else masked.get(base)
        rewritten = changed(row, request=documents.compress(masked[number], against))
        with suppress(*_DAMAGED):
            if is_masked and await digests.of(old[number]) == row.digest:
                rewritten.digest = await digests.of(masked[number])
                was = committed.request(row, old[number])
                records.append((number, was, committed.request(rewritten, masked[number])))
        if rewritten != row:
            change.writes.append(update(row, rewritten))
    await _log(change, logged, "request", records)


def _masked_recipe(document: bytes) -> bytes:
    """The recipe with its tokens masked, or the very same bytes if it holds none."""
    recipe = decode_recipe(document)
    masked = replace(recipe.masked()[0], inherited=mask(recipe.inherited.encode())[0].decode())
    return document if masked == recipe else wire.encode(masked)


class _RequestDigests:
    """Hashes requests, keeping each one's bodies, since the next has mostly the same."""

    def __init__(self, change: Change) -> None:
        self._change = change
        self._bodies: Mapping[int, Body] = {}

    async def of(self, document: bytes) -> bytes:
        recipe = decode_recipe(document)
        numbers = set(ranges.expand(recipe.bodies)) - {0}
        if missing := numbers - self._bodies.keys():
            found = await packs.read(self._change.database, self._change.id, missing)
            self._bodies = {n: self._bodies[n] for n in numbers - missing} | found
        raws = [each.raw for each in recipe.contents(self._bodies)]
        return hashlib.sha256(recipe.join(raws)).digest()


async def _log(
    change: Change, logged: LoggedEntries, kind: str, records: list[tuple[int, bytes, bytes]]
) -> None:
    """Put maskings on the ledger. Each record is a subject, its old bytes and its masked bytes."""
    salt, entries = change.row.salt, []
    for subject, was, masked in records:
        original = chain.commit(salt, kind, subject, was)
        if original == await logged.get(change, kind, subject):
            entries.append(masking.replacement(salt, original, masked))
    if entries:
        change.add_entries([*entries, masking.authority(change.store.keys, entries)])
