"""Measuring, preview and the too-long repair, for requests that `count_tokens` refuses."""

import pytest

from store.simulator import CLEARING_RULES, Replay, Simulator
from store.simulator.steps import COUNT_PATH
from tests.audit import trials
from tests.context.view_conversations import BY_URL, MCP_SERVER, SERVER_TOOLS
from tests.support.edits import edits
from tests.support.messages import TOOLS, assistant, text, tool_result, tool_use, user
from tests.support.verified import findings
from tests.support.world import sqlite_only

THINKING = {"type": "thinking", "thinking": "Hm."}
UNCOUNTABLE = {
    "tools": TOOLS + SERVER_TOOLS,
    "mcp_servers": [MCP_SERVER | {"authorization_token": "dummy-token"}],
}


def counts(world):
    return [each for each in world.sim.requests if each.path == COUNT_PATH]


@pytest.mark.parametrize("rule", CLEARING_RULES)
@pytest.mark.parametrize(("uncountable", "share"), [(["tools"], 0.6), (["tools", "urls"], 0.2)])
def test_a_stand_in_never_makes_a_measurement_wrong(rule, uncountable, share):
    tally = trials.trial(rule, range(15), uncountable)
    assert tally["wrong"] == 0
    assert tally["confirmed"] >= share * tally["attempted"] > 5


def test_a_stand_in_that_was_sized_to_match_the_report_is_no_evidence():
    assert trials.trial("stepped", [165], ["tools", "urls"])["wrong"] == 0


@sqlite_only
async def test_a_call_with_server_tools_is_measured_even_just_over_its_trigger(world):
    async def last_call(trigger):
        clearing = {
            "type": "clear_tool_uses_20250919",
            "trigger": {"type": "input_tokens", "value": trigger},
            "keep": {"type": "tool_uses", "value": 1},
        }
        conversation = await world.create(UNCOUNTABLE | edits(clearing))
        world.sim.script(*([THINKING, tool_use(f"t{n}")] for n in range(4)))
        await world.run(conversation, [BY_URL[0], text("Read")])
        for n, content in enumerate(["ok", "a" * 900, "b" * 900, "c" * 900]):
            run = await world.run(conversation, [tool_result(f"t{n}", content)])
        return run["call_ids"][0]

    await last_call(100_000)
    call = await last_call(world.sent[-1].passes[0].tokens - 20)
    measurement = (await world.post(f"/v1/calls/{call}/measure"))["measurement"]
    assert measurement["reason"] == "confirmed"
    assert "t2" in measurement["cleared_tool_use_ids"]
    assert all(probe["stand_ins"] for probe in measurement["probes"])
    assert not any("mcp_servers" in each.json for each in counts(world))
    assert await findings(world.store) == []


@sqlite_only
async def test_a_preview_says_when_its_count_is_an_estimate(world):
    defined = {"type": "tool_definition", "definition": SERVER_TOOLS[0]}
    added = {"role": "system", "content": [{"type": "tool_addition", "tool": defined}]}
    for settings, messages, is_estimate in [
        ({"tools": TOOLS}, ["Hi"], False),
        (UNCOUNTABLE, ["Hi"], True),
        ({}, [BY_URL], True),
        ({}, ["Hi", added], True),
    ]:
        conversation = await world.create(settings)
        world.sim.script([THINKING, text("word " * 8_000)])
        await world.run(conversation, *messages)
        path = f"/v1/conversations/{conversation}/preview"
        preview = await world.post(path, {"messages": [user("More")]})
        assert [each["code"] for each in preview["warnings"]] == ["tokens_estimated"] * is_estimate
        assert preview["tokens"]["estimated"] == is_estimate
        await world.run(conversation, "More")
        true_size = world.sent[-1].passes[0].tokens
        assert preview["tokens"]["after_edits"] == pytest.approx(true_size, rel=0.2 * is_estimate)
    assert not any("mcp_servers" in each.json for each in counts(world))


@sqlite_only
@pytest.mark.parametrize(
    ("content", "can_count", "calls"),
    [("word " * 8_000, True, 1), ("word " * 8_000, False, 1), (BY_URL * 2, True, 2)],
    ids=["stand-ins", "no counts", "estimate too low"],
)
async def test_the_too_long_repair_works_whatever_can_be_counted(
    new_world, content, can_count, calls
):
    world = await new_world(Simulator(context_tokens=100_000))
    messages = [user(content), assistant("Yes")] * 12
    conversation = await world.create(
        UNCOUNTABLE, messages=messages, options={"auto_compact": False}
    )
    assert "too long" in (await world.run(conversation, "Next"))["error"]["message"]
    if not can_count:
        world.sim.script(Replay(500, {}, "{}", COUNT_PATH))
    run = (await world.post(f"/v1/conversations/{conversation}/repair", {}))["run"]
    assert (run["error"], len(run["call_ids"])) == (None, calls)
    assert (await world.run(conversation))["status"] == "completed"
