"""The master key wraps the data keys, and can be set, changed and removed under a live store."""

import asyncio
import base64
import os
import shutil
import sqlite3
from contextlib import asynccontextmanager, closing

import asyncpg
import pytest

from store.config import Config
from store.db import rewrapping
from store.db.encryption import DESTROYED, new_key
from store.db.key_destruction import destroy_keys
from store.db.statements import changed, update
from store.db.tables.conversations import Pack
from store.db.tables.encryption import DataKey
from store.errors import Conflict, Misconfigured, Unavailable
from store.startup import open_store
from tests.support import traces
from tests.support.api import code_of, eventually
from tests.support.commands import onrecord, variables_for
from tests.support.messages import SETTINGS
from tests.support.verified import findings
from tests.support.world import sqlite_only

MANY = range(1000, 1000 + 2 * rewrapping.BATCH)


@pytest.fixture
def new_master(tmp_path):
    def make(name):
        (tmp_path / name).write_bytes(base64.b64encode(os.urandom(32)) + b"\n")
        return f"file:{tmp_path / name}"

    return make


@pytest.fixture
def opened(new_world):
    """`async with opened(master, previous) as database` is one more process on the store."""
    environment = new_world.__self__.environment
    place = {name: environment.get(name) for name in ("data_dir", "database_url")}

    @asynccontextmanager
    async def open_database(master=None, previous=None):
        config = Config.load(**place, master_key=master, previous_master_key=previous)
        async with open_store(config) as store:
            yield store.database

    return open_database


async def refusal(opening):
    with pytest.raises(Misconfigured) as raised:
        async with opening:
            pass
    return str(raised.value)


async def stored_keys(database):
    return {row.id: row.key for row in await database.find(DataKey) if row.key != DESTROYED}


async def wrapping_ids(database):
    return {key[:8] for key in (await stored_keys(database)).values()}


async def test_a_master_key_is_set_and_rotated_while_the_store_serves(
    new_world, new_master, opened
):
    first, second = new_master("first"), new_master("second")
    world = await new_world(master_key=first, previous_master_key="none", with_worker=False)
    both = await world.another(master_key=second, previous_master_key=first)
    conversation = await both.create(title="Parcel")
    await both.run(conversation, "Hello")
    database = world.store.database
    before, content = await stored_keys(database), await database.find(Pack)
    assert bytes(8) not in await wrapping_ids(database)

    rotating = world.variables | variables_for({"master_key": second, "previous_master_key": first})
    assert "under the master key" in await onrecord(rotating, "rotate-master-key")
    assert await database.find(Pack) == content
    later = await both.create(title="Later")
    assert (await both.run(later, "Hello"))["status"] == "completed"

    # The process that lacks the new key says so. It makes no key, and calls nothing missing.
    refused = await world.post("/v1/conversations", {"settings": SETTINGS}, status=503)
    assert code_of(refused) == "master_key_changed"
    assert code_of(await world.get(f"/v1/conversations/{later}", status=503)) == code_of(refused)
    assert (await world.request("GET", "/readyz")).status_code == 503
    assert len(await wrapping_ids(database)) == 1
    files = traces.in_files(world)
    assert not any(key[8:] in files for key in before.values())

    assert "Set ONRECORD_MASTER_KEY" in await refusal(opened())
    assert f"encrypted under {second}" in await refusal(opened(first))
    fresh = await world.serve(master_key=second, previous_master_key=None)
    assert await findings(fresh.service.store) == []


@sqlite_only
async def test_a_start_wraps_the_keys_and_only_the_command_unwraps_them(
    opened, new_master, tmp_path
):
    master, variables = new_master("master"), variables_for({"data_dir": tmp_path / "data"})
    async with opened() as unaware:
        await unaware.commit([new_key(n) for n in MANY])
        await unaware.commit([destroy_keys([MANY[0]])])  # Its row goes to the next new key.
        plain = await unaware.encryption.keys(MANY)
        async with opened(master) as database:
            assert await database.encryption.keys(MANY) == plain
            paths = (tmp_path / "data").glob("onrecord.db*")
            reading = await asyncio.create_subprocess_exec("cat", *paths, stdout=-1)
            files, _ = await reading.communicate()
            assert not any(key in files for key in plain.values())
            with pytest.raises(Unavailable, match="master key has been changed"):
                await unaware.commit([new_key(7)])

            variables["ONRECORD_PREVIOUS_MASTER_KEY"] = master
            assert "or to `none`" in await onrecord(variables, "rotate-master-key", code=1)
            await onrecord(variables | {"ONRECORD_MASTER_KEY": "none"}, "rotate-master-key")
            with pytest.raises(Unavailable):  # It was told to wrap, so it writes no bare key.
                await database.commit([new_key(7)])
    async with opened() as database:
        assert await database.encryption.keys([7, *MANY]) == plain


async def test_a_rotation_resumes_and_revives_no_destroyed_key(opened, new_master):
    old, new = new_master("old"), new_master("new")
    async with opened(old) as database:
        await database.commit([new_key(n) for n in MANY])
        plain = await database.encryption.keys(MANY)
    async with opened(new, old) as database:
        commit, batches = database.commit, []

        async def erase_then_die(writes, guard=None):
            if len(writes) > 1:
                batches.append(writes)
                if len(batches) == 2:
                    raise Unavailable("Killed.")
                await commit([destroy_keys([MANY[0]])])
            await commit(writes, guard)

        database.commit = erase_then_die
        with pytest.raises(Unavailable):
            await rewrapping.rotate(database)
        assert len(await wrapping_ids(database)) == 2
    assert "not finished" in await refusal(opened(new))
    async with opened(new, old) as database:
        assert 0 < (await rewrapping.rotate(database)).keys < len(MANY)
    async with opened(new) as database:
        del plain[MANY[0]]
        assert await database.encryption.keys(MANY) == plain


@sqlite_only
async def test_a_rotation_that_is_overtaken_by_its_reversal_loses_no_key(opened, new_master):
    old, new = new_master("old"), new_master("new")
    async with opened(old, new) as back, opened(new, old) as forth:
        await back.commit([new_key(n) for n in MANY])
        plain, commit = await back.encryption.keys(MANY), forth.commit

        async def overtaken(writes, guard=None):
            if len(writes) > 1:
                await rewrapping.rotate(back)
            await commit(writes, guard)

        forth.commit = overtaken
        with pytest.raises(Conflict):
            await rewrapping.rotate(forth)
    async with opened(old) as database:
        assert await database.encryption.keys(MANY) == plain


@pytest.mark.parametrize("backend", ["postgres"])
async def test_a_rotation_waits_for_a_key_that_is_being_written(opened, new_master, new_world):
    old, new = new_master("old"), new_master("new")
    async with opened(old) as slow, opened(new, old) as database:
        write = new_key(7)
        statement = write.query.compiled(slow.dialect)
        (arguments,) = await slow.encryption.arguments([(statement, write.params)])
        connection = await asyncpg.connect(new_world.__self__.environment["database_url"])
        async with connection.transaction():
            await connection.execute(statement.sql, *arguments)
            rotating = asyncio.create_task(rewrapping.rotate(database))

            async def is_waiting():
                waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted AND mode = 'ShareLock'"
                return rotating.done() or await connection.fetchval(waiting)

            await eventually(is_waiting)
        await connection.close()
        await rotating
    async with opened(new) as database:
        assert await database.encryption.keys([7]) == {7: write.params["key"]}


@sqlite_only
async def test_a_rotation_says_what_it_could_not_do(opened, new_master, tmp_path):
    old, new = new_master("old"), new_master("new")
    async with opened(old) as database:
        await database.commit([new_key(7), new_key(8)])
        seven, eight = [await database.get(DataKey, id=n) for n in (7, 8)]
        await database.commit([update(seven, changed(seven, key=eight.key))])
    async with opened(new, old) as database:
        with closing(sqlite3.connect(tmp_path / "data" / "onrecord.db")) as backup:
            backup.executescript("BEGIN; SELECT * FROM data_keys")
            done = await rewrapping.rotate(database)
            assert (done.damaged, done.needs_scrub) == (1, True)
        assert not (await rewrapping.rotate(database)).needs_scrub


@sqlite_only
async def test_a_bad_setting_is_refused_without_being_repeated(opened, tmp_path):
    secret = base64.b64encode(os.urandom(32)).decode()
    shutil.rmtree(tmp_path / "data")
    (tmp_path / "short").write_text(secret[:24])
    (tmp_path / "raw").write_bytes(b"\xff" * 32)
    for setting, expected in (
        (secret, "must be `file:PATH`"),
        ("file:", "must be `file:PATH`"),
        (f"file:{tmp_path}/{secret}", "cannot be read"),
        (f"file:{tmp_path}/short", "32 random bytes"),
        (f"file:{tmp_path}/raw", "32 random bytes"),
    ):
        message = await refusal(opened(setting))
        assert expected in message
        assert secret[:24] not in message
    assert not (tmp_path / "data").exists()


@pytest.fixture
def kms(monkeypatch):
    """moto on loopback. boto3 is given all that it would otherwise search the machine for."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "BOTO_"))]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, os.devnull)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "dummy")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-1")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    import boto3
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
    with closing(boto3.Session().client("kms")) as client:
        yield client
    server.stop()


@sqlite_only
async def test_kms_is_asked_only_at_a_start(
    kms, new_world, opened, new_master, monkeypatch, closed_port
):
    key, file = f"aws-kms:{kms.create_key()['KeyMetadata']['Arn']}", new_master("file")
    world = await new_world(master_key=file)
    conversation = await world.create(title="Parcel")
    both = await world.another(master_key=key, previous_master_key=file)
    async with opened(key, file) as database:
        await rewrapping.rotate(database)
    assert f"encrypted under {key}" in await refusal(opened(file))
    only = await world.another(master_key=key)

    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed_port}")
    for api in (both, only):
        assert (await api.get(f"/v1/conversations/{conversation}"))["title"] == "Parcel"
        await api.append(await api.create(), {"role": "user", "content": "Hello"})
    with pytest.raises(Unavailable, match="AWS KMS is not available"):
        async with opened(key):
            pass


@sqlite_only
async def test_one_kms_key_does_not_pass_for_another(kms, opened):
    assert "aws-kms:alias/typo cannot be used" in await refusal(opened("aws-kms:alias/typo"))
    old, new = (f"aws-kms:{kms.create_key()['KeyMetadata']['KeyId']}" for _ in range(2))
    async with opened(old):
        assert f"encrypted under {old}" in await refusal(opened(new))
    async with opened(new, old) as database:
        assert (await rewrapping.rotate(database)).keys > 0
    assert f"encrypted under {new}" in await refusal(opened(old))
