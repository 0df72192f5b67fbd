"""A system message that only sets the effort is sent where it was put, for good."""

import pytest

from store.simulator import Reply
from tests.support.api import code_of
from tests.support.edits import COMPACTING, edits
from tests.support.messages import SETTINGS, TOOLS, assistant, text, tool_result, tool_use, user
from tests.support.world import sqlite_only

pytestmark = sqlite_only
BETA = "mid-conversation-output-config-2026-07-01"
THOUGHT = [{"type": "thinking", "thinking": "Hm."}, text("Yes.")]
STRICT = {"on_thinking_mismatch": "error"}


def effort(level, content=()):
    return {"role": "system", "content": content or [], "output_config": {"effort": level}}


def outline(world):
    messages = world.sent[-1].json["messages"]
    return " ".join(m.get("output_config", {}).get("effort") or m["role"] for m in messages)


async def answered(world, conversation, *messages):
    run = await world.run(conversation, *messages)
    assert (run["error"], len(run["call_ids"])) == (None, 1)
    return run


async def test_effort_is_accepted_between_turns_and_stays_there(world):
    conversation = await world.create({"tools": TOOLS}, options=STRICT)
    world.sim.script(THOUGHT, [THOUGHT[0], tool_use("t1")], THOUGHT)
    await answered(world, conversation, "One")
    await answered(world, conversation, effort("low"), "Two")
    await answered(world, conversation, [tool_result("t1")], effort("max"))
    await world.append(conversation, effort("high"))
    assert code_of(await world.run(conversation, status=400)) == "nothing_to_answer"
    run = await answered(await world.another(), conversation, "Three")
    assert outline(world) == "user assistant low user assistant user max assistant high user"
    assert BETA in world.sent[-1].betas
    view = await world.get(f"/v1/calls/{run['call_ids'][0]}/view")
    assert {block["state"] for block in view["blocks"]} == {"seen"}
    await world.assert_requests_rebuild(conversation)


async def test_effort_alone_is_nothing_to_answer_and_an_empty_message_is_refused(world):
    conversation = await world.create(messages=[user("One"), assistant("Yes")])
    assert code_of(await world.run(conversation, effort("low"), status=400)) == "nothing_to_answer"
    empty = {"role": "system", "content": []}
    assert code_of(await world.run(conversation, "Two", empty, status=400)) == "empty_content"
    assert world.sent == []


async def test_a_gateway_conversation_goes_on_with_its_effort_in_place(world):
    world.sim.script(THOUGHT)
    messages = [user("One"), assistant("Yes"), effort("low"), user("Two")]
    body = SETTINGS | {"messages": messages}
    response = await world.request("POST", "/v1/messages", body, headers={"anthropic-beta": BETA})
    await answered(world, response.headers["onrecord-conversation-id"], "Three")
    assert world.sent[-1].json["messages"][:4] == messages
    assert world.sent[-1].response["input_transformations"] == []


async def test_an_unanswered_instruction_moves_and_the_effort_beside_it_does_not(world):
    instruction = {"role": "system", "content": "Be brief."}
    conversation = await world.create(messages=[user("One"), instruction, effort("low")])
    await answered(world, conversation, "Two")
    assert outline(world) == "user low user system"


@pytest.mark.parametrize(
    ("first", "expected"),
    [
        (effort("low"), "assistant low high user"),
        (effort("low", "Be brief."), "assistant user low high"),
    ],
)
async def test_effort_outlasts_a_summary_in_its_order(world, first, expected):
    history = [user("One"), first, assistant("Yes"), effort("high"), user("Two"), assistant("No")]
    conversation = await world.create(messages=history)
    for _ in range(2):
        await world.post(f"/v1/conversations/{conversation}/compact")
        await answered(world, conversation, "More")
        assert outline(world) == expected
    await world.assert_requests_rebuild(conversation)


async def test_effort_outlasts_a_threshold_summary(world):
    history = [user("One"), assistant("Yes"), effort("low")]
    conversation = await world.create(edits(COMPACTING), messages=history)
    world.sim.script(Reply([{"type": "compaction", "content": "So far."}, *THOUGHT]))
    await answered(world, conversation, "Two")
    await answered(world, conversation, "Three")
    assert outline(world) == "user low assistant user"
