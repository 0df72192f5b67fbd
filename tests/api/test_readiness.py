"""A process that can store nothing is not ready, and is ready again once it can."""

import shutil

import asyncpg
import pytest

from tests.support.api import eventually
from tests.support.messages import SETTINGS, user
from tests.support.world import sqlite_only

postgres_only = pytest.mark.parametrize("backend", ["postgres"])
FULL = """
CREATE FUNCTION no_row() RETURNS trigger AS 'BEGIN RAISE disk_full; END' LANGUAGE plpgsql;
CREATE FUNCTION no_table() RETURNS event_trigger AS 'BEGIN RAISE disk_full; END' LANGUAGE plpgsql;
CREATE TRIGGER no_row BEFORE INSERT ON packs EXECUTE FUNCTION no_row();
CREATE EVENT TRIGGER no_table ON ddl_command_start WHEN TAG IN ('CREATE TABLE AS')
EXECUTE FUNCTION no_table();
"""


async def write(world, status):
    content = "".join(f"{number * number:x}" for number in range(40_000))
    body = {"settings": SETTINGS, "messages": [user(content)]}
    await world.post("/v1/conversations", body, status=status)


async def assert_not_ready(world):
    for _ in range(2):
        assert "disk is full" in (await world.get("/readyz", status=503))["error"]["message"]


async def becomes(world, status):
    async def look():
        return (await world.request("GET", "/readyz")).status_code == status

    await eventually(look)


async def execute(world, sql):
    connection = await asyncpg.connect(world.config.database)
    await connection.execute(sql)
    await connection.close()


@sqlite_only
async def test_a_full_sqlite_file(world):
    database = world.store.database

    async def limit(pages):
        pragma = f"PRAGMA max_page_count = {pages}"
        await database._run(database._writer, lambda db: db.execute(pragma).fetchall())

    await limit(1)
    await write(world, 503)
    await assert_not_ready(world)
    await limit(1_000_000)
    await world.get("/readyz")
    await write(world, 200)


@sqlite_only
async def test_a_full_disk_under_sqlite_shows_before_any_write(world, monkeypatch):
    usage = shutil.disk_usage(world.config.data_dir)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=0))
        await assert_not_ready(world)
    await world.get("/readyz")


@postgres_only
async def test_a_full_disk_under_postgres(world):
    await execute(world, FULL)
    await write(world, 503)
    await assert_not_ready(world)
    await execute(world, "DROP FUNCTION no_row, no_table CASCADE")
    await world.get("/readyz")
    await write(world, 200)


@postgres_only
async def test_a_read_only_postgres(world):
    name = world.config.database.rpartition("/")[2]
    setting = f"ALTER DATABASE {name} SET default_transaction_read_only"
    await execute(world, f"{setting} = on")
    await world.store.database._pool.expire_connections()
    await assert_not_ready(world)
    await execute(world, f"BEGIN READ WRITE; {setting} = off; COMMIT")
    await becomes(world, 200)
