"""SQLite in WAL mode with full sync: one thread writes, a few read, and each call is one hop."""

import asyncio
import json
import logging
import os
import shutil
import sqlite3
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects.sqlite.pysqlite import SQLiteDialect_pysqlite
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from store.db import full_text
from store.db.base import ROOM_BYTES, Database, KeyTaken, Stale
from store.db.encryption import Rows
from store.db.statements import Statement
from store.errors import Unavailable

T = TypeVar("T")
logger = logging.getLogger("onrecord")

_BUSY_SECONDS = 30
_POLL_MILLISECONDS = 20
_READER_MILLISECONDS = 200  # How long emptying the log holds up writes, waiting for readers.
_CHECKPOINT_TRIES = 10
_CANNOT_WRITE = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY")
_UNAVAILABLE = ("SQLITE_BUSY", "SQLITE_CANTOPEN", *_CANNOT_WRITE)
_KEY_TAKEN = ("SQLITE_CONSTRAINT_PRIMARYKEY", "SQLITE_CONSTRAINT_UNIQUE")
# secure_delete zeroes freed pages, so that erased content does not linger in the file.
_PRAGMAS = "PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY;"


class Sqlite(Database):
    dialect = SQLiteDialect_pysqlite(paramstyle="qmark")
    lock_schema = "BEGIN IMMEDIATE"
    can_scrub = True

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self._writer = ThreadPoolExecutor(1, "sqlite-write")
        self._readers = ThreadPoolExecutor(4, "sqlite-read")
        self._connections: dict[int, sqlite3.Connection] = {}
        self._write_failed = False

    @classmethod
    async def connect(cls, file: str) -> Self:
        database = cls(Path(file))
        await asyncio.to_thread(database._create)
        await database._run(database._writer, lambda db: db.execute("PRAGMA journal_mode = WAL"))
        return database

    async def _fetch(self, statement: Statement, arguments: list[Any]) -> Rows:
        threads, values = self._writer if statement.writes else self._readers, _bound(arguments)
        return await self._run(threads, lambda db: db.execute(statement.sql, values).fetchall())

    async def _commit(self, bound: list[tuple[str, list[Any]]], has_guard: bool) -> None:
        def transaction(db: sqlite3.Connection) -> None:
            with db:
                db.execute("BEGIN IMMEDIATE")
                for position, (sql, arguments) in enumerate(bound):
                    touched = db.execute(sql, _bound(arguments)).rowcount
                    if has_guard and position == 0 and not touched:
                        raise Stale

        def with_room(db: sqlite3.Connection) -> None:
            try:
                transaction(db)
            except sqlite3.OperationalError as error:
                if error.sqlite_errorname != "SQLITE_FULL":
                    raise
                _checkpoint(db)  # The log then starts again, in the space that it already has.
                transaction(db)

        await self._run(self._writer, with_room)

    async def is_writable(self) -> bool:
        def probe(db: sqlite3.Connection) -> None:
            with db:
                db.execute("BEGIN IMMEDIATE")
                db.execute("REPLACE INTO instance VALUES ('room', zeroblob(?))", (ROOM_BYTES,))
                db.execute("DELETE FROM instance WHERE name = 'room'")

        def has_room(db: sqlite3.Connection) -> bool:
            db.execute("SELECT name FROM instance LIMIT 1").fetchall()
            return (
                os.access(self._path, os.W_OK) and shutil.disk_usage(self._path).free >= ROOM_BYTES
            )

        if not await self._run(self._readers, has_room):
            return False
        if self._write_failed:  # A quota or a fault, which the free space does not show.
            with suppress(Unavailable):
                await self._run(self._writer, probe)
                self._write_failed = False
        return not self._write_failed

    async def close(self) -> None:
        for threads in (self._writer, self._readers):
            await asyncio.to_thread(threads.shutdown)
        for connection in self._connections.values():
            connection.close()

    async def checkpoint(self) -> bool:
        wanted = -1
        for _ in range(_CHECKPOINT_TRIES):  # Enough for the short reads of the service itself.
            logged, copied = await self._run(self._readers, _checkpoint)
            if logged >= 0:
                wanted = logged if wanted < 0 else min(wanted, logged)  # Writes may go on.
                if copied >= wanted:
                    return True
            await asyncio.sleep(0.02)
        return False

    async def scrub(self) -> bool:
        def truncate(db: sqlite3.Connection) -> bool:
            db.execute(f"PRAGMA busy_timeout = {_READER_MILLISECONDS}")
            try:
                return not db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
            finally:
                db.execute(f"PRAGMA busy_timeout = {_POLL_MILLISECONDS}")

        for _ in range(2):  # Another checkpoint that is under way makes one fail at once.
            if await self.checkpoint() and await self._run(self._writer, truncate):
                return True
        return False

    async def is_index_small(self) -> bool:
        return await self._run(self._readers, full_text.is_small)

    async def purge_index(self) -> bool:
        step = full_text.start_purge
        while await self.checkpoint():  # Or the log would grow by the size of the index.
            if not await self._run(self._writer, step):
                return True
            step = full_text.continue_purge
        return False

    async def rewrite_files(self) -> bool:
        def vacuum(db: sqlite3.Connection) -> None:
            # secure_delete misses the copies that rebalancing leaves in the unused part of a page.
            db.execute("PRAGMA temp_store = FILE")  # The database need not fit in memory.
            try:
                db.execute("VACUUM")
            finally:
                db.execute("PRAGMA temp_store = MEMORY")

        if not await self.purge_index():
            return False
        await self._run(self._writer, vacuum)
        return await self.scrub()

    async def with_schema_lock(self, work: Callable[[sa.Connection], None]) -> None:
        """Waits for as long as it takes, since another process may be upgrading a large file."""
        while True:
            try:
                return await super().with_schema_lock(work)
            except sa.exc.OperationalError as error:
                name = getattr(error.orig, "sqlite_errorname", "")
                if name.startswith("SQLITE_BUSY"):
                    logger.warning("Waiting for another process, which is writing to the database.")
                elif name.startswith(_UNAVAILABLE):
                    message = f"SQLite is not available ({error.orig}). Try again."
                    raise Unavailable(message) from error
                else:
                    raise

    def engine(self) -> AsyncEngine:
        url = sa.URL.create("sqlite+aiosqlite", database=str(self._path))
        options = {"timeout": _BUSY_SECONDS, "isolation_level": None}
        return create_async_engine(url, connect_args=options)

    def _create(self) -> None:
        if not self._path.exists():
            self._path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            self._path.touch(mode=0o600)

    async def _run(self, threads: ThreadPoolExecutor, work: Callable[[sqlite3.Connection], T]) -> T:
        loop = asyncio.get_running_loop()
        try:
            return await loop.run_in_executor(threads, self._when_free, work)
        except sqlite3.Error as error:
            name = getattr(error, "sqlite_errorname", "")
            if name in _KEY_TAKEN:
                # The message ends with the columns, each after its table and a dot.
                raise KeyTaken(str(error).partition(": ")[2].partition(".")[0]) from error
            if name == "SQLITE_CONSTRAINT_FOREIGNKEY":
                raise Stale from error
            self._write_failed |= name.startswith(_CANNOT_WRITE)
            if name.startswith(_UNAVAILABLE):
                raise Unavailable(f"SQLite is not available ({error}). Try again.") from error
            raise

    def _when_free(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Do `work`, waiting for other processes' locks.

        SQLite's own wait soon looks only ten times a second, and so can miss every gap in a long
        series of commits, such as a user's erasure.
        """
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                return work(self._connection())
            except sqlite3.OperationalError as error:
                is_busy = getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")
                if not is_busy or time.monotonic() > deadline:
                    raise

    def _connection(self) -> sqlite3.Connection:
        thread = threading.get_ident()
        if thread not in self._connections:
            connection = sqlite3.connect(
                self._path, _POLL_MILLISECONDS / 1000, isolation_level=None, check_same_thread=False
            )
            connection.executescript(_PRAGMAS)
            self._connections[thread] = connection
            connection.execute("PRAGMA foreign_keys = ON")
        return self._connections[thread]


def _checkpoint(db: sqlite3.Connection) -> tuple[int, int]:
    """Copy what it can without waiting. Gives the pages logged and copied, or -1 if it is busy."""
    _, logged, copied = db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
    return logged, copied


def _bound(arguments: list[Any]) -> list[Any]:
    return [json.dumps(value) if type(value) is list else value for value in arguments]
