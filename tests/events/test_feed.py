"""The feed: complete, in one order, the same on each reading, and without content."""

import asyncio
import json

from store.events import feed
from store.ledger import checkpoints
from store.ledger.checkpoints import VerifierKey
from store.records import clock, ids
from store.records.callers import WORKER
from tests.support.api import code_of
from tests.support.messages import tool_use
from tests.support.replica import Replica
from tests.support.world import sqlite_only

TOOLS = {"tools": [{"name": "look", "input_schema": {"type": "object"}}]}


async def everything(api, **query):
    page = await api.get("/v1/events", **query)
    found = page["data"]
    while page["has_more"]:
        page = await api.get("/v1/events", **query | {"after": page["next_after"]})
        found += page["data"]
    return found


def types(events):
    return [each["type"] for each in events if each["type"] != "checkpoint.signed"]


async def test_it_tells_the_whole_story_without_content_and_erasure_changes_none_of_it(world):
    start = (await world.get("/v1/events", after="latest"))["next_after"]
    chat = await world.create(user="SECRET", title="SECRET")
    run = await world.run(chat, "SECRET")
    (call,) = await world.calls(chat)
    hold = await world.post("/v1/holds", {"name": "SECRET", "user": "someone SECRET"})
    await world.post(f"/v1/holds/{hold['id']}/release", {"reason": "SECRET"})
    before = await everything(world, after=start)
    receipt = await world.erase(chat, "SECRET")

    events = await everything(world, after=start)
    assert events[: len(before)] == before
    assert await everything(world, after=start, limit=1) == events
    assert "SECRET" not in json.dumps(events)
    assert types(events) == [
        *("call.started", "call.ended", "run.completed", "access.read"),
        *("hold.placed", "hold.released", "conversation.erased"),
    ]
    data = {each["type"]: each["data"] for each in events}
    assert data["run.completed"] == {"conversation_id": chat, "run_id": run["id"]}
    ended = data["call.ended"]
    assert ended.pop("call_id") == call["id"]
    assert ended == {name: call[name] for name in ended}
    assert data["hold.placed"]["hold_id"] == data["hold.released"]["hold_id"] == hold["id"]
    assert data["conversation.erased"]["receipt_id"] == receipt["id"]
    latest = await world.get("/v1/checkpoint")
    signed = checkpoints.verify(
        data["checkpoint.signed"]["note"], [VerifierKey.parse(latest["key"])]
    )
    assert signed.size == latest["size"] == data["checkpoint.signed"]["size"]


@sqlite_only
async def test_a_run_that_ends_without_a_call_is_in_it_and_the_ledger_verifies(new_world):
    world = await new_world(with_worker=False)
    run = await world.run(await world.create(), "Hi", background=True)
    await world.post(f"/v1/runs/{run['id']}/cancel")
    (event,) = await everything(world, types="run.*,call.*")
    assert (event["type"], event["data"]["run_id"]) == ("run.cancelled", run["id"])
    assert (await world.post("/v1/verify"))["ok"]


async def test_readers_in_two_processes_skip_nothing_while_others_write(world, monkeypatch):
    monkeypatch.setattr(feed, "_MAX_LEAVES", 5)
    other = await world.another()

    async def talk(api):
        chat = await api.create()
        return [(await api.run(chat, "Hi"))["id"] for _ in range(3)]

    async def follow(api):
        found, query = [], {}
        while True:
            was_done = writing.done()
            page = await api.get("/v1/events", limit=3, **query)
            found, query = found + page["data"], {"after": page["next_after"]}
            if was_done and not page["has_more"]:
                return found

    writing = asyncio.gather(*map(talk, [world, other] * 3))
    first, second = await asyncio.gather(follow(world), follow(other))
    assert first == second == await everything(world)
    ended = [each["data"]["run_id"] for each in first if each["type"] == "run.completed"]
    for runs in await writing:
        assert [run for run in ended if run in runs] == runs


@sqlite_only
async def test_each_caller_reads_only_what_is_theirs(world):
    world.sim.script([tool_use("t1", "look")])
    chat = await world.create(TOOLS)
    await world.run(chat, "Hi")
    await world.messages(chat)
    app, stranger = await world.caller("app"), await world.caller("admin", "other")
    assert types(await everything(app)) == ["call.started", "call.ended", "run.requires_action"]
    await app.get("/v1/events", types="hold.*", status=403)
    assert chat not in json.dumps(await everything(stranger))
    cursor = (await everything(world))[0]["id"]
    assert code_of(await stranger.get("/v1/events", after=cursor, status=400)) == "unknown_cursor"
    await world.get("/v1/events", after="17", status=400)
    await world.get("/v1/events", types="run.done", status=400)


@sqlite_only
async def test_a_change_can_announce_an_event_and_nothing_else(world):
    chat = await world.create()

    async def work(change):
        change.announce("run.failed", 7, tries=2)

    await world.store.change(WORKER, ids.parse_conversation(chat), work)
    (event,) = await everything(world, types="run.failed")
    assert event["data"] == {"conversation_id": chat, "run_id": f"run{chat[4:]}_7", "tries": 2}


async def test_a_cursor_is_refused_if_a_failover_changed_what_came_before_it(
    new_world, monkeypatch
):
    world = await new_world(seal_seconds=1000)
    lost, kept, late = [await world.create() for _ in range(3)]
    start = (await world.get("/v1/events", after="latest"))["next_after"]
    earlier = clock.now()

    async def announce(chat):
        async def work(change):
            change.announce("run.failed", 1)

        with monkeypatch.context() as patch:
            if chat != kept:  # Committed after `kept`, but sealed before it.
                patch.setattr(clock, "now", lambda: earlier)
            await world.store.change(WORKER, ids.parse_conversation(chat), work)

    async def read():
        events = await everything(world, after=start, types="run.*")
        return [each["data"]["conversation_id"] for each in events], events[-1]["id"]

    await announce(kept)
    replica = await Replica(world).take()
    await announce(lost)
    order, cursor = await read()
    assert order == [lost, kept]
    await replica.promote()
    await announce(late)
    assert (await read())[0] == [late, kept]
    assert code_of(await world.get("/v1/events", after=cursor, status=400)) == "unknown_cursor"
