"""Opening the data keys at a start, and moving them from one master key to another.

A move switches the current wrapping key, rewraps the data keys a batch at a time, and only then
drops the old wrapping key. Every write of a data key depends on its wrapping key still being the
current one. So a move can be killed, repeated, or run beside another, while processes serve.
"""

import logging
from contextlib import suppress
from typing import NamedTuple

import sqlalchemy as sa
from msgspec.structs import replace

from store.db.base import Database, Stale, retry_stale
from store.db.encryption import DESTROYED, HASH_KEY, new_key
from store.db.master_keys import MasterKey
from store.db.statements import Query, Write, columns, guarded, insert, new, param, table, update
from store.db.tables.encryption import DataKey
from store.db.tables.tenants import Instance
from store.db.wrapping import ID_BYTES, IS_CURRENT, STATE, UNWRAPPED, WrappingState
from store.errors import Conflict, Corrupt, Misconfigured

logger = logging.getLogger("onrecord")

BATCH = 250
_LOG_EVERY = 200  # Batches.
_BUSY = "Several processes are changing the master key"

_row = columns(DataKey)
_FOLLOWING = Query(
    sa.select(_row.id, _row.key).where(_row.id > param("after")).order_by(_row.id).limit(BATCH)
)
# Comparing the old value keeps a key that was destroyed meanwhile from coming back.
_REWRAP = guarded(
    sa.update(table(DataKey))
    .where(_row.id == param("key_id"), _row.key == param("old"), IS_CURRENT)
    .values(key=param("rewrapped"))
)


class Rewrapped(NamedTuple):
    keys: int
    damaged: int
    needs_scrub: bool  # A reader pins SQLite's log, which may hold the keys as they were.


async def open_keys(database: Database, masters: list[MasterKey | None]) -> None:
    """Open the data keys with the master key, which comes first, or with the previous one.

    With a previous one, moving the keys is left to `rotate`, since other processes may not have the
    new one yet. Without, a store that has no master key is put under this one now.
    """
    wrapper = database.encryption.wrapper
    wrapper.masters = masters
    state = await retry_stale(lambda: _prepare(database), _BUSY)
    is_due = state.current != _target(database, state) or state.retiring or state.needs_scrub
    is_exposed = state.current == UNWRAPPED and None not in masters
    if (is_exposed or (len(masters) == 1 and is_due)) and (await rotate(database)).needs_scrub:
        logger.warning(
            "SQLite's files still hold the data keys as they were, since another program is"
            " reading them. Run `onrecord rotate-master-key` when it has finished."
        )
    if not (found := await database.encryption.keys([HASH_KEY])):
        raise Corrupt("The data key behind every lookup is missing or damaged. Restore a backup.")
    database.encryption.hash_key = found[HASH_KEY]


async def rotate(database: Database) -> Rewrapped:
    """Put every data key under this process's master key, or finish doing so."""
    state = await retry_stale(lambda: _switch(database), _BUSY)
    keys = damaged = 0
    if state.retiring:
        await _wait_for_writers(database)
        keys, damaged = await _rewrap_all(database, state.current)
    needs_scrub = await retry_stale(lambda: _finish(database, state), _BUSY)
    return Rewrapped(keys, damaged, needs_scrub)


async def _prepare(database: Database) -> WrappingState:
    """The state, with a wrapping key for this process's master key. Raises if it is locked out."""
    wrapper = database.encryption.wrapper
    if (state := await wrapper.read_state()) is None:
        if await database.get(DataKey, id=HASH_KEY) and not await wrapper.read_state():
            raise Corrupt("The record of the wrapping keys is missing. Restore a backup.")
        state = WrappingState(*await wrapper.create(wrapper.masters[0]))
        await database.commit([insert(_state_row(state)), new_key(HASH_KEY, under=state.current)])
        return await _prepare(database)
    for name in (state.current, *state.retiring):
        if name not in wrapper.opened_by:
            problem = _locked_out(state, name, wrapper.masters[0])
            if refusal := wrapper.refusals.get(name):
                problem = f"{refusal} (This store is encrypted under {state.keys[name].master}.)"
            raise Misconfigured(problem)
    if _target(database, state) is None:
        _, made = await wrapper.create(wrapper.masters[0])
        state = await _save(database, state, replace(state, keys=state.keys | made))
    return state


def _locked_out(state: WrappingState, name: str, master: MasterKey | None) -> str:
    needed = state.keys[name].master
    if name != state.current:
        return (
            f"A change of master key is not finished: some data keys are still under {needed}. Set"
            " ONRECORD_PREVIOUS_MASTER_KEY to that key, and run `onrecord rotate-master-key`."
        )
    if master is None:
        return f"This store is encrypted under the master key {needed}. Set ONRECORD_MASTER_KEY."
    return (
        f"ONRECORD_MASTER_KEY is {master.name}, but this store is encrypted under {needed}. To"
        " change keys, give that one as ONRECORD_PREVIOUS_MASTER_KEY and run"
        " `onrecord rotate-master-key`."
    )


def _target(database: Database, state: WrappingState) -> str | None:
    """The id of a wrapping key under this process's master key."""
    wrapper = database.encryption.wrapper
    ours = [name for name, master in wrapper.opened_by.items() if master is wrapper.masters[0]]
    return next((name for name in (state.current, *state.keys, UNWRAPPED) if name in ours), None)


async def _switch(database: Database) -> WrappingState:
    state = await _prepare(database)
    target = _target(database, state)
    if target and target != state.current:
        retiring = [name for name in (state.current, *state.retiring) if name != target]
        switched = WrappingState(target, state.keys, retiring, True, state.switches + 1)
        state = await _save(database, state, switched)
    await database.encryption.wrapper.refresh()
    return state


async def _wait_for_writers(database: Database) -> None:
    """Wait out each statement that began before the switch, and may yet add a key under the old."""
    if database.dialect.name == "postgresql":  # SQLite has one writer at a time.
        lock = sa.text("LOCK TABLE data_keys IN SHARE MODE")
        await database.with_schema_lock(lambda connection: connection.execute(lock).close())


async def _rewrap_all(database: Database, wrapping: str) -> tuple[int, int]:
    """Returns how many keys it rewrapped, and how many are damaged."""
    wrapper = database.encryption.wrapper
    logger.info("Rewrapping the data keys.")
    after, done, damaged = -(1 << 63), 0, 0
    while rows := await database.fetch(_FOLLOWING, after=after):
        due = {n: key for n, key in rows if key != DESTROYED and key[:ID_BYTES].hex() != wrapping}
        keys = await wrapper.unwrap(due)
        writes = []
        for key_id, key in keys.items():
            values = {"old": due[key_id], "rewrapped": wrapper.wrap(wrapping, key_id, key)}
            writes.append(Write(_REWRAP, {"key_id": key_id, "wrapping": wrapping, **values}))
        with suppress(Stale):  # A deadlock with an erasure. The batch is read again.
            if writes:
                await database.commit(writes)
            if (done + len(keys)) // (BATCH * _LOG_EVERY) > done // (BATCH * _LOG_EVERY):
                logger.info("Rewrapped %d data keys so far.", done + len(keys))
            after, done, damaged = rows[-1][0], done + len(keys), damaged + len(due) - len(keys)
    return done, damaged


async def _finish(database: Database, switched: WrappingState) -> bool:
    """Drop the old wrapping keys, and scrub SQLite's files. True if those still need it."""
    state = await database.encryption.wrapper.read_state()
    if state is None or state.switches != switched.switches:
        raise Conflict("Somebody else changed the master key meanwhile. Theirs is the one in use.")
    if state.retiring:
        kept = {name: key for name, key in state.keys.items() if name not in state.retiring}
        state = await _save(database, state, replace(state, keys=kept, retiring=[]))
    if state.needs_scrub and (not database.can_scrub or await database.scrub()):
        state = await _save(database, state, replace(state, needs_scrub=False))
    return state.needs_scrub


async def _save(database: Database, before: WrappingState, after: WrappingState) -> WrappingState:
    await database.commit([], update(_state_row(before), _state_row(after), expect=("value",)))
    return after


def _state_row(state: WrappingState) -> Instance:
    return new(Instance, name=STATE, value=state.encode())
