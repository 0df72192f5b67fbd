"""Clearing up after an erasure, wherever a commit cannot reach: caches, the bus and the files.

Whoever erases sweeps at once. A worker sweeps again moments later, and until it succeeds: the
eraser may have crashed, may not share a bus with the service, or may have been overtaken by a
reader that was just putting the conversation into its cache.
"""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from weakref import WeakKeyDictionary

import sqlalchemy as sa

from store.db import Database, Stale, sums
from store.db.statements import Query, Write, among, columns, guarded, param, table
from store.db.tables.retention import Sweep
from store.db.tables.usage import Tally
from store.errors import Unavailable
from store.records.resources import FORGET
from store.records.store import Store
from store.runs import live
from store.usage.tallies import COUNTED

LIVE_EVENTS = "Redis could not be reached, so live events of recent calls may still be there."
FILES = "SQLite's files have not been rewritten yet, so they may still hold erased content."
TOTALS = "The database was busy, so emptied rows of the usage totals may still name the user."

# Writes wait while the files are rewritten. Where that is slow, later erasures share a rewrite.
SLOW_SECONDS = 2.0
_REST_FACTOR = 30  # After a slow rewrite, the next waits this many times as long.
_BATCH = 50_000

_tally, _sweep = columns(Tally), columns(Sweep)
_WAITING = Query(sa.select(table(Sweep)).limit(_BATCH))
_THESE = (_sweep.tenant == param("owner"), among(_sweep.seq, "seqs"))
_SCRUBBED = guarded(sa.update(table(Sweep)).where(*_THESE).values(is_scrubbed=1))
_FINISHED = guarded(sa.delete(table(Sweep)).where(*_THESE))
_EMPTY_TALLIES = guarded(
    sa.delete(table(Tally))
    .where(_tally.tenant == param("owner"), _tally.per_user == 1, _tally.user != "")
    .where(_tally.day.between(param("first"), param("last")))
    .where(sums.are_zero(COUNTED, sums.parts(_tally, COUNTED)))
)


@dataclass(slots=True)
class _Throttle:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    resting_until: float = 0


_throttles: WeakKeyDictionary[Database, _Throttle] = WeakKeyDictionary()


async def sweep(store: Store, sweeps: Sequence[Sweep]) -> list[str]:
    """Clear caches, the bus and the files. Returns a sentence for each step that failed."""
    conversations = [each.erased for each in sweeps if each.erased]
    for conversation in conversations:
        store.bus.notify(FORGET, str(conversation))
    forgotten = [await store.bus.forget(live.prefix(each)) for each in conversations]
    pending = [] if all(forgotten) else [LIVE_EVENTS]
    if unscrubbed := [each for each in sweeps if not each.is_scrubbed]:
        pending += await _scrub(store.database, unscrubbed)
    return pending


async def sweep_waiting(store: Store) -> None:
    while sweeps := await store.database.rows(Sweep, _WAITING):
        if await sweep(store, sweeps):
            return
        await store.database.commit(list(_for_each_tenant(_FINISHED, sweeps)))


async def _scrub(database: Database, sweeps: Sequence[Sweep]) -> list[str]:
    throttle = _throttles.setdefault(database, _Throttle())
    async with throttle.lock:
        pending = [TOTALS, FILES] if database.can_scrub else [TOTALS]
        with suppress(Stale, Unavailable):
            if dated := [each for each in sweeps if each.first_day <= each.last_day]:
                await database.commit(list(_for_each_tenant(_EMPTY_TALLIES, dated)))
            pending.remove(TOTALS)
            if pending and await _rewrite_files(database, throttle):
                pending.remove(FILES)
            if not pending:
                await database.commit(list(_for_each_tenant(_SCRUBBED, sweeps)))
        return pending


async def _rewrite_files(database: Database, throttle: _Throttle) -> bool:
    started = time.monotonic()
    if started < throttle.resting_until:
        return False
    try:
        return await database.scrub()
    finally:
        if (seconds := time.monotonic() - started) > SLOW_SECONDS:
            throttle.resting_until = time.monotonic() + seconds * _REST_FACTOR


def _for_each_tenant(query: Query, sweeps: Sequence[Sweep]) -> Iterator[Write]:
    for tenant, group in groupby(sorted(sweeps, key=lambda s: s.tenant), lambda s: s.tenant):
        own = list(group)
        first, last = min(each.first_day for each in own), max(each.last_day for each in own)
        seqs = [each.seq for each in own]
        yield Write(query, {"owner": tenant, "seqs": seqs, "first": first, "last": last})
