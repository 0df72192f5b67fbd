"""PostgreSQL behind PgBouncer, and the URLs that hosted services hand out."""

import asyncio
import shutil

import pytest
import sqlalchemy as sa

from store import db
from store.db import schema
from store.db.statements import Query
from store.errors import Misconfigured, Unavailable
from tests.support.commands import execute
from tests.support.gateway import Chat
from tests.support.servers import PgBouncer, Postgres
from tests.support.verified import findings
from tests.support.world import sqlite_only


async def answer(url, sql):
    connected = await db.connect(url, 1)
    try:
        await schema.migrate(connected)
        return (await connected.fetch(Query(sa.text(sql))))[0][0]
    finally:
        await connected.close()


@pytest.fixture(params=["session", "transaction"])
def pooler(request, postgres):
    if not PgBouncer.program():
        pytest.skip("PgBouncer is not installed")
    with PgBouncer(postgres, request.param) as server:
        yield server


@sqlite_only
async def test_the_service_migrates_and_works_behind_pgbouncer(pooler, new_world):
    url = pooler.create_database()
    assert await asyncio.gather(*(answer(url, "SELECT 1") for _ in range(3))) == [1, 1, 1]
    world = await new_world(database_url=url)
    other = await world.another()

    async def converse(number):
        conversation, chat = await world.create(), Chat(world, user=f"user {number}")
        for api in (world, other):
            assert (await api.run(conversation, "Hi"))["status"] == "completed"
            await chat.say("Hi")
        await other.erase(conversation)

    await asyncio.gather(*map(converse, range(6)))
    assert (await world.get("/v1/usage"))["total"]["calls"] == 24
    assert (await world.get("/readyz"))["status"] == "ok"
    assert await findings(world.store) == []
    with pytest.raises(Unavailable, match="options"):
        await answer(f"{url}?options=-c%20work_mem%3D5MB", "SELECT 1")


@pytest.fixture(scope="module")
def url(postgres):
    return postgres.create_database()


PREPARED = "SELECT count(*) FROM pg_prepared_statements"


@pytest.mark.parametrize(
    ("query", "sql", "expected"),
    [
        ("", "SHOW jit", "off"),
        ("", PREPARED, 1),
        ("pgbouncer=true&connection_limit=1&schema=public&supa=base-pooler.x", PREPARED, 0),
        ("connect_timeout=15&channel_binding=prefer&sslmode=prefer&keepalives=1", "SELECT 1", 1),
        ("options=-c%20work_mem%3D5MB&gssencmode=disable", "SHOW work_mem", "5MB"),
        ("application_name=mine", "SHOW application_name", "mine"),
    ],
)
async def test_a_parameter_takes_effect(url, query, sql, expected):
    assert await answer(f"{url}?{query}", sql) == expected


@pytest.mark.parametrize(
    "parameter",
    [
        "channel_binding=require",
        "sslmode=require",
        "ssl=true",
        "sslmode=yes",
        "sslrootcert=missing.pem",
        "gssencmode=require",
        "require_auth=scram-sha-256",
        "connect_timeout=soon",
        "target_session_attrs=mine",
        "work_mem=lots",
        "made_up=1",
    ],
)
async def test_a_parameter_that_cannot_be_met_is_named(url, parameter):
    with pytest.raises((Misconfigured, Unavailable), match=parameter.partition("=")[0]):
        await answer(f"{url}?{parameter}", "SELECT 1")


async def test_channel_binding_is_met_by_checking_the_certificate(postgres, monkeypatch):
    with Postgres() as own:
        data = own.folder / "data"
        await execute(
            *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"),
            *("-addext", "subjectAltName=IP:127.0.0.1"),
            *("-keyout", data / "server.key", "-out", data / "server.crt"),
        )
        shutil.chown(data / "server.key", data.owner())
        (data / "postgresql.auto.conf").write_text("ssl = on\n")
        await asyncio.to_thread(own.restart)
        url = f"{own.url}?sslmode=require&channel_binding=require"
        with pytest.raises(Unavailable, match=r"certificate verify failed.*channel_binding"):
            await answer(url, "SELECT 1")
        is_encrypted = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
        assert await answer(f"{url}&sslrootcert={data / 'server.crt'}", is_encrypted)
        monkeypatch.setenv("SSL_CERT_FILE", str(data / "server.crt"))
        assert await answer(url, is_encrypted)
