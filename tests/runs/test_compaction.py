"""Both kinds of compaction, and the options around them."""

import threading

import pytest

from store.simulator import Fault, Reply, Simulator
from tests.support.api import code_of, eventually, parse_events
from tests.support.edits import COMPACTING, edits
from tests.support.messages import TOOLS, assistant, text_of, tool_result, tool_use, user
from tests.support.world import sqlite_only

AT_50K = edits(COMPACTING)


def tokens(count, word="word"):
    return f"{word} " * (count * 4 // (len(word) + 1))


def shape(request):
    """Each message that was sent, as its first word, or "summary"."""
    return [
        "summary" if "'compaction'" in str(message) else text_of(message).split(" ")[0]
        for message in request.json["messages"]
    ]


def history(*words):
    return [each for word in words for each in (user(word), assistant(f"re:{word}"))]


async def compact(world, conversation, status=200, **body):
    return await world.post(f"/v1/conversations/{conversation}/compact", body, status=status)


@sqlite_only
@pytest.mark.parametrize(
    ("options", "status"), [({}, "completed"), ({"auto_compact": False}, "failed")]
)
async def test_by_default_the_context_limit_is_never_reached(new_world, options, status):
    world = await new_world(Simulator(context_tokens=200_000))
    conversation = await world.create(options=options)
    runs = [await world.run(conversation, tokens(45_000, f"w{n}")) for n in range(5)]
    assert runs[-1]["status"] == status


@sqlite_only
async def test_the_edit_stays_while_a_threshold_summary_is_sent(world):
    conversation = await world.create(AT_50K)
    await world.run(conversation, tokens(60_000))
    path = f"/v1/conversations/{conversation}"
    settings = {"model": "claude-sonnet-5-5", "max_tokens": 99}
    await world.patch(path, {"settings": settings, "options": {"auto_compact": False}})
    run = await world.run(conversation, "Go on")
    assert run["status"] == "completed"
    assert {"compaction_edit_kept", "starts_at_summary"} <= await world.adjustments(run)
    assert code_of(await compact(world, conversation, 409)) == "threshold_summary_in_window"
    await world.patch(path, {"settings": settings | {"model": "claude-sonnet-4-5"}}, status=400)


@sqlite_only
async def test_a_summary_that_failed_leaves_the_messages_in_the_request(world):
    conversation = await world.create(AT_50K)
    world.sim.script(Reply("Answer.", summary=None))
    run = await world.run(conversation, tokens(60_000))
    assert run["messages"][0]["content"][0] == {"type": "compaction", "content": None}
    await world.run(conversation, "Next")
    assert world.sent[-1].json["messages"][1]["content"] == run["messages"][0]["content"]
    assert len(world.sent[-1].json["messages"]) == 3


async def test_turns_are_kept_and_a_note_is_inserted_after_a_threshold_summary(world):
    options = {"keep_last_turns": 2, "note_after_summary": "Note well", "preserve": ["order ids"]}
    conversation = await world.create(AT_50K, options=options)
    await world.run(conversation, tokens(45_000, "old"))
    await world.run(conversation, "kept")
    body = {"messages": [user(tokens(6000, "new"))], "stream": True}
    stream = await world.request("POST", f"/v1/conversations/{conversation}/runs", body)
    events = parse_events(stream.text)
    run = events[-1][2]["run"]
    assert (run["status"], len(run["call_ids"])) == ("completed", 2), run["error"]
    assert "compacting" in [name for _, name, _ in events]
    assert "- order ids" in world.sent[-2].json["context_management"]["edits"][0]["instructions"]
    sent = shape(world.sent[-1])
    assert (sent[:2], sent[3:]) == (["summary", "kept"], ["new", "Note"])
    assert b'"thinking"' not in world.sent[-1].body
    assert {"turns_kept", "thinking_stripped"} <= await world.adjustments(run)

    later = await (await world.another()).run(conversation, "Next")
    assert shape(world.sent[-1])[:5] == sent
    assert (await world.get(f"/v1/calls/{later['call_ids'][0]}"))["input_transformations"] == []
    await world.assert_requests_rebuild(conversation)


async def test_an_on_demand_summary_covers_a_prefix_and_keeps_what_arrives_meanwhile(world):
    settings = {**AT_50K, "stop_sequences": ["END"], "system": "Be brief."}
    conversation = await world.create(settings, messages=history("one", "two"))
    hold = threading.Event()
    world.sim.script(Reply("The summary.", hold=hold))
    started = await compact(world, conversation, background=True, instructions="Be exact.")
    await eventually(lambda: world.sent)
    await world.append(conversation, user("meanwhile"))
    hold.set()
    run = await world.ended(started)
    assert run["status"] == "completed", run["error"]
    assert world.sent[0].json["compaction"] == {"type": "summarize", "instructions": "Be exact."}
    assert {"forbidden_beside_compaction", "summary_max_tokens"} <= await world.adjustments(run)
    messages = await world.messages(conversation)
    covers = {"first_message_id": messages[0]["id"], "last_message_id": messages[3]["id"]}
    assert run["messages"][0]["covers"] == covers

    answered = await (await world.another()).run(conversation)
    assert shape(world.sent[-1]) == ["summary", "meanwhile"]
    assert "compaction_edit_removed" in await world.adjustments(answered)
    (omitted,) = (await world.get(f"/v1/calls/{answered['call_ids'][0]}/view"))["omitted"]
    why = {"reason": "compacted", "summary_id": messages[-1]["id"], "cause": None}
    assert omitted == covers | {"count": 4} | why


@sqlite_only
async def test_after_a_signed_summary_the_worker_compacts_at_the_trigger(world):
    conversation = await world.create({**AT_50K, "tools": TOOLS}, messages=history("one", "two"))
    await compact(world, conversation, keep_last_turns=1)
    world.sim.script([tool_use("a")], [tool_use("b")], "Second summary.", "Done.")
    await world.run(conversation, "Look")
    assert shape(world.sent[-1]) == ["summary", "two", "re:two", "Look"]
    await world.run(conversation, [tool_result("a", tokens(60_000))])
    run = await world.run(conversation, [tool_result("b")])
    assert (run["status"], len(run["call_ids"])) == ("completed", 2), run["error"]
    assert "compaction" in world.sent[-2].json
    assert len(world.sent[-1].body) < 3000
    assert world.sent[-1].json["messages"][0]["content"][0]["content"] == "Second summary."
    await world.assert_requests_rebuild(conversation)


@sqlite_only
async def test_a_compaction_without_a_summary_fails_and_changes_nothing(world):
    conversation = await world.create(messages=history("one"))
    world.sim.script(Reply("", summary=None))
    run = await compact(world, conversation)
    assert (run["error"]["type"], run["cost_usd"] != "0") == ("no_summary", True)
    assert len(await world.messages(conversation)) == 2
    await compact(world, await world.create(), 409)


@sqlite_only
@pytest.mark.parametrize("on_demand", [False, True])
async def test_a_system_message_stays_in_force_past_a_summary(world, on_demand):
    rule = {"role": "system", "content": "Rule one"}
    messages = [*history("zero"), user("one"), rule, assistant("re:one"), *history("two")]
    conversation = await world.create(AT_50K, messages=messages)
    await (compact(world, conversation) if on_demand else world.run(conversation, tokens(60_000)))
    run = await (await world.another()).run(conversation, "Next")
    assert run["status"] == "completed", run["error"]
    expected = ["summary", "Next", "Rule"] if on_demand else ["(Earlier", "Rule", "summary", "Next"]
    assert shape(world.sent[-1]) == expected
    omitted = (await world.get(f"/v1/calls/{run['call_ids'][0]}/view"))["omitted"]
    assert [each["count"] for each in omitted] == [3, 3 if on_demand else 4]
    await world.assert_requests_rebuild(conversation)


@sqlite_only
async def test_summaries_that_keep_failing_never_keep_the_reply_back(world):
    world.sim.responder = lambda seen: Reply("Answer.", summary=None)
    paused = await world.create(AT_50K, options={"keep_last_turns": 1})
    run = await world.run(paused, tokens(60_000))
    assert (run["status"], len(run["call_ids"])) == ("completed", 2)

    world.sim.responder = None
    signed = await world.create(AT_50K, messages=history("one"))
    await compact(world, signed)
    await world.run(signed, status=400)
    await world.run(signed, tokens(60_000))
    world.sim.script(Fault("400", error_code="compaction_too_many_tool_references"))
    run = await world.run(signed, "Next")
    assert (run["status"], len(run["call_ids"])) == ("completed", 2)
