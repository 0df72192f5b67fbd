"""Every way of stopping is stored as received, and resent only as the API allows."""

import threading

from store.runs.steps import MAX_STEPS
from store.simulator import Fault, Reply
from tests.support.api import eventually
from tests.support.messages import TOOLS, text, text_of, tool_result, tool_use, user
from tests.support.world import sqlite_only

THINKING = {"type": "thinking", "thinking": "Hm.\n\n"}
SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}


pytestmark = sqlite_only


def types(message):
    return [block["type"] for block in message["content"]]


async def test_odd_replies_never_spoil_the_next_request(world):
    refused = Reply([THINKING, text("No")], "refusal", category="cyber", fallback="Yes.")
    for reply, adjustment, resent in [
        (Reply([], "end_turn"), "empty_reply", None),
        (Reply([text("")], "stop_sequence"), "empty_block", None),
        (Reply([text("Looking."), tool_use("t1")], "max_tokens"), "unfinished_block", ["text"]),
        (Reply([text("I can"), tool_use("t1")], "refusal"), "void_reply", None),
        (Reply([text("{")], "schema_enforcement_failed"), "void_reply", None),
        (Reply([text("Searching."), SEARCH], "end_turn"), "abandoned_server_call", ["text"]),
        (refused, "declined_before_fallback", ["text", "fallback", "text"]),
        (
            Reply([THINKING, text("A"), THINKING], "max_tokens"),
            None,
            ["thinking", "text", "thinking"],
        ),
        (Reply([text("Long")], "model_context_window_exceeded"), None, ["text"]),
        (Reply([text("New")], "a_future_reason"), None, ["text"]),
    ]:
        fallbacks = {"fallbacks": "default"} if reply is refused else {}
        conversation = await world.create(
            {"tools": TOOLS, "model": "claude-fable-5-2", **fallbacks}
        )
        world.sim.script(reply)
        run = await world.run(conversation, "Hi")
        assert run["status"] == "completed", (adjustment, run["error"])
        assert run["messages"][0]["content"] == world.sent[-1].response["content"]
        assert run["stop_reason"] == world.sent[-1].response["stop_reason"]

        later = await world.run(conversation, "Go on")
        assert (later["status"], len(later["call_ids"])) == ("completed", 1), later["error"]
        replies = [types(m) for m in world.sent[-1].json["messages"] if m["role"] == "assistant"]
        assert replies == ([resent] if resent else [])
        assert adjustment is None or adjustment in await world.adjustments(later)
        omitted = (await world.get(f"/v1/calls/{later['call_ids'][0]}/view"))["omitted"]
        assert [each["reason"] for each in omitted] == ([] if resent else [adjustment])
        await world.assert_requests_rebuild(conversation)


async def test_a_paused_turn_continues_before_queued_input(world):
    conversation, hold = await world.create(), threading.Event()
    paused = Reply([text("Searching."), SEARCH], "pause_turn", hold=hold)
    world.sim.script(paused, [FOUND, text("Found.")], "Second.")
    first = await world.run(conversation, "One", background=True)
    second = await world.run(conversation, "Two", background=True)
    hold.set()
    await world.ended(second)
    assert len((await world.ended(first))["call_ids"]) == 2
    said = await world.said(conversation)
    assert said == ["One", "Searching.", "Found.", "Two", "Second."]


async def test_endless_pauses_are_bounded_and_can_be_continued(world):
    conversation = await world.create()
    world.sim.script(*[Reply(f"Step {n}", "pause_turn") for n in range(MAX_STEPS + 1)])
    run = await world.run(conversation, "Go")
    assert (run["error"]["type"], len(run["messages"])) == ("step_limit", MAX_STEPS + 1)
    assert (await world.run(conversation))["status"] == "completed"


async def test_results_arrive_one_at_a_time_from_different_processes(world):
    conversation, other = await world.create({"tools": TOOLS}), await world.another()
    world.sim.script([tool_use("a"), tool_use("b"), tool_use("c")])
    await world.run(conversation, "Look")
    run = await other.run(conversation, [tool_result("b")])
    assert (run["pending_tool_use_ids"], run["call_ids"]) == (["a", "c"], [])
    await world.append(conversation, user([tool_result("a")]))
    await other.run(conversation, [tool_result("a")], status=400)
    assert (await other.run(conversation, [tool_result("c")]))["status"] == "completed"


async def test_only_the_abandoned_call_is_closed_and_only_on_request(world):
    conversation = await world.create({"tools": TOOLS})
    world.sim.script([tool_use("a"), tool_use("b")])
    await world.run(conversation, "Look")
    await world.run(conversation, [tool_result("a")])
    assert (
        "tool calls b " in (await world.run(conversation, "Hello?", status=409))["error"]["message"]
    )
    context = await world.get(f"/v1/conversations/{conversation}/context")
    assert [call["id"] for call in context["pending_tool_uses"]] == ["b"]

    assert (await world.run(conversation, "Hello?", close_tool_calls=True))["status"] == "completed"
    (closure,) = (m for m in await world.messages(conversation) if m["origin"] == "closure")
    (result,) = closure["content"]
    assert (result["tool_use_id"], result["is_error"]) == ("b", True)
    assert "unknown" in result["content"]


async def test_queued_input_waits_for_tool_results(world):
    conversation, hold = await world.create({"tools": TOOLS}), threading.Event()
    world.sim.script(Reply([text("Looking."), tool_use("a")], hold=hold), "Found.", "Second.")
    first = await world.run(conversation, "One", background=True)
    await eventually(lambda: world.sent)
    second = await world.run(conversation, "Two", background=True)
    hold.set()
    await world.ended(first)
    waiting = await world.get(f"/v1/runs/{second['id']}")
    assert (waiting["status"], waiting["waiting_input"]) == ("queued", [user("Two")])
    await world.run(conversation, [tool_result("a")])
    assert text_of((await world.ended(second))["messages"][0]) == "Second."


async def test_a_system_message_that_got_no_reply_moves_behind_the_next_input(world):
    conversation = await world.create()
    world.sim.script(Fault("401"))
    await world.run(conversation, "Hi", {"role": "system", "content": "Be brief."})
    run = await world.run(conversation, "Still there?")
    assert run["status"] == "completed"
    assert [each["role"] for each in world.sent[-1].json["messages"]] == ["user", "user", "system"]
    assert "system_message_moved" in await world.adjustments(run)
