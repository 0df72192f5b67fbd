"""A store of the first release is encrypted in place, and gives the same answers afterwards."""

import asyncio
import os
import shutil
import sqlite3
from base64 import b64encode
from contextlib import closing, suppress
from functools import partial

import pytest
import sqlalchemy as sa

from store import db
from store.config import Config
from store.db import Database, sqlite
from store.errors import Misconfigured
from store.evidence.bundles import verify_bundle
from store.evidence.verification import verify_store
from store.ledger.checkpoints import VerifierKey
from store.records import ids
from store.startup import open_store
from store.upgrades import encrypting
from tests.evidence.scenes import STILL
from tests.support import traces
from tests.support.api import Api, eventually
from tests.support.bundles import download
from tests.support.commands import ONRECORD, execute, variables_for
from tests.support.messages import SETTINGS, user
from tests.support.verified import findings
from tests.support.world import sqlite_only
from tests.upgrades import first_store
from tests.upgrades.first_store import ANN, BOB, CAT, MARKER, PROMPT
from tests.upgrades.test_upgrade import Killed, remember
from tests.workers.calling import memory

CONTENT = [
    *((table, "data") for table in ("packs", "settings", "earlier_details", "views")),
    *(("calls", column) for column in ("request", "outcome")),
    *((table, "salt") for table in ("conversations", "journal")),
    ("runs", "state"),
    ("user_tokens", "settings"),
]
POSTGRES_FILES = """
    SELECT pg_read_binary_file(pg_relation_filepath(oid)) FROM pg_class
    WHERE oid >= 16384 AND pg_relation_filepath(oid) IS NOT NULL
"""


def config_of(released):
    names = ("data_dir", "database_url", "redis_url", "master_key")
    return Config.load(**{n: v for n, v in released.environment.items() if n in names})


async def directly(released, work):
    """Do `work` with a connection to the database, whatever its schema."""
    database, results = await db.connect(config_of(released).database, 1), []
    try:
        await database.with_schema_lock(lambda connection: results.append(work(connection)))
    finally:
        await database.close()
    return results[0]


def stored_rows(connection):
    """Each table's rows as they are stored."""
    found = {}
    for name in sa.inspect(connection).get_table_names():
        rows = connection.exec_driver_sql(f'SELECT * FROM "{name}"').mappings()
        found[name] = sorted(map(dict, rows), key=repr)
    return found


def samples_of_content(rows):
    """Compression hides the marker, so look for a piece of each value that is to be encrypted."""
    values = [row[column] or b"" for table, column in CONTENT for row in rows[table]]
    return {v[len(v) // 2 - 8 :][:32] for v in values if len(v) >= 16} | {MARKER.encode()}


async def database_files(released, world):
    def read(connection):
        connection.exec_driver_sql("CHECKPOINT")
        return b"".join(connection.exec_driver_sql(POSTGRES_FILES).scalars())

    return await directly(released, read) if world.config.database_url else traces.in_files(world)


async def assert_cannot_write(released, old, world, conversation, log):
    """The old process fails at each kind of request, and at the work that is waiting for it."""
    await world.create(messages=[user("Not packed yet")])
    waiting = await world.run(conversation, "For whichever worker comes first", background=True)
    before, sent = await directly(released, stored_rows), len(released.sim.requests)
    here, hello = f"/v1/conversations/{conversation}", {"messages": [user("Hello")]}
    for request in (
        ("POST", f"{here}/runs", hello),
        ("POST", "/v1/messages", SETTINGS | hello),
        ("POST", "/v1/conversations", {"settings": SETTINGS}),
        ("POST", "/v1/imports", first_store.IMPORT.replace(b"Noted", b"Again")),
        ("GET", f"/v1/search?q={MARKER}"),
        ("POST", "/v1/tokens", {"user": ANN, "settings": SETTINGS}),
        ("DELETE", f"/v1/tokens?user={ANN}"),
        ("POST", "/v1/keys", {"role": "app"}),
        ("POST", "/v1/user_limits", {"user": "new", "limits": {"concurrency": 1}}),
        ("PATCH", "/v1/tenant", {"policy": {"limits": {"concurrency": 9}}}),
        ("POST", f"{here}/erase", {"reason": "Request 19"}),
        ("GET", "/v1/checkpoint"),
    ):
        response = await old.request(*request, headers={"connection": "close"})
        assert response.status_code >= 500, request
    start = len(log.read_text())
    failures = [f"The duty {name} failed" for name in ("packing", "sealing", "sweeping")]
    await eventually(lambda: all(each in log.read_text()[start:] for each in failures))
    assert await directly(released, stored_rows) == before
    assert len(released.sim.requests) == sent
    await world.post(f"/v1/runs/{waiting['id']}/cancel")


async def test_every_read_gives_the_same_answer_and_no_plain_text_is_left(
    released, new_world, tmp_path
):
    log = tmp_path / "old.log"
    with log.open("w") as output:
        async with released.serve(log=output, pack_after_seconds=0, seal_seconds=0.1) as old:
            made = await first_store.fill(old)
            paths = await first_store.read_paths(old, made.erased)
            before = await first_store.answers(old, paths)
            bundle = await download(old, tmp_path / "old.zip", user=ANN)
            accesses, kept = await old.all("/v1/access-log"), await old.get("/v1/checkpoint")
            samples = samples_of_content(await directly(released, stored_rows))

            variables = variables_for(released.environment)
            migrate = partial(execute, *ONRECORD, "migrate", variables=variables)
            printed = await asyncio.gather(migrate(), migrate())
            assert [out for out, _ in printed] == ["The database is up to date.\n"] * 2
            assert "Upgrading the stored data: step 1 of" in printed[0][1] + printed[1][1]

            world = await new_world(released.sim, with_worker=False, **STILL)
            files = await database_files(released, world)
            assert len(samples) > 200
            assert [each for each in samples if each in files] == []

            after = await first_store.answers(Api(world.http, old.key), paths)
            after["/v1/keys?"]["body"]["data"].pop()  # The new world's.
            del before[f"/v1/conversations/{made.erased}/receipt?"]["body"]["may_remain"]
            assert {answer["status"] for answer in before.values()} == {200}
            # The first release still called a conversation uncertain once it had been measured.
            for place, *values in first_store.differences(before, after):
                assert (place.split()[-1], *values) == ("has_uncertain_blocks", True, False)
            now = await world.all("/v1/access-log")
            assert first_store.differences(accesses, now[-len(accesses) :]) == []
            await assert_cannot_write(released, old, world, made.first, log)

    key = VerifierKey.parse(kept["key"])
    assert (await verify_bundle(bundle, key)).findings == []
    assert (await verify_store(world.store, [kept["note"]], key)).findings == []
    assert await world.store.database.encryption.keys([ids.parse_conversation(made.erased)]) == {}

    await world.serve()
    for chat in made.chats:  # By its name with a user and without, and by its history.
        chat.world, was = world, chat.conversation
        assert await chat.say("Still here?") == was
    assert (await world.post(f"/v1/imports?user={CAT}", first_store.IMPORT))["already_imported"]
    repeated = await Api(world.http, old.key).post("/v1/conversations", **first_store.REPEATED)
    assert repeated["id"] == made.repeated["id"]
    browser = Api(world.http, made.token)
    await browser.run((await browser.post("/v1/conversations", {}))["id"], "Hello")
    assert world.sent[-1].json["system"][0]["text"] == f"Serve {MARKER}"
    await world.erase(made.repeated["id"], status=409)  # Its user is on hold.
    assert (await world.run(made.first, "And now?"))["status"] == "completed"
    await world.assert_requests_rebuild(made.first)
    await world.erase_user(ANN)
    assert await world.all("/v1/conversations", user=ANN) == []
    assert len(await world.all("/v1/conversations", user=BOB)) == 3
    assert await findings(world.store) == []


def damage(erased, orphaned, altered, connection):
    for statement in (
        f"UPDATE conversations SET title = '{MARKER}' WHERE id = {erased}",
        f"DELETE FROM conversations WHERE id = {orphaned}",
        f"UPDATE runs SET ended_at = NULL WHERE conversation = {orphaned}",
        f"UPDATE calls SET deadline = 4e15 WHERE conversation = {altered}",
        f"UPDATE packs SET data = '{MARKER}' WHERE conversation = {orphaned}",
    ):
        connection.exec_driver_sql(statement)


async def test_it_needs_room_and_then_survives_kills_rivals_and_damage(
    released, new_world, monkeypatch, tmp_path
):
    (tmp_path / "master.key").write_bytes(b64encode(os.urandom(32)))
    released.environment["master_key"] = master_key = f"file:{tmp_path / 'master.key'}"
    async with released.serve() as old:
        for name in "abcdefgh":  # Their hashes sort both before and after them.
            await old.post("/v1/user_limits", {"user": name, "limits": {"concurrency": ord(name)}})
        sound = await remember(released, old, memory("create", "/memories/a", file_text=MARKER))
        erased, orphaned, altered = [await old.create(PROMPT, title=MARKER) for _ in range(3)]
        for conversation in (orphaned, altered):
            await old.run(conversation, MARKER)
        await old.erase(erased)
        paths = [f"/v1/user_limits?user={name}" for name in "abcdefgh"]
        paths += [
            "/v1/memory?user=ada",
            "/v1/usage?user=ada",
            f"/v1/conversations/{sound}/messages",
        ]
        before = await first_store.answers(old, paths)
    await directly(
        released, partial(damage, *map(ids.parse_conversation, (erased, orphaned, altered)))
    )
    rows = await directly(released, stored_rows)

    with monkeypatch.context() as patch:
        usage = shutil.disk_usage("/")._replace(free=400_000)
        patch.setattr(shutil, "disk_usage", lambda _: usage)
        with pytest.raises(Misconfigured, match=r"needs \d\.\d MB free .* has 0\.4 MB"):
            async with open_store(config_of(released)):
                pass
    assert await directly(released, stored_rows) == rows

    commit, kills = Database.commit, []

    async def commit_and_die(database, writes, guard=None):
        await commit(database, writes, guard)
        if writes:
            kills.append(None)
            raise Killed

    async def start_until_it_opens():
        while True:
            with suppress(Killed):
                async with open_store(config_of(released)):
                    return

    with monkeypatch.context() as patch:
        patch.setattr(encrypting, "ROWS_AT_A_TIME", 3)
        patch.setattr(encrypting, "BYTES_AT_A_TIME", 500)
        patch.setattr(Database, "commit", commit_and_die)
        await asyncio.gather(start_until_it_opens(), start_until_it_opens())
    assert len(kills) > 25

    world = await new_world(released.sim, with_worker=False, master_key=master_key, **STILL)
    files = await database_files(released, world)
    assert [each for each in samples_of_content(rows) if each in files] == []
    assert first_store.differences(before, await first_store.answers(world, paths)) == []
    assert (await world.post(f"/v1/conversations/{sound}/verify"))["findings"] == []
    assert {erased, orphaned} <= {each.subject for each in await findings(world.store)}
    with pytest.raises(Exception, match="runs_open_until_ended"):
        await directly(released, lambda c: c.exec_driver_sql("UPDATE runs SET ended_at = NULL"))


@sqlite_only
async def test_a_start_waits_for_a_long_write_by_another_process(new_world, monkeypatch, caplog):
    world = await new_world(with_worker=False)
    with (
        closing(sqlite3.connect(world.config.sqlite_path)) as other,
        monkeypatch.context() as patch,
    ):
        other.execute("BEGIN IMMEDIATE")
        patch.setattr(sqlite, "_BUSY_SECONDS", 0.05)
        starting = asyncio.create_task(world.serve(with_worker=False))
        await eventually(lambda: "Waiting for another process" in caplog.text)
    assert (await starting).url
