"""Prompts, tools and attachments are stored once in a tenant, and go with their last reference."""

import asyncio
import base64
import gc
import json
import random

import asyncpg
import pytest

from store.access import tokens
from store.context import wire
from store.context.requests.recipe import Recipe
from store.db.statements import changed, delete, insert, new, update
from store.db.tables.conversations import Call, SettingsVersion
from store.db.tables.shared import SharedReference, SharedRelease, SharedValue
from store.records import clock, ids, shared, sharing
from store.search import packing
from tests.support import traces
from tests.support.api import eventually
from tests.support.messages import SETTINGS, text, user
from tests.support.verified import findings
from tests.support.world import sqlite_only


def words(seed, size):
    return f'"é\\\n{random.Random(seed).randbytes(size // 2).hex()}'


PROMPT = words("prompt", 8000)
TOOL = {"name": "look", "description": words("tool", 3000), "input_schema": {"type": "object"}}
LONG = {"system": PROMPT, "tools": [TOOL]}
IMAGE = base64.b64encode(random.Random(1).randbytes(40_000)).decode()
SOURCE = {"type": "base64", "media_type": "image/png", "data": IMAGE}
ATTACHED = [{"type": "image", "source": SOURCE}, text("What is this?")]
WAITING = "SELECT count(*) FROM pg_locks WHERE pg_backend_pid() = ANY(pg_blocking_pids(pid))"


async def stored(world, model=SharedValue):
    return await world.store.database.find(model)


async def through_gateway(world, history, settings):
    history.append(user(f"Question {len(history)}"))
    body = json.dumps(SETTINGS | settings | {"messages": history}, ensure_ascii=False).encode()
    reply = await world.post("/v1/messages", body)
    history.append({"role": "assistant", "content": reply["content"][-1:]})


async def test_each_is_stored_once_and_goes_with_its_last_reference(world):
    first, second = [await world.create(LONG) for _ in range(2)]
    for conversation in (first, second):
        assert (await world.run(conversation, ATTACHED))["status"] == "completed"
    fork = (await world.post(f"/v1/conversations/{first}/fork", {}))["id"]
    await world.mint("ann", LONG)
    await packing.pack_all(world.store)
    values = await stored(world)
    assert len(values) == 3
    assert (await traces.in_tables(world)).count(PROMPT[-100:].encode()) == 1

    await world.erase(first)
    await world.erase(second)
    assert await stored(world) == values
    other = await world.another()
    assert (await other.run(fork, "And now?"))["status"] == "completed"
    assert (await other.messages(fork))[0]["content"] == ATTACHED
    await world.assert_requests_rebuild(fork)
    assert await findings(world.store) == []

    await world.erase(fork)
    assert len(await stored(world)) == 2  # The token still has the prompt and the tools.
    await world.erase_user("ann")
    for model in (SharedValue, SharedReference, SharedRelease):
        assert await stored(world, model) == []
    assert await world.store.database.encryption.keys([each.key_id for each in values]) == {}
    assert PROMPT[-100:].encode() not in await traces.everywhere(world)
    gc.collect()
    start = wire.encode(PROMPT)[1:-1]
    assert world.store.cache.prompts.like(world.tenant, start) == [None, None]
    assert await findings(world.store) == []


@sqlite_only
async def test_tokens_share_with_their_conversations_and_tenants_share_nothing(world, monkeypatch):
    for _ in range(2):
        browser = await world.mint("ann", LONG)
    conversation = (await browser.post("/v1/conversations", {}))["id"]
    assert (await browser.run(conversation, "Hello"))["status"] == "completed"
    assert json.loads(world.sent[-1].body)["tools"] == [TOOL]
    assert len(await stored(world)) == 2
    await (await world.caller("admin", "other")).mint("ann", LONG)
    assert len(await stored(world)) == 4

    later = clock.after(10**6, clock.now())
    monkeypatch.setattr(clock, "now", lambda: later)
    await tokens.expire(world.store)
    assert [len(await stored(world, model)) for model in (SharedValue, SharedReference)] == [2, 2]


@sqlite_only
@pytest.mark.parametrize("place", ["block", 0, 4000, 8004])
async def test_a_changing_timestamp_stores_no_more_copies(world, place):
    history = []
    for number in range(6):
        now = f"It is {1_800_000_000 + 977 * number}."
        system = (
            [text(now), text(PROMPT)] if place == "block" else PROMPT[:place] + now + PROMPT[place:]
        )
        await through_gateway(world, history, LONG | {"system": system})
        if number == 1:
            values = await stored(world)
    assert await stored(world) == values
    assert max(len(row.data) for row in await stored(world, SettingsVersion)) < 500
    assert max(len(row.request) for row in await stored(world, Call)) < 500
    (conversation,) = await world.all("/v1/conversations")
    await world.assert_requests_rebuild(conversation["id"])
    assert await findings(world.store) == []


@sqlite_only
async def test_a_similar_prompt_keeps_nothing_of_an_erased_one(world):
    ann, bob = [
        await world.create({"system": f"{PROMPT[:4000]}{name}{PROMPT[4000:]}"})
        for name in ("Ann Quillfeather", "Bob")
    ]
    await world.erase(ann)
    assert b"Quillfeather" not in await traces.everywhere(world)
    assert (await world.run(bob, "Hello"))["status"] == "completed"
    assert await findings(world.store) == []


def before_commit(monkeypatch, database, table, action):
    """Run `action` just before the next commit that writes to a table."""
    commit = database.commit

    async def interrupted(writes, guard=None):
        batch = filter(None, [guard, *writes])
        if any(f" {table} " in each.query.compiled(database.dialect).sql for each in batch):
            monkeypatch.setattr(database, "commit", commit)
            await action()
        await commit(writes, guard)

    monkeypatch.setattr(database, "commit", interrupted)


async def test_a_race_with_an_erasure_or_another_writer_loses_nothing(new_world, monkeypatch):
    world = await new_world(with_worker=False)
    other, database, made = await world.another(with_worker=False), world.store.database, []

    async def create():
        made.append(await other.create(LONG))

    # Two first writers.
    before_commit(monkeypatch, database, "shared_values", create)
    ours = await world.create(LONG)
    assert (len(made), len(await stored(world))) == (1, 2)
    await other.erase(made.pop())
    # The last reference goes after a writer has found the value to be there.
    before_commit(monkeypatch, database, "shared_references", lambda: other.erase(ours))
    old = await stored(world)
    ours = await world.create(LONG)
    assert len({each.key_id for each in [*old, *await stored(world)]}) == 4
    assert await findings(world.store) == []
    # A reference comes after an erasure has found the value unused.
    before_commit(monkeypatch, database, "shared_values", create)
    await world.erase(ours)
    assert (await world.get(f"/v1/conversations/{made[0]}"))["settings"] == SETTINGS | LONG
    assert await findings(world.store) == []


@pytest.mark.parametrize("backend", ["postgres"])
async def test_a_reference_that_is_not_yet_committed_keeps_its_value(world):
    conversation = await world.create({"system": PROMPT})
    (value,) = await stored(world)
    connection = await asyncpg.connect(world.environment["database_url"])
    try:
        async with connection.transaction():
            await connection.execute("INSERT INTO shared_references VALUES (7, $1)", value.digest)
            erasing = asyncio.create_task(world.erase(conversation))
            await eventually(lambda: connection.fetchval(WAITING))
    finally:
        await connection.close()
    await erasing
    assert await stored(world) == [value]


@sqlite_only
async def test_verify_names_a_lost_or_altered_value_or_reference(world):
    conversation, erased = await world.create(LONG), await world.create(LONG)
    await world.run(conversation, ATTACHED)
    await world.erase(erased)
    database, values = world.store.database, await stored(world)

    async def assert_named(name, damage, repair):
        await database.commit([damage])
        assert name in repr(await findings(world.store))
        await database.commit([repair])

    for value, other in zip(values, values[1:] + values[:1], strict=True):
        forged = changed(value, data=other.data)
        await assert_named(conversation, update(value, forged), update(forged, value))
        row = {"owner": ids.parse_conversation(conversation), "digest": value.digest}
        lose = delete(SharedReference, **row)
        await assert_named(conversation, lose, insert(new(SharedReference, **row)))
    row["owner"] = ids.parse_conversation(erased)
    await assert_named(erased, insert(new(SharedReference, **row)), delete(SharedReference, **row))
    assert await findings(world.store) == []


@sqlite_only
async def test_a_warm_turn_neither_reads_nor_scans_its_prompt(world, monkeypatch):
    conversation = await world.create(LONG)
    await world.run(conversation, "One")
    monkeypatch.setattr(sharing, "_prompts", None)
    monkeypatch.setattr(shared.SharedReader, "_read", None)
    monkeypatch.setattr(sharing.SharedWriter, "_text", None)
    assert (await world.run(conversation, "Two"))["status"] == "completed"


@sqlite_only
async def test_any_request_comes_back_byte_for_byte(world):
    chance, store = random.Random(0), world.store
    oddities = ["", "\\u0000" + "0" * 32, '"text": "', "\\", "\x7f", "\U0001f600" * 400, "\x01"]
    for _ in range(100):
        cut = chance.randrange(len(PROMPT))
        prompt = PROMPT[:cut] + chance.choice(oddities) + PROMPT[cut:]
        system = chance.choice([prompt, [text(prompt)], [text(prompt[:500])] * 5])
        style = {"indent": chance.choice([None, "\t"]), "ensure_ascii": chance.random() < 0.5}
        body = json.dumps({"system": system, "messages": ["here"], "tools": [TOOL]}, **style)
        before, _, after = body.partition('"here"')
        recipe = Recipe(before, after + chance.choice(["", "", "\r\n", "\x00", "}"]), (), ())
        writer = sharing.SharedWriter(store.database, store.cache.prompts, world.tenant, 7)
        document = sharing.stored_recipe(writer.frame(recipe), recipe)
        reader = shared.SharedReader(store.database, 7, writer.prompts)
        assert await reader.expand(document) == wire.encode(recipe)
        for each in writer.prompts.values():
            store.cache.prompts.add(world.tenant, each)
