"""A native run keeps pins in view, at the least cost, and says so when it cannot."""

import pytest

from store.context.pins.pin import MAX_TOKENS
from store.db.tables.pins import PinVersion
from store.simulator import CLEARING_RULES, Fault, Reply, Simulator
from tests.pins.support import (
    ALLERGY,
    FORGETFUL,
    LONG,
    SETTINGS,
    holders,
    losses,
    pin,
    pins,
    use_tool,
)
from tests.support.api import code_of
from tests.support.bundles import download
from tests.support.commands import onrecord
from tests.support.edits import COMPACTING, clearing, edits
from tests.support.messages import assistant, text, tool_result, tool_use, user
from tests.support.verified import findings
from tests.support.world import sqlite_only

THINKING = {"type": "thinking", "thinking": ""}
SEARCH = {"type": "server_tool_use", "name": "web_search", "input": {}}
IMAGE = {"type": "image", "source": {"type": "url", "url": "https://example.com/menu.png"}}
SEARCHING = {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}


async def copies(world, conversation):
    return [each for each in await world.messages(conversation) if each["origin"] == "pin"]


async def test_a_pinned_tool_is_excluded_and_then_copied_as_data(world, tmp_path):
    conversation = await world.create(FORGETFUL, options={"pin_tools": ["profile"]})
    await use_tool(world, conversation, "profile", ALLERGY)
    for _ in range(3):
        await use_tool(world, conversation, "lookup", "A recipe. " * 30)
    assert holders(world) == ["tool_result"]
    assert holders(world, "A recipe.") == ["tool_result"]  # The others were cleared.
    assert await copies(world, conversation) == []

    run = await (await world.another()).run(conversation, LONG)
    assert holders(world) == ["tool_result"]
    assert {"pin_copied", "paused_for_pins", "pinned_tools_excluded"} <= await world.adjustments(
        run
    )
    for _ in range(3):
        await use_tool(world, conversation, "lookup", "A recipe. " * 30)
    assert holders(world) == ["tool_result"]
    assert [each["author"] for each in await copies(world, conversation)] == ["onrecord"] * 2
    shown = await world.messages(conversation, form="display")
    assert "OnRecord" not in str(shown)
    assert await findings(world.store) == []

    bundle = await download(world, tmp_path / "bundle.zip", conversation=conversation)
    await onrecord(world.variables, "verify", str(bundle))
    await world.erase(conversation)
    assert (
        await world.store.database.get(
            PinVersion, conversation=int(conversation[5:], 16), version=1
        )
        is None
    )
    assert await findings(world.store) == []


@sqlite_only
async def test_a_new_pin_changes_nothing_that_was_sent_before(world):
    conversation = await world.create({"thinking": {"type": "adaptive"}})
    world.sim.responder = lambda seen: Reply([THINKING, text("Yes.")])
    await world.run(conversation, "word " * 2000)
    await pin(world, conversation, text=ALLERGY)
    path = f"/v1/conversations/{conversation}/preview"
    preview = await world.post(path, {"messages": [user("Next.")]})
    for _ in range(3):
        await world.run(conversation, "Next.")
        before, after = world.sent[-2:]
        assert after.response["usage"]["cache_read_input_tokens"] == before.passes[0].tokens
        assert after.response["input_transformations"] == []
        assert after.json["messages"][-1] == user("Next.")
        assert holders(world) == ["text"]
    assert preview["request_sha256"] == world.sent[1].sha256


@sqlite_only
async def test_pins_outlast_on_demand_summaries_until_they_are_removed(world):
    conversation = await world.create(SETTINGS)
    result = await use_tool(world, conversation, "profile", ALLERGY)
    made = await pin(world, conversation, message_id=result, index=0)
    assert await pin(world, conversation, message_id=result) == made
    for expected in (["tool_result"], ["tool_result"], []):
        if not expected:
            assert (await world.delete(f"/v1/pins/{made['id']}"))["status"] == "removed"
        await world.post(f"/v1/conversations/{conversation}/compact", {})
        await world.run(conversation, "And now?")
        assert holders(world) == expected


@sqlite_only
async def test_a_block_is_pinned_only_on_branches_that_have_it(world):
    conversation = await world.create(FORGETFUL)
    first = await world.run(conversation, "Hello.")
    said = await world.run(conversation, ALLERGY)
    await pin(world, conversation, message_id=said["input_message_ids"][0])
    await world.run(conversation, LONG)
    assert holders(world) == ["text"]
    await world.run(conversation, LONG, parent_id=first["messages"][-1]["id"])
    assert holders(world) == []
    fork = await world.post(f"/v1/conversations/{conversation}/fork", {})
    assert await pins(world, fork["id"]) == []


@sqlite_only
async def test_a_policy_pins_results_that_are_already_summarised(world, quick_changes):
    conversation = await world.create(FORGETFUL)
    await use_tool(world, conversation, "profile", ALLERGY)
    await world.run(conversation, LONG)
    assert holders(world) == []
    await world.set_policy(pin_tools=["profile"])
    rule = {"role": "system", "content": "Just this once.", "clear_at": "next_user_message"}
    await world.run(conversation, "And now?", rule)
    assert holders(world) == ["tool_result"]
    assert holders(world, "Just this once.") == ["text"]
    (made,) = await pins(world, conversation)
    await (await world.caller("app")).delete(f"/v1/pins/{made['id']}", status=403)
    await world.set_policy(pin_tools=[])
    await world.run(conversation, "And now?")
    assert [each["status"] for each in await pins(world, conversation)] == ["released"]
    await world.set_policy(pin_tools=["profile"])
    await world.run(conversation, LONG)
    assert holders(world) == ["tool_result"]
    assert [each["status"] for each in await pins(world, conversation)] == ["active"]


@sqlite_only
async def test_past_the_limit_an_explicit_pin_is_refused_and_the_oldest_automatic_lapses(world):
    conversation = await world.create(FORGETFUL, options={"pin_tools": ["profile"]})
    third = "x " * (MAX_TOKENS * 3 // 2 // 3 - 300)
    await pin(world, conversation, text=third)
    assert code_of(await pin(world, conversation, 409, text=third * 3)) == "pin_limit"
    for result in (f"One {third}", f"Two {third}", f"Huge {third * 3}", f"Three {third}"):
        await use_tool(world, conversation, "profile", result)
    listed = await pins(world, conversation)
    assert [each["status"] for each in listed] == ["active", "lapsed", "active", "lapsed", "active"]
    assert [each["pin_id"] for each in await losses(world)] == [listed[3]["id"], listed[1]["id"]]
    await world.run(conversation, LONG)
    assert [bool(holders(world, f"{each} x")) for each in ("One", "Two", "Three")] == [0, 1, 1]
    assert len(await world.all("/v1/conversations", has_lost_pins=True)) == 1


@sqlite_only
async def test_a_prompt_that_is_always_past_the_trigger_is_still_answered(world):
    conversation = await world.create({"system": LONG} | edits(COMPACTING))
    await pin(world, conversation, text=ALLERGY)
    run = await world.run(conversation, "Hello.")
    assert (run["status"], len(run["call_ids"]), holders(world)) == ("completed", 2, ["text"])


@sqlite_only
async def test_what_cannot_be_pinned_is_refused(world):
    conversation = await world.create(SEARCHING)
    found = {"type": "web_search_tool_result", "content": []}
    world.sim.script([THINKING, SEARCH, found, text("Found.")])
    reply = (await world.run(conversation, "Search."))["messages"][-1]["id"]
    for index in (0, 1, 2):
        refusal = await pin(world, conversation, 400, message_id=reply, index=index)
        assert code_of(refusal) == "not_pinnable"
    for body in ({}, {"text": " "}, {"message_id": reply}, {"message_id": reply, "index": 4}):
        await pin(world, conversation, 400, **body)
    await pin(world, conversation, 400, text="Both", message_id=reply)
    await pin(world, conversation, 404, message_id="root", index=0)
    options = {"options": {"pin_tools": ["web_search"]}}
    await world.patch(f"/v1/conversations/{conversation}", options, status=400)
    assert await pins(world, conversation) == []


@sqlite_only
async def test_a_reply_written_without_an_explicit_pin_fails_the_run(world):
    conversation = await world.create()
    made = await pin(world, conversation, text=ALLERGY)
    edited = {"context_management": {"applied_edits": [{"type": "a_future_edit"}]}}
    world.sim.script(Reply("Satay!", extra=edited))
    run = await world.run(conversation, "Dinner?")
    assert (run["status"], run["error"]["type"]) == ("failed", "pin_not_kept")
    assert made["id"] in run["error"]["message"]
    assert "Satay!" not in await world.said(conversation)
    assert [each["call_id"] for each in await losses(world)] == run["call_ids"]


@sqlite_only
async def test_a_paused_turn_is_resumed_only_while_that_keeps_the_pins(world):
    conversation = await world.create(SEARCHING | {"resumption": {"type": "enabled"}})
    await pin(world, conversation, text=ALLERGY)
    world.sim.script(Reply([text("Looking."), SEARCH], "pause_turn"))
    run = await world.run(conversation, "Search.")
    assert run["status"] == "completed"
    assert "turn_resumed" in await world.adjustments(run)
    assert holders(world) == ["text"]


@sqlite_only
async def test_pins_follow_a_repair(world):
    history = [
        user([text("Hi."), IMAGE]),
        assistant([tool_use("a", "profile")]),
        user([tool_result("a", ALLERGY)]),
    ]
    history.insert(1, {"role": "system", "content": "Be kind."})
    conversation = await world.create(FORGETFUL, messages=history)
    rule, _, result = (each["id"] for each in (await world.messages(conversation))[1:])
    await pin(world, conversation, message_id=result)
    await pin(world, conversation, message_id=rule)
    world.sim.script(Fault("400", message="messages.0.content.1: Could not process image"))
    assert (await world.run(conversation))["status"] == "failed"
    assert (await world.post(f"/v1/conversations/{conversation}/repair", {}))["repaired"]
    assert result not in [each["id"] for each in await world.messages(conversation)]
    await world.run(conversation, LONG)
    assert holders(world) == ["tool_result"]
    assert "text" in holders(world, "Be kind.")
    fork = await world.post(f"/v1/conversations/{conversation}/fork", {})
    await world.run(fork["id"], LONG)
    assert holders(world) == ["tool_result"]
    assert await findings(world.store) == []


@sqlite_only
async def test_a_copy_that_the_api_refuses_is_taken_back(world):
    conversation = await world.create(FORGETFUL, options={"pin_tools": ["profile"]})
    await use_tool(world, conversation, "profile", ALLERGY)
    world.sim.script(Reply(), Fault("400", message="messages.2.content.0: Refused"))
    assert (await world.run(conversation, LONG))["status"] == "completed"
    assert [each["lost"]["reason"] for each in await pins(world, conversation)] == ["refused"]

    conversation = await world.create()
    made = await pin(world, conversation, text=ALLERGY)
    await world.append(conversation, user("Dinner?"))
    world.sim.script(Fault("400", message="messages.1.content.1: Refused"))
    assert (await world.run(conversation))["error"]["type"] == "pin_not_kept"
    await world.delete(f"/v1/pins/{made['id']}")
    assert (await world.run(conversation))["status"] == "completed"
    assert holders(world) == []


@sqlite_only
async def test_a_pin_that_a_repair_took_out_fails_runs_until_it_is_removed(world):
    conversation = await world.create(messages=[user([text("Hi."), IMAGE])])
    path = f"/v1/conversations/{conversation}"
    (message,) = await world.messages(conversation)
    made = await pin(world, conversation, message_id=message["id"], index=1)
    world.sim.script(Fault("400", message="messages.0.content.1: Could not process image"))
    await world.run(conversation)
    await world.post(f"{path}/repair", {})
    assert (await world.run(conversation))["error"]["type"] == "pin_not_kept"
    assert len(world.sent) == 1
    context = await world.get(f"{path}/context")
    assert [each["code"] for each in context["warnings"]] == ["pin_not_kept"]
    assert made["id"] in (await world.post(f"{path}/preview", {}))["refusal"]
    await world.delete(f"/v1/pins/{made['id']}")
    assert (await world.run(conversation))["status"] == "completed"


@sqlite_only
async def test_questions_find_a_pin_in_its_copy_and_before_it_has_one(world):
    conversation = await world.create(FORGETFUL, options={"pin_tools": ["profile"]})
    await use_tool(world, conversation, "profile", ALLERGY)
    await world.run(conversation, LONG)
    await pin(world, conversation, text="No shellfish")
    path = f"/v1/conversations/{conversation}/ask"
    answer = await world.get(path, phrase="Severe peanut")
    assert answer["headline"] == "It stayed in view from call 2 to call 4."
    answer = await world.get(path, phrase="No shellfish")
    assert [each["where"] for each in answer["elsewhere"]] == ["pin"]


@sqlite_only
@pytest.mark.parametrize("rule", CLEARING_RULES)
async def test_a_busy_tool_cannot_fill_a_context_that_is_never_summarised(new_world, rule):
    world = await new_world(Simulator(CLEARING_RULES[rule]))
    options = {"pin_tools": ["profile"], "auto_compact": False}
    conversation = await world.create(SETTINGS | edits(clearing(after=1, keep=1)), options=options)
    for number in range(8):  # Two fit within the limit.
        await use_tool(world, conversation, "profile", f"<{number}> " + "word " * 5000)
        for kept in range(max(number - 1, 0), number + 1):
            assert set(holders(world, f"<{kept}>")) == {"tool_result"}
        assert len(holders(world, "word word")) <= 4
    assert not any(each["lost_pin_ids"] for each in await world.calls(conversation))


@sqlite_only
async def test_the_copy_of_a_result_can_be_cleared_once_its_pin_is_removed(world):
    conversation = await world.create(FORGETFUL)
    made = []
    for words in (ALLERGY, "Vegan. " * 30):
        result = await use_tool(world, conversation, "profile", words)
        made.append(await pin(world, conversation, message_id=result))
    await use_tool(world, conversation, "lookup", "A recipe. " * 30)
    await world.delete(f"/v1/pins/{made[0]['id']}")
    await use_tool(world, conversation, "lookup", "A recipe. " * 30)
    assert (holders(world), holders(world, "Vegan.")) == ([], ["tool_result"])


@sqlite_only
async def test_a_copy_that_a_repair_has_changed_does_not_pass_for_the_users_words(world):
    conversation = await world.create()
    said = await world.run(conversation, [IMAGE])
    await pin(world, conversation, message_id=said["input_message_ids"][0])
    await world.post(f"/v1/conversations/{conversation}/compact", {})
    await world.run(conversation, "Hello.")
    world.sim.script(Fault("400", message="messages.1.content.1: Could not process image"))
    assert (await world.run(conversation, "Dinner?"))["status"] == "failed"
    assert (await world.post(f"/v1/conversations/{conversation}/repair", {}))["repaired"]
    assert "OnRecord" not in str(await world.messages(conversation, form="display"))
    assert "it was removed" in str(await copies(world, conversation))
