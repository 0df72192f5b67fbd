"""The database interface. A read is one statement, and a write is one batch.

No transaction waits on Python, so a process that is suspended or killed holds no row lock. A batch
is worked out from what was read, and its guard checks that what was read still stands.
"""

import asyncio
import secrets
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncEngine

from store.db.encryption import Encryption, Rows
from store.db.statements import Query, Row, Statement, Write, lookup, row_type
from store.db.tables.encryption import DataKey
from store.errors import Unavailable

T = TypeVar("T")

# After a write has found no room, a database is writable again once it takes this much.
ROOM_BYTES = 1 << 20
_MAX_TRIES = 40


class Stale(Exception):
    """Somebody else wrote first, and nothing of the batch was kept. Read again, then retry."""


class KeyTaken(Stale):
    """A unique key is in use. That is a race only if the batch's guard does not cover the key."""

    def __init__(self, table: str) -> None:
        super().__init__(table)
        self.table = table


async def retry_stale(attempt: Callable[[], Awaitable[T]], busy: str) -> T:
    """Repeat `attempt` while somebody else writes first. `busy` opens the error if that goes on."""
    for tries in range(_MAX_TRIES):
        try:
            return await attempt()
        except Stale as error:
            lost = error
        await asyncio.sleep(secrets.randbelow(tries * tries + 1) / 4000)
    raise Unavailable(f"{busy} at once. Try again.") from lost


class Database(ABC):
    dialect: sa.Dialect
    lock_schema: str  # The statement that takes the lock for changing the schema.
    can_scrub = False  # Whether what is erased can be removed from its files.

    def __init__(self) -> None:
        self.encryption = Encryption(self.fetch)

    async def fetch(self, query: Query, /, **params: Any) -> Rows:
        """Run one statement. If it writes, it is committed when this returns."""
        statement = query.compiled(self.dialect)
        (arguments,) = await self.encryption.arguments([(statement, params)])
        rows = await self._fetch(statement, arguments)
        if not (rows and statement.hidden_results):
            return rows
        lost: set[int] = set()
        while True:
            rows, missing = await self.encryption.results(statement, rows)
            if missing <= lost or statement.writes:
                return rows
            lost |= missing  # An erasure may have come between reading a row and reading its key.
            rows = await self._fetch(statement, arguments)

    async def commit(self, writes: Sequence[Write], guard: Write | None = None) -> None:
        """Make all the writes or none. Stale if `guard` touches no row, or else KeyTaken.

        The writes must not depend on each other: no two may touch the same row.
        """
        given = [guard, *writes] if guard else writes
        batch = [(write.query.compiled(self.dialect), write.params) for write in given]
        wrapper = self.encryption.wrapper
        wrapping = wrapper.current
        arguments = await self.encryption.arguments(batch)
        bound = [(each.sql, values) for (each, _), values in zip(batch, arguments, strict=True)]
        try:
            await self._commit(bound, guard is not None)
        except KeyTaken as error:
            if error.table == DataKey.__tablename__:  # Perhaps the master key has been changed.
                await wrapper.refresh()
                if wrapper.current != wrapping:
                    return await self.commit(writes, guard)
            raise

    @abstractmethod
    async def _fetch(self, statement: Statement, arguments: list[Any]) -> Rows: ...

    @abstractmethod
    async def _commit(self, bound: list[tuple[str, list[Any]]], has_guard: bool) -> None: ...

    @abstractmethod
    async def is_writable(self) -> bool:
        """Whether it takes writes: not if read-only or full. Unavailable if it does not answer."""

    @abstractmethod
    async def close(self) -> None: ...

    # The next five concern the files. Where `can_scrub` is false, they have nothing to do.

    async def checkpoint(self) -> bool:
        """Copy the log into the main file, so that it need not grow. False if a reader pins it."""
        return True

    async def scrub(self) -> bool:
        """Leave no earlier version of any page in the files. False if a reader pins the log."""
        return True

    async def is_index_small(self) -> bool:
        """Whether `purge_index` would take only a moment."""
        return True

    async def purge_index(self) -> bool:
        """Drop deleted terms from the search index, in short steps. False if a reader stops it."""
        return True

    async def rewrite_files(self) -> bool:
        """Rewrite the whole database, to be rid of text that was once stored plain.

        It holds up every write, and needs room for a copy. False if a reader pins the log.
        """
        return True

    @abstractmethod
    def engine(self) -> AsyncEngine:
        """A SQLAlchemy engine, for migrations."""

    async def with_schema_lock(self, work: Callable[[sa.Connection], None]) -> None:
        engine = self.engine()
        try:
            async with engine.begin() as connection:
                await connection.exec_driver_sql(self.lock_schema)
                await connection.run_sync(work)
        finally:
            await engine.dispose()

    async def rows(self, model: type[Row], query: Query, /, **params: Any) -> list[Row]:
        """Run a statement that selects all of a model's columns."""
        make = row_type(model)
        return [make(*values) for values in await self.fetch(query, **params)]

    async def find(self, model: type[Row], /, **equal: Any) -> list[Row]:
        return await self.rows(model, lookup(model, *equal), **equal)

    async def get(self, model: type[Row], /, **equal: Any) -> Row | None:
        found = await self.find(model, **equal)
        return found[0] if found else None
