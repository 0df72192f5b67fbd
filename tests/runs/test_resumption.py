"""With `resumption` on, a reply that pauses goes on with its token."""

import threading

import pytest

from store.simulator import Fault, Reply
from tests.support.api import code_of, eventually
from tests.support.messages import SETTINGS, text
from tests.support.verified import findings
from tests.support.world import sqlite_only

RESUMING = {"resumption": {"type": "enabled"}}
SUMMARY = {"type": "compaction", "content": "So far."}


def tokens(world):
    return [each.json["resumption"].get("token") for each in world.sent]


async def test_each_pause_goes_on_with_its_own_token_which_is_then_forgotten(world):
    conversation = await world.create(RESUMING)
    world.sim.script(
        Reply([], "server_timeout"),
        Reply([SUMMARY, text("One")], "server_timeout"),
        Reply("Two", "max_tokens"),
        Reply("Three", "pause_turn"),
        "Four",
    )
    run = await world.run(conversation, "Write")
    assert (run["status"], run["stop_reason"]) == ("completed", "end_turn"), run["error"]
    assert await world.said(conversation) == ["Write", "", "One", "Two", "Three", "Four"]
    assert "turn_resumed" in await world.adjustments(run)
    assert (await world.run(conversation, "Thanks"))["status"] == "completed"
    given = [each.response["stop_details"]["resumption"]["token"] for each in world.sent[:4]]
    assert tokens(world) == [None, *given, None]
    settings = (await world.get(f"/v1/conversations/{conversation}"))["settings"]
    assert settings == SETTINGS | RESUMING
    for call, is_resumed in zip(run["call_ids"], [False, True], strict=False):
        view = await world.get(f"/v1/calls/{call}/view")
        assert any(each["code"] == "resumption" for each in view["caveats"]) == is_resumed
    await world.assert_requests_rebuild(conversation)
    assert await findings(world.store) == []


@sqlite_only
async def test_a_turn_is_finished_with_the_settings_that_it_began_with(world):
    conversation, hold = await world.create(RESUMING), threading.Event()
    world.sim.script(Reply("One", "server_timeout", hold=hold), "Two")
    run = await world.run(conversation, "Write", background=True)
    await eventually(lambda: world.sent)
    changed = {"settings": SETTINGS | {"system": "New."}}
    await world.patch(f"/v1/conversations/{conversation}", changed)
    hold.set()
    assert (await world.ended(run))["error"] is None
    assert await world.said(conversation) == ["Write", "One", "Two"]


@sqlite_only
@pytest.mark.parametrize("stop_reason", ["server_timeout", "pause_turn", "max_tokens"])
async def test_a_new_run_in_another_process_takes_up_a_paused_turn(world, stop_reason):
    conversation = await world.create(RESUMING)
    world.sim.script(Reply("One", stop_reason), Fault("402"), "Two")
    assert (await world.run(conversation, "Write"))["status"] == "failed"
    other = await world.another()
    context = await other.get(f"/v1/conversations/{conversation}/context")
    assert (await other.run(conversation))["status"] == "completed"
    assert context["request"] | {"stream": True} == world.sent[-1].json
    assert await world.said(conversation) == ["Write", "One", "Two"]


@sqlite_only
async def test_a_timeout_without_a_token_fails_the_run_and_keeps_the_text(world):
    conversation = await world.create(RESUMING)
    details = {"type": "server_timeout", "resumption": {"type": "unavailable"}}
    world.sim.script(Reply("One", "server_timeout", extra={"stop_details": details}), "Two")
    assert (await world.run(conversation, "Write"))["error"]["type"] == "server_timeout"
    assert code_of(await world.run(conversation, status=400)) == "nothing_to_answer"
    assert (await world.run(conversation, "Go on"))["status"] == "completed"
    assert await world.said(conversation) == ["Write", "One", "Go on", "Two"]


@sqlite_only
async def test_a_fork_of_a_paused_turn_is_told_how_to_go_on_before_anything_is_sent(world):
    conversation = await world.create(RESUMING)
    world.sim.script(Reply("One", "pause_turn"), Fault("402"))
    await world.run(conversation, "Write")
    fork = (await world.post(f"/v1/conversations/{conversation}/fork", {}))["id"]
    refusal = await world.run(fork, status=400)
    assert (code_of(refusal), len(world.sent)) == ("nothing_to_answer", 2)
    assert "resumption token" in refusal["error"]["message"]
    assert (await world.run(fork, "Go on"))["status"] == "completed"
    assert (await world.run(conversation))["status"] == "completed"
