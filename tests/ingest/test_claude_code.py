"""Claude Code and other agents with sub-agents, at the gateway."""

import asyncio
import gzip
import json
from decimal import Decimal

import pytest

from store.context import wire
from tests.console.visiting import Visitor, words
from tests.support.api import code_of
from tests.support.claude_code import ACCOUNT, PROMPT, ClaudeCode
from tests.support.gateway import Chat
from tests.support.messages import SETTINGS, text, user
from tests.support.platforms import world_on
from tests.support.verified import findings
from tests.support.world import sqlite_only

HELLO = SETTINGS | {"messages": [user("Hello")]}


async def by_name(world, **filters):
    return {each["name"]: each for each in await world.all("/v1/conversations", **filters)}


async def parents(world):
    found = await by_name(world)
    names = {each["id"]: name for name, each in found.items()}
    return {name: names.get(each["parent_conversation_id"]) for name, each in found.items()}


async def send(world, status=200, **headers):
    headers = {f"onrecord-{name}": value for name, value in headers.items()}
    response = await world.request("POST", "/v1/messages", HELLO, headers=headers)
    assert response.status_code == status, response.text
    return response.headers.get("onrecord-conversation-id") or response.json()


async def test_a_session_is_a_conversation_and_each_sub_agent_a_child(world):
    main = ClaudeCode(world, "s1")
    session = await main.say("Fix the build.")
    explorer, tester = main.agent("a1"), main.agent("a2")
    await asyncio.gather(
        explorer.say("Find the cause.", headers={"x-claude-code-agent-type": "Explore"}),
        tester.say("Run the tests."),
    )
    await explorer.agent("a3").say("Read the log.")
    await explorer.say("Go on.")
    assert await main.say("Now commit.") == session

    assert await parents(world) == {"s1": None, "s1/a1": "s1", "s1/a2": "s1", "s1/a3": "s1/a1"}
    found = await by_name(world, user=ACCOUNT)
    assert [found[name]["message_count"] for name in sorted(found)] == [4, 4, 2, 2]
    assert found["s1/a1"]["metadata"] == {"agent_type": "Explore"}
    total = (await world.get(f"/v1/conversations/{session}"))["cost_with_children_usd"]
    assert Decimal(total) == sum(Decimal(each["cost_usd"]) for each in found.values())
    assert len((await world.erase(session))["erased"]) == 4
    assert await findings(world.store) == []


async def test_sub_agents_that_come_before_their_parents_find_their_places(world):
    main = ClaudeCode(world, "s1")
    middle = main.agent("a1").agent("a2")
    other = ClaudeCode(await world.another(), "s1")
    await asyncio.gather(middle.agent("a3").say("Read."), other.agent("a4").say("Write."))
    await middle.say("Plan.")
    session = await main.say("Fix the build.")

    below = {"s1/a1": "s1", "s1/a2": "s1/a1", "s1/a3": "s1/a2", "s1/a4": "s1"}
    assert await parents(world) == {"s1": None} | below
    assert (await world.said(session))[0] == "Fix the build."
    assert await findings(world.store) == []


@sqlite_only
async def test_an_account_is_one_user_and_an_empty_account_is_none(world):
    for session, account in (("s1", ACCOUNT), ("s2", ACCOUNT), ("s3", ""), ("s4", None)):
        await ClaudeCode(world, session, account).say("Hello")
    await ClaudeCode(world, "s5", "", {"onrecord-user": "ann"}).say("Hello")
    earlier_form = f"user_{'d' * 64}_account_{ACCOUNT}_session_{ACCOUNT}"
    await ClaudeCode(world, "s6").say("Hello", metadata={"user_id": earlier_form})
    await ClaudeCode(world, "s7").say("Hello", metadata={"user_id": '{"id": 7}'})

    found = await by_name(world)
    users = [found[name]["user"] for name in sorted(found)]
    assert users == [ACCOUNT, ACCOUNT, None, None, "ann", ACCOUNT, '{"id": 7}']


@sqlite_only
async def test_the_attribution_block_is_on_record_but_not_in_view(world):
    main = ClaudeCode(world, "s1")
    session = await main.say("Fix the build.")
    await main.say("Now commit.")

    assert "billing-header" not in world.sim.requests[-1].passes[0].text
    assert await world.rebuilt(main.call) == main.body == world.sent[-1].body
    view = await world.get(f"/v1/calls/{main.call}/view")
    assert view["system"] == [text(PROMPT)]
    assert "attribution_stripped" in [caveat["code"] for caveat in view["caveats"]]
    for phrase, answer in (("cc_version", "not_in_readable_text"), (PROMPT, "seen")):
        assert (await world.get(f"/v1/calls/{main.call}/ask", phrase=phrase))["answer"] == answer
    page = await (await Visitor.signed_in(world)).get(f"/console/calls/{main.call}?tab=prompt")
    assert "The API strips" in words(page)
    assert (await world.get(f"/v1/conversations/{session}"))["settings_version"] == 1
    assert (await world.run(session, "Go on."))["status"] == "completed"

    moved = [text(PROMPT), text("x-anthropic-billing-header: cc_version=2;")]
    await ClaudeCode(world, "s2").say("Hello", system=moved)
    (call,) = await world.calls((await by_name(world))["s2"]["id"])
    assert (await world.get(f"/v1/calls/{call['id']}/view"))["system"] == moved
    assert "billing-header" in world.sim.requests[-1].passes[0].text


@sqlite_only
async def test_on_another_platform_the_model_reads_the_attribution_block(new_world):
    main = ClaudeCode(world := await world_on(new_world, "foundry"), "s1")
    await main.say("Fix the build.")

    assert "cc_version" in world.sim.requests[-1].passes[0].text
    assert (await world.get(f"/v1/calls/{main.call}/ask", phrase="cc_version"))["answer"] == "seen"


@sqlite_only
@pytest.mark.parametrize("has_hints", [True, False])
async def test_titles_and_compaction_leave_the_transcript_as_it_was_said(world, has_hints):
    def hints(**values):
        named = {f"x-claude-code-{name.replace('_', '-')}": each for name, each in values.items()}
        return named if has_hints else {}

    summary = "The user asked for the build to be fixed, and then for a commit. Both are done."
    said = ["Fix the build.", "It is fixed.", "Now commit.", "Done.", "Push it.", "Pushed."]
    world.sim.script(said[1], "Build fix", said[3], f"<summary>{summary}</summary>", said[5])
    main = ClaudeCode(world, "s1")
    session = await main.say(said[0])
    title = {"system": "Write a title.", "tools": [], "model": "claude-haiku-4-5"}
    await main.send([user(said[0])], headers=hints(request_class="auxiliary"), **title)
    await main.say(said[2])
    asking = [*main.history, user("Summarise this conversation.")]
    await main.send(asking, headers=hints(request_class="compaction", compaction="auto"))
    main.history = []
    resumed = [text(f"This session is being continued. Summary:\n{summary}"), text(said[4])]
    await main.say(resumed, headers=hints(context_compacted="auto"))

    transcript = await world.said(session)
    assert [words for words in transcript if words in said] == said
    assert "Build fix" not in transcript
    assert len(await world.calls(session)) == 5
    await world.assert_requests_rebuild(session)
    asked = await world.get(f"/v1/calls/{main.call}/ask", phrase=said[2])
    assert (asked["answer"], asked["cause"]) == ("not_in_readable_text", "client")


@sqlite_only
async def test_a_gzipped_request_is_taken_within_the_size_limit(world):
    main = ClaudeCode(world, "s1")
    await main.say("Fix the build.", zipped=True)
    assert await world.rebuilt(main.call) == main.body == world.sent[-1].body

    whole = gzip.compress(main.body)
    too_large = gzip.compress(b" " * (1 << 20)) * (wire.MAX_BODY_BYTES >> 20) + whole
    for body, encoding, status in (
        (too_large, "gzip", 413),
        (whole[:-9], "gzip", 400),
        (main.body, "gzip", 400),
        (whole, "br", 400),
    ):
        await world.post(
            "/v1/messages", body, status=status, headers={"content-encoding": encoding}
        )
    assert len(world.sent) == 1


@sqlite_only
async def test_the_parent_header_takes_an_id_or_a_name(world):
    native = await world.create(user="ann")
    by_id = await send(world, conversation="by-id", parent=native)
    assert await send(world, conversation="by-id", parent=native) == by_id
    await send(world, conversation="by-name", parent="by-id", user="ann")

    assert await parents(world) == {None: None, "by-id": None, "by-name": "by-id"}
    assert list(await by_name(world, parent_conversation_id=native, user="ann")) == ["by-id"]
    await send(world, 404, parent=native, user="bob")
    await send(await world.caller("app", "elsewhere"), 404, parent=native)
    await send(world, 400, parent="x" * 300)
    await send(world, 400, conversation=native, parent="by-name", user="ann")
    moved = await send(world, 409, conversation="by-name", parent=native)
    assert code_of(moved) == "parent_differs"
    await send(world, 400, conversation="own", parent="own")
    assert "own" not in await by_name(world)


@sqlite_only
async def test_an_unnamed_child_that_starts_from_its_parents_history_is_not_its_parent(world):
    parent, child = Chat(world, user="ann"), Chat(world, user="ann")
    child.headers["onrecord-parent"] = await parent.say("Plan a trip.", "First, a plan. " * 20)
    child.history = list(parent.history)

    assert await child.say("Book it.") == await child.say("Pay.") != parent.conversation
    assert await parent.say("Thanks.") == child.headers["onrecord-parent"]
    assert len(await parent.transcript()) == 4


@sqlite_only
async def test_the_metadata_header_sets_keys_and_keeps_the_others(world):
    await send(world, conversation="c", metadata='{"plan": "pro", "seats": 2}')
    await send(world, conversation="c", metadata='{"seats": 3}')
    await send(world, conversation="c")

    found = await by_name(world, metadata='{"seats": 3}')
    assert found["c"]["metadata"] == {"plan": "pro", "seats": 3}
    for bad in ("[1]", "{", '{"a": {}}', json.dumps({f"k{n}": n for n in range(31)})):
        refused = await send(world, 400, conversation="c", metadata=bad)
        assert "metadata" in refused["error"]["message"]
    assert len(world.sent) == 3


@sqlite_only
async def test_the_console_links_a_family_both_ways(world):
    main = ClaudeCode(world, "s1")
    session, child = await main.say("Fix the build."), await main.agent("a1").say("Look.")
    visitor, children = await Visitor.signed_in(world), f"/console/conversations/{session}/children"

    assert children in await visitor.get(f"/console/conversations/{session}")
    assert f'/console/conversations/{child}">a1<' in await visitor.get(children)
    assert f'"/console/conversations/{session}"' in await visitor.get(
        f"/console/conversations/{child}"
    )


@sqlite_only
async def test_a_reminder_is_not_the_users(world):
    reminder = {"type": "text", "text": "<system-reminder>Be brief.</system-reminder>"}
    chat = Chat(world, tools=[{"name": "Read", "input_schema": {"type": "object"}}])
    read = [{"type": "tool_use", "name": "Read", "input": {}}]
    await chat.say([reminder, {"type": "text", "text": "Look."}], read)
    result = {"type": "tool_result", "tool_use_id": chat.history[-1]["content"][-1]["id"]}
    await chat.say([result, reminder], "Done.")
    await chat.say([reminder], "Yes.")
    assert [each["author"] for each in await chat.transcript()][::2] == ["user", "tool", "client"]
