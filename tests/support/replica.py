"""A stand-in for a replica that lags."""

import asyncio
import sqlite3
from contextlib import closing

import asyncpg

TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"


class Replica:
    """A copy of the database as it is now, which can take its place under running processes."""

    def __init__(self, world):
        self.world = world
        self.is_sqlite = world.config.database.startswith("sqlite")
        self.copy = world.config.data_dir / "replica.db"

    async def take(self):
        if self.is_sqlite:
            await asyncio.to_thread(self._backup, self.world.config.sqlite_path, self.copy)
        else:
            await self._each("CREATE SCHEMA replica", "CREATE TABLE replica.{0} AS TABLE {0}")
        return self

    async def promote(self):
        if self.is_sqlite:
            await asyncio.to_thread(self._backup, self.copy, self.world.config.sqlite_path)
        else:
            without_triggers = "SET session_replication_role = replica"
            await self._each(without_triggers, "DELETE FROM {0}; INSERT INTO {0} TABLE replica.{0}")

    def _backup(self, source, target):
        with closing(sqlite3.connect(source)) as one, closing(sqlite3.connect(target)) as other:
            one.backup(other)

    async def _each(self, first, statement):
        connection = await asyncpg.connect(self.world.config.database)
        tables = [name for (name,) in await connection.fetch(TABLES)]
        lock = f"LOCK {', '.join(tables)} IN EXCLUSIVE MODE"
        await connection.execute(";".join([first, lock, *map(statement.format, tables)]))
        await connection.close()
