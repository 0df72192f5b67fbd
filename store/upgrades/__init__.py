"""Bringing stored data up to this release, after the schema and before anything is served.

An upgrade is a list of steps. A step does a bounded piece of work from a place, and gives the
place to go on from, or None when it is done. Progress is saved after each piece, so a process that
is killed loses little. Processes that start together all work at it, so a step must be safe to
repeat, and to run beside itself or beside a process that has finished. A step whose writes cannot
be repeated gives them back as a Batch, which is committed together with its progress.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

import sqlalchemy as sa

from store.db import Stale
from store.db.statements import Query, changed, insert_missing, new, table, update
from store.db.tables.tenants import Instance, Tenant
from store.errors import Misconfigured, Unavailable
from store.records.store import Store
from store.upgrades import (
    accounts,
    checks,
    encrypting,
    files,
    indexes,
    measured,
    progress,
    reply_marks,
    shared_values,
    stored_tokens,
    unlogged,
)
from store.upgrades.progress import Batch

_PROGRESS = "upgrade"  # The number of steps done, a space, and the place within the next.
_MAX_FAILURES = 5  # In a row.
_ANY_TENANT = Query(sa.select(table(Tenant).c.id).limit(1))


# A database remembers how many it has had, so a later release adds its steps at the end.
STEPS: tuple[Callable[[Store, str], Awaitable[Batch | str | None]], ...] = (
    checks.lift,
    encrypting.encrypt_rows,
    stored_tokens.in_conversations,
    stored_tokens.in_user_tokens,
    unlogged.inputs,
    unlogged.memory_writes,
    indexes.rebuild,
    shared_values.in_conversations,
    shared_values.in_user_tokens,
    checks.restore,  # After every step that changes rows.
    files.rewrite,  # After every step that replaces plain text.
    accounts.add_aliases,
    measured.recount,
    reply_marks.rehash,
)


async def upgrade(store: Store) -> None:
    """Run the steps that are due. With none, it is one read."""
    failures = 0
    while True:
        try:
            if not await _advance(store):
                return
            failures = 0
        except Unavailable:
            if (failures := failures + 1) == _MAX_FAILURES:
                raise
            with suppress(Unavailable):  # Another process may be rewriting a large file.
                await store.database.with_schema_lock(lambda _: None)
            await asyncio.sleep(failures / 5)


async def _advance(store: Store) -> bool:
    """Do the next piece of work. False if there was none."""
    database = store.database
    row = await database.get(Instance, name=_PROGRESS)
    if row is None:
        done = 0 if await database.fetch(_ANY_TENANT) else len(STEPS)
        await database.commit([insert_missing(new(Instance, name=_PROGRESS, value=f"{done} "))])
        return True
    number, _, place = row.value.partition(" ")
    if (done := int(number)) > len(STEPS):
        raise Misconfigured("The data was written by a newer OnRecord. Upgrade this one.")
    if done == len(STEPS):
        return False
    progress.start(store, f"step {done + 1} of {len(STEPS)}")
    following = await STEPS[done](store, place)
    batch = following if isinstance(following, Batch) else Batch(following or "", [])
    saved = changed(row, value=f"{done + (following is None)} {batch.place}")
    try:
        with suppress(Stale):  # Another process has saved its progress first.
            await database.commit(batch.writes, update(row, saved, expect=("value",)))
    finally:
        for key_id in batch.new_keys:  # That process will have made other keys with these ids.
            database.encryption.forget(key_id)
    return True
