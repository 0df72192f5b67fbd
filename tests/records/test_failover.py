"""A database that goes back, as a promoted replica does, is believed over every cache."""

import asyncio
from decimal import Decimal

import pytest

from store.records import ids
from store.records.callers import WORKER
from tests.support.api import code_of, eventually
from tests.support.gateway import Chat
from tests.support.messages import SETTINGS, text_of
from tests.support.replica import Replica
from tests.support.streams import events_of, following, held, streamed_text
from tests.support.verified import findings


@pytest.fixture
async def world(new_world):
    return await new_world(seal_seconds=1000, pack_after_seconds=1000)


def last_sent(world):
    return [text_of(each) for each in world.sent[-1].json["messages"] if each["role"] == "user"]


async def assert_sound(world, conversation):
    await world.assert_requests_rebuild(conversation)
    assert await findings(world.store) == []


@pytest.mark.parametrize(
    ("elsewhere", "reads_first"),
    [([], False), (["three"], False), (["three"], True), (["three", "three more"], False)],
)
async def test_a_run_follows_the_history_that_the_database_has(world, elsewhere, reads_first):
    conversation, other = await world.create(), await world.another()
    path = f"/v1/conversations/{conversation}"
    await world.run(conversation, "one")
    replica = await Replica(world).take()
    await world.patch(path, {"settings": SETTINGS | {"system": "Lost."}})
    await world.run(conversation, "two")
    await replica.promote()
    if elsewhere:
        await other.patch(path, {"settings": SETTINGS | {"system": "Kept."}})
    runs = [await other.run(conversation, words) for words in elsewhere]
    if reads_first:
        assert (await world.said(conversation))[::2] == ["one", *elsewhere]
        assert [await world.get(f"/v1/runs/{run['id']}") for run in runs] == runs
    await world.run(conversation, "four")
    assert last_sent(world) == ["one", *elsewhere, "four"]
    assert b"Lost." not in world.sent[-1].body
    assert (b"Kept." in world.sent[-1].body) == bool(elsewhere)
    await assert_sound(world, conversation)


@pytest.mark.parametrize("goes_on_elsewhere", [False, True])
async def test_the_gateway_records_against_the_history_that_is_there(world, goes_on_elsewhere):
    chat, other = Chat(world, name="mine"), Chat(await world.another(), name="mine")
    await chat.say("one")
    replica, other.history = await Replica(world).take(), list(chat.history)
    await chat.say("two")
    await replica.promote()
    if goes_on_elsewhere:
        await other.say("three")
    conversation = await chat.say("four")
    assert (await world.said(conversation))[::2] == ["one", "two", "four"]
    await assert_sound(world, conversation)


async def test_a_conversation_that_was_lost_whole_is_not_found(world):
    replica = await Replica(world).take()
    conversation = await world.create()
    await world.run(conversation, "one")
    await replica.promote()
    await world.get(f"/v1/conversations/{conversation}", status=404)
    await world.run(conversation, "two", status=404)


async def test_histories_that_differ_outside_the_ledger_are_told_apart(world):
    number, other = ids.parse_conversation(await world.create()), (await world.serve()).service

    def adding(amount):
        async def work(change):
            change.row.lapses += amount
            return change.row.lapses

        return work

    replica = await Replica(world).take()
    await world.store.change(WORKER, number, adding(1))
    await replica.promote()
    await other.store.change(WORKER, number, adding(10))
    assert await world.store.change(WORKER, number, adding(100)) == 110


async def test_a_lost_run_in_flight_leaves_the_run_that_took_its_numbers_alone(world):
    conversation, other = await world.create(), await world.another()
    replica = await Replica(world).take()
    with held(world, "Lost words go here.") as release:
        waiting = asyncio.create_task(world.run(conversation, "two", status=404))
        await eventually(lambda: world.sent)
        (lost,) = await world.all(f"/v1/conversations/{conversation}/runs")
        async with following(world, lost) as follower:
            last_id = (await follower.until_text())[-1][0]
        await replica.promote()
        with held(world, "Kept words go here.") as release_kept:
            run = await other.run(conversation, "three", background=True)
            assert run["id"] == lost["id"]
            async with following(other, run) as follower:
                assert "Kept words go here.".startswith(streamed_text(await follower.until_text()))
                release.set()
                assert code_of(await waiting) == "run_lost"
                await eventually(lambda: not world.service.worker._drivers)
                release_kept.set()
                assert streamed_text(await follower.until("run_end")) == "Kept words go here."
    assert (await events_of(world, run, last_id))[0][1] == "reset"
    assert await world.said(conversation) == ["three", "Kept words go here."]
    assert [call["run_id"] for call in await world.calls(conversation)] == [run["id"], None]
    await assert_sound(world, conversation)


@pytest.mark.parametrize("lost", ["call", "conversation"])
async def test_a_lost_call_of_a_run_is_recorded_with_its_cost_but_gives_no_reply(world, lost):
    replica = await Replica(world).take() if lost == "conversation" else None
    conversation = await world.create(user="ann")
    await world.run(conversation, "one")
    replica, before = replica or await Replica(world).take(), await world.said(conversation)
    with held(world, "Paid for.") as release:
        await world.run(conversation, "two", background=True)
        await eventually(lambda: len(world.sent) == 2)
        await replica.promote()
        release.set()
        await eventually(lambda: not world.service.worker._drivers)
    (found,) = await world.all("/v1/conversations", user="ann")
    calls = await world.calls(found["id"])
    call, path = calls[-1], f"/v1/calls/{calls[-1]['id']}"
    assert text_of(await world.get(f"{path}/response")) == "Paid for."
    assert (await world.request("GET", f"{path}/request")).content == world.sent[-1].body
    assert (call["source"], call["status"], call["message_id"]) == ("run", "completed", None)
    total = (await world.get("/v1/usage"))["total"]["cost_usd"]
    assert Decimal(total) == sum(Decimal(each["cost_usd"]) for each in calls)
    assert Decimal(call["cost_usd"]) > 0
    assert await world.said(found["id"]) == (before if lost == "call" else [*before, "two"])
    assert (await world.run(found["id"], "three"))["status"] == "completed"
    assert await findings(world.store) == []


@pytest.mark.parametrize("is_first", [False, True])
async def test_a_lost_gateway_call_in_flight_is_recorded_afresh(world, is_first):
    chat, other = Chat(world, name="mine"), Chat(await world.another(), name="mine")
    if not is_first:
        await chat.say("one")
    replica, other.history = await Replica(world).take(), list(chat.history)
    before = len(world.sent)
    with held(world, "Slow.") as release:
        slow = asyncio.create_task(chat.say("two"))
        await eventually(lambda: len(world.sent) > before)
        await replica.promote()
        await other.say("three")
        release.set()
        conversation = await slow
    assert text_of(await world.get(f"/v1/calls/{chat.call}/response")) == "Slow."
    assert [call["status"] for call in await world.calls(conversation)] == ["completed"] * (
        before + 2
    )
    await assert_sound(world, conversation)
