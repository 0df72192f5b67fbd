"""A change of model, system prompt or tools is a version, and the conversation carries on."""

from store.simulator import Simulator
from tests.support.edits import BINDING
from tests.support.messages import SETTINGS
from tests.support.world import sqlite_only

pytestmark = sqlite_only


async def change_prompt(world, options=None, **settings):
    conversation = await world.create({"system": "Today is Monday."}, options=options)
    await world.run(conversation, "Hi")
    changed = SETTINGS | {"system": "Today is Tuesday.", **settings}
    await world.patch(f"/v1/conversations/{conversation}", {"settings": changed})
    return conversation, await world.run(conversation, "And now?")


async def test_thinking_bound_to_the_old_prompt_is_dropped_and_the_view_shows_it(world):
    conversation, run = await change_prompt(world)
    assert (run["status"], len(run["call_ids"])) == ("completed", 1)
    view = await world.get(f"/v1/calls/{run['call_ids'][0]}/view")
    (thinking,) = (row for row in view["blocks"] if row["type"] == "thinking")
    assert (thinking["state"], thinking["basis"]) == ("dropped", "reported")
    later = await (await world.another()).run(conversation, "And then?")
    assert (later["status"], len(later["call_ids"])) == ("completed", 1)
    assert [call["settings_version"] for call in await world.calls(conversation)] == [1, 2, 2]


async def test_bound_thinking_is_stripped_where_dropping_cannot_be_asked_for(new_world):
    world = await new_world(Simulator(refused_betas=[BINDING]))
    conversation, run = await change_prompt(world)
    assert (run["status"], len(run["call_ids"])) == ("completed", 1)
    assert "thinking_stripped" in await world.adjustments(run)
    view = await world.get(f"/v1/calls/{run['call_ids'][0]}/view")
    assert view["omitted"] == []
    assert [(row["type"], row["reason"]) for row in view["withheld"]] == [
        ("thinking", "thinking_stripped")
    ]
    later = await (await world.another()).run(conversation, "And then?")
    assert later["status"] == "completed"
    assert world.sent[-1].body.count(b'"signature"') == 1


async def test_options_can_make_bound_thinking_an_error(world):
    _, run = await change_prompt(world, {"on_thinking_mismatch": "error"})
    assert run["status"] == "failed"
    assert "bound to a different conversation" in run["error"]["message"]


async def test_a_mismatch_that_could_not_be_foreseen_is_learnt_from_the_refusal(world):
    origin = await world.create({"system": "One prompt."})
    await world.run(origin, "Hi")
    history = (await world.get(f"/v1/conversations/{origin}/context"))["request"]["messages"]
    conversation = await world.create({"system": "Another prompt."}, messages=history)
    first, second = await world.run(conversation, "Go on"), await world.run(conversation, "More")
    assert (first["status"], len(first["call_ids"]), len(second["call_ids"])) == ("completed", 2, 1)
