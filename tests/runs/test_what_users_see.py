"""What any front end needs of the service: nothing lost, and a reason for whatever went wrong."""

import threading

import msgspec
import pytest

from store.api.event_shapes import DisplayEvent
from store.simulator import Fault, Reply
from tests.support.api import code_of, eventually, parse_events
from tests.support.world import sqlite_only

SIX = ["Q1", "A1", "Q2", "A2", "Q3", "A3"]
TOO_LONG = Fault("400", message="prompt is too long: 300000 tokens > 200000 maximum")


@pytest.fixture
async def six(world):
    """A user, their chat of six messages, and the id of its first."""
    ann = await world.mint()
    chat = (await ann.post("/v1/conversations", {}))["id"]
    world.sim.script(*SIX[1::2])
    runs = [await ann.run(chat, question) for question in SIX[::2]]
    return ann, chat, runs[0]["input_message_ids"][0]


async def test_a_run_that_adds_nothing_leaves_the_earlier_branch_in_place(world, six):
    ann, chat, first = six
    world.sim.script(Fault("400"), Fault("stall", after=1))
    failed = await ann.run(chat, parent_id=first)
    assert failed["status"] == "failed"
    assert await ann.said(chat) == SIX
    assert (await ann.get(f"/v1/conversations/{chat}"))["last_run"] == failed["id"]

    stalled = await ann.run(chat, parent_id=first, background=True)
    await eventually(lambda: len(world.sent) == 5)
    assert (await ann.post(f"/v1/runs/{stalled['id']}/cancel"))["status"] == "cancelled"
    assert await ann.said(chat) == SIX


@sqlite_only
async def test_an_edit_that_is_too_long_says_so_and_leaves_the_earlier_branch(world, six):
    ann, chat, _ = six
    world.sim.script(TOO_LONG)
    run = await ann.run(chat, "long " * 500, parent_id="root")
    assert run["error"] == {
        "type": "request_too_large",
        "message": "The message is too long. Shorten it, and send it again.",
    }
    assert await ann.said(chat) == SIX
    assert await ann.said(chat, head=run["input_message_ids"][0]) == ["long " * 500]

    world.sim.script(TOO_LONG)
    assert "conversation is too large" in (await ann.run(chat, "Q4"))["error"]["message"]


@sqlite_only
async def test_a_refusal_without_words_is_listed(world, six):
    ann, chat, _ = six
    world.sim.script(Reply([], "refusal"))
    await ann.run(chat, "Q4")
    last = (await ann.messages(chat))[-1]
    assert (last["role"], last["content"], last["stop_reason"]) == ("assistant", [], "refusal")


@sqlite_only
async def test_a_wait_before_a_retry_is_an_event_and_every_event_is_as_described(world, six):
    ann, chat, _ = six
    world.sim.script(Fault("429", retry_after=2), "A4")
    run = await ann.run(chat, "Q4", background=True)
    response = await ann.request("GET", f"/v1/runs/{run['id']}/events")
    events = [data for _, _, data in parse_events(response.text)]
    assert [each["type"] for each in events[:3]] == ["run_start", "retrying", "reply_start"]
    assert 0 < events[1]["seconds"] <= 3
    assert len(msgspec.convert(events, list[DisplayEvent])) > 5


@sqlite_only
async def test_refusals_speak_to_the_user_and_not_to_a_programmer(world, six):
    ann, chat, first = six
    hold = threading.Event()
    world.sim.script(Reply("A4", hold=hold))
    refusals = [await ann.run(chat, status=400)]
    refusals.append(await ann.run(chat, "Q", expected_head=first, status=409))
    await ann.run(chat, "Q4", background=True)
    refusals.append(await ann.run(chat, parent_id=first, status=409))
    hold.set()
    await ann.delete(f"/v1/conversations/{chat}")
    refusals.append(await ann.run(chat, "Q", status=409))
    assert await ann.get("/v1/tokens/current") == {"user": "ann"}
    await world.delete("/v1/tokens?user=ann")
    refusals.append(await ann.get("/v1/tokens/current", status=401))
    codes = ["nothing_to_answer", "stale_head", "busy", "hidden", "token_expired"]
    assert list(map(code_of, refusals)) == codes
    for each in refusals:
        assert not any(sign in each["error"]["message"] for sign in ("`", "{", "_", "server"))
