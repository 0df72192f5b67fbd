"""Values that no longer decrypt, and reads that an erasure overtakes."""

import pytest
import sqlalchemy as sa

from store.errors import Corrupt
from store.memory import memory
from store.records import ids, packs
from store.records.callers import WORKER
from store.retention import expiry
from tests.evidence.meddling import execute
from tests.retention.actions import hold
from tests.support.messages import user
from tests.support.travel import travel
from tests.support.verified import findings


@pytest.fixture
async def quiet(new_world):
    return await new_world(with_worker=False)


async def damage(world, table, *columns, where="true"):
    for column in columns:
        await execute(
            world,
            sa.text(f'UPDATE {table} SET "{column}" = substr("{column}", 1, 30) WHERE {where}'),
        )
    world.store.cache._entries.clear()


async def test_a_damaged_user_neither_escapes_a_hold_nor_passes_to_a_fork(quiet):
    chat = await quiet.create(title="Tea", user="ann", metadata={"a": "b"}, messages=[user("Hi")])
    await hold(quiet, user="ann")
    await damage(quiet, "conversations", "user", "title", "labels")

    (shown,) = (await quiet.get("/v1/conversations"))["data"]
    assert (shown["user"], shown["title"], shown["metadata"]) == ("�", "�", {"�": "�"})
    for action, body in (("fork", {}), ("erase", {"reason": "Asked"})):
        answer = await quiet.request("POST", f"/v1/conversations/{chat}/{action}", body)
        assert (answer.status_code, "cannot be decrypted" in answer.text) == (500, True)
    assert await findings(quiet.store)


async def test_the_same_character_from_a_user_is_ordinary_text(quiet):
    chat = await quiet.create(title="�", user="�", messages=[user("Hi")])
    quiet.store.cache._entries.clear()
    assert (await quiet.erase(chat))["complete"]


async def test_expiry_goes_past_a_damaged_conversation(quiet, monkeypatch):
    damaged, sound = [await quiet.create(user=name, messages=[user("Hi")]) for name in "ab"]
    await damage(quiet, "conversations", "user", where=f"id = {ids.parse_conversation(damaged)}")
    await quiet.set_policy(retention={"expire_after_days": 1})
    travel(monkeypatch, 2)

    assert await expiry.expire(quiet.store) == 1
    assert (await quiet.request("GET", f"/v1/conversations/{sound}/messages")).status_code == 410


async def test_a_damaged_memory_file_is_not_edited(quiet):
    chat = ids.parse_conversation(await quiet.create(user="ann", options={"memory": "user"}))

    async def write(change):
        folder = await memory.Folder.open(change)
        folder.splice("create", "/memories/diet", 0, 0, "Allergic to nuts.")
        folder.save()

    await quiet.store.change(WORKER, chat, write)
    await damage(quiet, "memory_texts", "text")
    with pytest.raises(Corrupt):
        await quiet.store.change(WORKER, chat, write)


async def test_a_list_that_erasures_overtake_shows_no_damage(quiet, monkeypatch):
    chats = [await quiet.create(title="Tea", user="ann") for _ in range(5)]
    fetch = quiet.store.database._fetch

    async def overtaken(statement, arguments):
        rows = await fetch(statement, arguments)
        if "updated_at DESC" in statement.sql and statement.hidden_results and len(chats) > 2:
            await quiet.erase(chats.pop())
        return rows

    monkeypatch.setattr(quiet.store.database, "_fetch", overtaken)
    listed = (await quiet.get("/v1/conversations"))["data"]
    assert [each["title"] for each in listed] == ["Tea", "Tea"]


async def test_a_search_that_an_erasure_overtakes_leaves_that_conversation_out(quiet, monkeypatch):
    doomed = [await quiet.create(messages=[user("heron " + "x " * 20_000)])]
    kept = await quiet.create(messages=[user("heron")])
    read = packs.read_stored

    async def overtaken(database, conversation, numbers):
        found = await read(database, conversation, numbers)
        if doomed and conversation == ids.parse_conversation(doomed[0]):
            await quiet.erase(doomed.pop())
        return found

    monkeypatch.setattr(packs, "read_stored", overtaken)
    hits = (await quiet.get("/v1/search?q=heron"))["data"]
    assert (doomed, [hit["conversation_id"] for hit in hits]) == ([], [kept])
