"""An erasure works in short steps, waits for no reader, and says what is still to do."""

import random
import sqlite3
from contextlib import closing, contextmanager

from store.db import full_text
from store.db.tables.conversations import Pack
from store.db.tables.retention import Sweep
from store.errors import Unavailable
from store.records import ids
from store.retention import cleanup, rows
from store.search import packing
from tests.retention.actions import is_erased
from tests.support.messages import user
from tests.support.traces import in_files
from tests.support.verified import findings
from tests.support.world import sqlite_only


@contextmanager
def backup_reading(world):
    with closing(sqlite3.connect(world.config.data_dir / "onrecord.db")) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM conversations").fetchall()
        yield


async def receipt_of(world, conversation):
    return await world.get(f"/v1/conversations/{conversation}/receipt")


@sqlite_only
async def test_during_a_backup_the_receipt_is_pending_and_a_worker_finishes(new_world):
    world = await new_world(with_worker=False)
    conversation = await world.create(messages=[user("Hi")])
    number = ids.parse_conversation(conversation)
    key = (await world.store.database.encryption.keys([number]))[number]
    with backup_reading(world):
        receipt = await world.erase(conversation)
        assert (receipt["complete"], receipt["pending"][-1]) == (False, cleanup.LOG)
        assert await is_erased(world, conversation)
        await world.create()
        await cleanup.sweep_waiting(world.store)
        assert not (await receipt_of(world, conversation))["complete"]
        assert key in in_files(world)
    await cleanup.sweep_waiting(world.store)
    assert key not in in_files(world)
    assert await world.store.database.find(Sweep) == []
    assert (await receipt_of(world, conversation))["complete"]


async def test_a_large_conversation_goes_in_batches_and_verifies_meanwhile(
    new_world, monkeypatch, caplog
):
    world = await new_world(seal_seconds=3600)
    conversation, database = await world.create(user="ann"), world.store.database
    for turn in range(4):
        await world.run(conversation, f"heron {turn}")
    number = ids.parse_conversation(conversation)
    monkeypatch.setattr(rows, "BATCH_ROWS", 2)

    async def fail():
        raise Unavailable("The disk is full.")

    with monkeypatch.context() as patch:
        patch.setattr(database, "checkpoint", fail)
        receipt = await world.erase(conversation)
    assert (receipt["complete"], receipt["pending"][0]) == (False, cleanup.ROWS)
    assert "The disk is full." in caplog.text
    assert await database.find(Pack, conversation=number)
    assert await database.encryption.keys([number]) == {}
    assert (await world.get("/v1/search", q="heron"))["data"] == []
    await packing.pack_all(world.store)
    assert await findings(world.store) == []

    await cleanup.sweep_waiting(world.store)
    assert await database.find(Pack, conversation=number) == []
    assert (await receipt_of(world, conversation))["complete"]
    assert await findings(world.store) == []


@sqlite_only
async def test_what_is_written_does_not_grow_with_the_store(new_world):
    world = await new_world(with_worker=False)
    await world.create(messages=[user(random.Random(0).randbytes(1 << 20).hex())])
    conversation, path = await world.create(title="Hi"), world.config.data_dir / "onrecord.db"
    assert await world.store.database.scrub()
    before = in_files(world)
    assert (await world.erase(conversation))["complete"]
    after = in_files(world)
    pages = range(0, path.stat().st_size, 4096)
    assert len(pages) > 300
    assert sum(before[at : at + 4096] not in after for at in pages) < 60


@sqlite_only
async def test_one_purge_of_a_large_index_serves_many_erasures(new_world, monkeypatch):
    world = await new_world(with_worker=False)
    monkeypatch.setattr(full_text, "_SMALL_PAGES", 0)
    monkeypatch.setattr(cleanup, "_REST_FACTOR", 10**9)
    *first, last = [await world.create(title="Herons") for _ in range(3)]
    for conversation in first:
        assert (await world.erase(conversation))["pending"] == [cleanup.INDEX, cleanup.LOG]
    await cleanup.sweep_waiting(world.store)
    assert [(await receipt_of(world, each))["complete"] for each in first] == [True, True]
    assert (await world.erase_user("ann"))["complete"]  # Or no repeat would ever say so.
    await world.erase(last)
    await cleanup.sweep_waiting(world.store)
    assert not (await receipt_of(world, last))["complete"]


@sqlite_only
async def test_an_erasure_that_finds_no_room_is_logged_and_can_be_repeated(
    world, monkeypatch, caplog
):
    conversation = await world.create(messages=[user("Hi")])

    async def fail(*_):
        raise Unavailable("The disk is full.")

    with monkeypatch.context() as patch:
        patch.setattr(world.store.database, "_commit", fail)
        await world.erase(conversation, status=503)
    assert "An erasure failed, and has to be repeated: The disk is full." in caplog.text
    assert await world.said(conversation)
    assert (await world.erase(conversation))["complete"]
