"""Putting on the ledger the waiting input and the memory files that the first release left off."""

from contextlib import suppress
from functools import partial

import sqlalchemy as sa

from store.db.statements import Query, columns, param
from store.db.tables.conversations import RunInput
from store.db.tables.memory import MemoryVersion
from store.errors import Corrupt
from store.memory import memory
from store.records import committed, packs
from store.records.change import Change
from store.records.store import Store
from store.upgrades import conversations
from store.upgrades.conversations import LoggedEntries

_WRITES_AT_A_TIME = 64
_input, _version = columns(RunInput), columns(MemoryVersion)
_RUNS = Query(sa.select(_input.run).where(_input.conversation == param("id")).order_by(_input.run))
_VERSIONS = Query(
    sa.select(_version.number)
    .distinct()
    .where(_version.writer == param("id"))
    .order_by(_version.number)
)


async def inputs(store: Store, place: str) -> str | None:
    return await conversations.for_each(store, _input.conversation, place, _log_inputs)


async def memory_writes(store: Store, place: str) -> str | None:
    return await conversations.for_each(store, _version.writer, place, _log_writes)


async def _log_inputs(store: Store, conversation: int) -> None:
    logged = LoggedEntries(["input"])

    async def log(run: int, change: Change) -> None:
        row = await change.database.get(RunInput, conversation=conversation, run=run)
        if row and not await logged.get(change, "input", run):
            with suppress(Corrupt, ValueError):  # `verify` names what is damaged.
                raws = [body.raw for body in await packs.waiting_input(change.database, row)]
                change.record("input", run, committed.run_input(run, raws))

    for (run,) in await store.database.fetch(_RUNS, id=conversation):
        await conversations.change(store, conversation, partial(log, run))


async def _log_writes(store: Store, conversation: int) -> None:
    logged = LoggedEntries(memory.KINDS)

    async def log(numbers: list[int], change: Change) -> None:
        records = await memory.records(change.database, change.row, numbers)
        for (kind, number), record in records.items():
            if not await logged.get(change, kind, number):
                change.record(kind, number, record)

    versions = [number for (number,) in await store.database.fetch(_VERSIONS, id=conversation)]
    for start in range(0, len(versions), _WRITES_AT_A_TIME):
        some = versions[start : start + _WRITES_AT_A_TIME]
        await conversations.change(store, conversation, partial(log, some))
