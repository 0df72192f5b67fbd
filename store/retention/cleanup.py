"""Clearing up after an erasure, wherever its commit cannot reach: caches, the bus and the files.

Whoever erases sweeps at once. A worker sweeps again moments later, and until it succeeds: the
eraser may have crashed, may not share a bus with the service, or may have been overtaken by a
reader that was just putting the conversation into its cache. No step holds up other writes for
long, and none waits for a reader.
"""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from itertools import groupby

import sqlalchemy as sa

from store.db import Database, Stale, sums
from store.db.statements import Query, Write, among, columns, guarded, param, table
from store.db.tables.retention import Sweep, SweepStage
from store.db.tables.usage import Tally
from store.errors import Unavailable
from store.records import shared
from store.records.resources import FORGET, FORGET_KEYS, Resources
from store.records.store import Store
from store.retention import files, rows
from store.runs import live
from store.usage.tallies import COUNTED

logger = logging.getLogger("onrecord.erasure")

LIVE_EVENTS = "Redis could not be reached, so live events of recent calls may still be there."
ROWS = "Some rows are still to be deleted. Their keys have been destroyed."
UNUSED = "Prompts, attachments and totals that nothing else uses are still to be deleted."
INDEX = "The search index is still to be purged, so it may hold keyed hashes of erased words."
LOG = (
    "SQLite's log is still to be emptied, so its files may hold the destroyed keys. That waits for"
    " any long read, such as a backup."
)

_PENDING = (ROWS, UNUSED, INDEX, LOG)  # By stage.
_REST_FACTOR = 30  # After purging a large index, the next purge waits this many times as long.
_BATCH = 50_000

_tally, _sweep = columns(Tally), columns(Sweep)
_WAITING = Query(sa.select(table(Sweep)).limit(_BATCH))
_THESE = (_sweep.tenant == param("owner"), among(_sweep.seq, "seqs"))
_ADVANCE = guarded(
    sa.update(table(Sweep))
    .where(*_THESE, _sweep.stage < param("reached"))
    .values(stage=param("reached"))
)
_FINISHED = guarded(sa.delete(table(Sweep)).where(*_THESE))
_EMPTY_TALLIES = guarded(
    sa.delete(table(Tally))
    .where(_tally.tenant == param("owner"), _tally.per_user == 1, _tally.user != "")
    .where(_tally.day.between(param("first"), param("last")))
    .where(sums.are_zero(COUNTED, sums.parts(_tally, COUNTED)))
)


class _WorkerState:
    def __init__(self, _: Resources) -> None:
        self.forgotten: set[tuple[int, int]] = set()  # Waiting sweeps whose caches are cleared.
        self.next_purge = 0.0


async def sweep(store: Store, sweeps: Sequence[Sweep]) -> list[str]:
    """Clear caches, the bus and the files. Returns a sentence for each step that is left."""
    pending = [] if await _forget(store, sweeps) else [LIVE_EVENTS]
    stage = await _advance(store, sweeps, None)
    return [*pending, *_PENDING[stage : None if store.database.can_scrub else SweepStage.INDEX]]


async def sweep_waiting(store: Store) -> None:
    state = store.shared(_WorkerState)
    while sweeps := await store.database.rows(Sweep, _WAITING):
        unseen = [each for each in sweeps if (each.tenant, each.seq) not in state.forgotten]
        if is_forgotten := await _forget(store, unseen):
            state.forgotten = {(each.tenant, each.seq) for each in sweeps}
        if await _advance(store, sweeps, state) < SweepStage.DONE or not is_forgotten:
            return
        await store.database.commit(list(_for_each_tenant(_FINISHED, sweeps)))
    state.forgotten = set()


async def _forget(store: Store, sweeps: Sequence[Sweep]) -> bool:
    if sweeps:
        store.bus.notify(FORGET_KEYS)
    conversations = [each.erased for each in sweeps if each.erased]
    for conversation in conversations:
        store.bus.notify(FORGET, str(conversation))
    forgotten = [await store.bus.forget(live.prefix(each)) for each in conversations]
    return all(forgotten)


async def _advance(store: Store, sweeps: Sequence[Sweep], worker: _WorkerState | None) -> int:
    """Take the sweeps through their stages together. Gives the stage at which they stopped."""
    stage = first = min((each.stage for each in sweeps), default=SweepStage.DONE)
    try:
        while stage < SweepStage.DONE:
            due = [each for each in sweeps if each.stage <= stage]
            if not await _perform(store, stage, due, worker):
                break
            stage += 1
        if stage > first:
            await store.database.commit(list(_for_each_tenant(_ADVANCE, sweeps, reached=stage)))
    except (Stale, Unavailable) as error:
        logger.warning("Clearing up after an erasure has to wait: %s", error)
    return stage


async def _perform(
    store: Store, stage: int, sweeps: Sequence[Sweep], worker: _WorkerState | None
) -> bool:
    database = store.database
    match stage:
        case SweepStage.ROWS:
            for each in sweeps:
                if each.erased and not await _delete_rows(database, each.erased):
                    return False
        case SweepStage.TALLIES:
            for tenant in {each.tenant for each in sweeps if each.erased}:
                await files.erase_unused(store, tenant, [each.erased for each in sweeps])
            is_collected = await shared.collect(database)
            store.bus.notify(FORGET_KEYS)
            if not is_collected:
                return False
            if dated := [each for each in sweeps if each.first_day <= each.last_day]:
                await database.commit(list(_for_each_tenant(_EMPTY_TALLIES, dated)))
        case SweepStage.INDEX if any(each.erased for each in sweeps):
            return await _purge_index(database, worker)
        case SweepStage.LOG:
            return await database.scrub()
    return True


async def _delete_rows(database: Database, conversation: int) -> bool:
    is_all = False
    while not is_all:
        if not await database.checkpoint():  # Or the log would grow by all that is deleted.
            return False
        writes, is_all = await rows.next_batch(database, conversation)
        await database.commit(writes)
    return True


async def _purge_index(database: Database, worker: _WorkerState | None) -> bool:
    """Purge a small index at once. A large one is left to a worker, for many erasures at a time."""
    if await database.is_index_small():
        return await database.purge_index()
    started = time.monotonic()
    if worker is None or started < worker.next_purge:
        return False
    worker.next_purge = math.inf
    try:
        return await database.purge_index()
    finally:
        worker.next_purge = time.monotonic() + (time.monotonic() - started) * _REST_FACTOR


def _for_each_tenant(query: Query, sweeps: Sequence[Sweep], **params: int) -> Iterator[Write]:
    for tenant, group in groupby(sorted(sweeps, key=lambda s: s.tenant), lambda s: s.tenant):
        own = list(group)
        first, last = min(each.first_day for each in own), max(each.last_day for each in own)
        scope = {"owner": tenant, "seqs": [each.seq for each in own], "first": first, "last": last}
        yield Write(query, scope | params)
