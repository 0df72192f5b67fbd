"""The Agent SDK's session store. The SDK's own suite runs in tests/interop."""

import asyncio
import json
import random

import pytest

from store.client import AgentSessionStore, AsyncClient, InvalidRequest
from store.db.statements import delete
from store.db.tables.sessions import EntryBatch
from store.evidence.bundles import verifier
from store.ingest.sessions import transcripts
from store.records import ids
from store.simulator import Fault
from tests.support import bundles, traces
from tests.support.gateway import Chat
from tests.support.messages import SETTINGS, text_of
from tests.support.sessions import KEY, PROJECT, SESSION, Transcript, busy_session, call, thought
from tests.support.travel import travel
from tests.support.verified import findings
from tests.support.world import sqlite_only

SUB = KEY | {"subpath": "subagents/agent-a1"}
QUESTIONS = ["Why does checkout fail?", "Default it to zero.", "Add a test."]


async def host(world, user=None, key=None, url=None):
    client = await world.stack.enter_async_context(AsyncClient(url or world.url, key or world.key))
    return AgentSessionStore(client, user)


async def conversations(world, **query):
    return {each["name"]: each for each in await world.all("/v1/conversations", **query)}


async def record_of(world, conversation):
    """The transcript's contents, and each call's output tokens."""
    messages, calls = await world.messages(conversation), await world.calls(conversation)
    return [m["content"] for m in messages], [c["usage"]["output_tokens"] for c in calls]


async def test_a_session_resumes_on_another_host_and_is_a_conversation(world):
    entries = busy_session().entries
    first, second = (
        await host(world, "ann"),
        await host(world, "ann", url=(await world.serve()).url),
    )
    await first.append(KEY, entries[:9])
    assert await second.load(KEY) == entries[:9]
    await second.append(KEY, entries[9:])
    assert await first.load(KEY) == entries

    (found,) = (await conversations(world)).values()
    assert (found["name"], found["user"], found["title"]) == (SESSION, "ann", "Checkout")
    contents, output = await record_of(world, found["id"])
    assert [each for each in contents if isinstance(each, str)] == QUESTIONS
    assert [block["type"] for block in contents[1]] == ["thinking", "text", "tool_use", "tool_use"]
    assert [block["content"] for block in contents[2]] == ["cart is fine", "rate is None"]
    assert output == [80, 40, 40, 40, 40]
    assert len(await world.all(f"/v1/conversations/{found['id']}/branches")) == 1
    assert await findings(world.store) == []


@sqlite_only
async def test_a_view_shows_the_summary_and_claims_nothing_that_the_entries_lack(world):
    await (await host(world)).append(KEY, busy_session().entries)
    conversation = (await conversations(world))[SESSION]["id"]
    last = (await world.calls(conversation))[-1]
    view = await world.get(f"/v1/calls/{last['id']}/view")

    sent = json.loads(await world.rebuilt(last["id"]))["messages"]
    assert [each["content"] for each in sent[:2]] == [
        "Summary: the rate was missing.",
        QUESTIONS[1],
    ]
    assert [(each["count"], each["reason"]) for each in view["omitted"]] == [(4, "client")]
    assert {each["state"] for each in view["blocks"]} == {"unknown"}
    asked = await world.get(f"/v1/calls/{last['id']}/ask", phrase="words of the system prompt")
    assert (asked["answer"], last["lower_bound"]) == ("cannot_tell", False)
    assert last["started_at"].startswith("2026-03-02T09:00")
    assert [each["type"] for each in last["adjustments"]] == ["request_unrecorded"]


@sqlite_only
@pytest.mark.parametrize("final_on_all", [False, True])
async def test_the_record_is_the_same_however_appends_are_cut_and_repeated(world, final_on_all):
    chance, records = random.Random(7), []
    for most in (100, 1, 3):
        store, entries = await host(world, f"user{most}"), busy_session(final_on_all=final_on_all)
        done = 0
        while batch := entries.entries[done : done + chance.randint(most // 2 + 1, most)]:
            await store.append(KEY, batch)
            await store.append(KEY, [each for each in batch if "uuid" in each])
            done += len(batch)
        assert await store.load(KEY) == entries.entries
        found = (await conversations(world, user=f"user{most}"))[SESSION]
        contents, output = await record_of(world, found["id"])
        blocks = [json.dumps(b) for each in contents if isinstance(each, list) for b in each]
        # Where every part claims to be the last, a reply may become two messages, but one call.
        records.append((sorted(blocks) if final_on_all else contents, output))
    assert records[0] == records[1] == records[2]
    assert await findings(world.store) == []


async def test_concurrent_appends_from_two_services_store_each_entry_once(world):
    hosts = [await host(world), await host(world, url=(await world.serve()).url)]
    main = [each for each in busy_session().entries if "uuid" in each]
    sub = Transcript(agent="a1")
    sub.prompt("Search.")
    sub.reply("Found.")
    appends = [(KEY, main), (SUB, sub.entries)] * 2
    await asyncio.gather(*(each.append(*args) for each in hosts for args in appends))

    assert (await hosts[0].load(KEY), await hosts[1].load(SUB)) == (main, sub.entries)
    found = await conversations(world)
    assert {name: each["call_count"] for name, each in found.items()} == {
        SESSION: 5,
        f"{SESSION}/a1": 1,
    }
    assert found[f"{SESSION}/a1"]["parent_conversation_id"] == found[SESSION]["id"]
    assert await findings(world.store) == []


@sqlite_only
async def test_a_reply_that_never_ends_is_recorded_later_as_a_lower_bound(world, monkeypatch):
    t = Transcript()
    t.prompt("Go.")
    t.reply("Starting.", call("x"))
    await (await host(world)).append(KEY, t.entries[:-1])
    conversation = (await conversations(world))[SESSION]["id"]
    await transcripts.place_overdue(world.store)
    assert await world.said(conversation) == ["Go."]

    travel(monkeypatch, seconds=transcripts.WAIT_SECONDS + 1)
    await transcripts.place_overdue(world.store)
    assert await world.said(conversation) == ["Go.", "Starting."]
    assert [each["lower_bound"] for each in await world.calls(conversation)] == [True]


async def relayed_turn(chat, t, prompt):
    """One turn through the gateway, and into the transcript. Only the request has the reminder."""
    chat.history.append({"role": "user", "content": f"<system-reminder/>{prompt}"})
    response = (await chat.send(chat.history)).json()
    chat.history.append({"role": "assistant", "content": response["content"]})
    t.prompt(prompt)
    t.reply(*response["content"], response=response)


@pytest.mark.parametrize("one_at_a_time", [False, True])
async def test_a_session_that_also_passes_the_gateway_is_billed_once(world, one_at_a_time):
    store, t = await host(world, "ann"), Transcript()
    chat = Chat(world, name=SESSION, user="ann")
    for prompt in ("One", "Two"):
        done = len(t.entries)
        await relayed_turn(chat, t, prompt)
        for batch in [[each] for each in t.entries[done:]] if one_at_a_time else [t.entries[done:]]:
            await store.append(KEY, batch)
    t.prompt("Three, sent straight to the API")
    t.reply("Fine.")
    await store.append(KEY, t.entries)

    assert list(await conversations(world)) == [SESSION]
    calls = await world.calls(chat.conversation)
    assert [each["source"] for each in calls] == ["gateway", "gateway", "import"]
    said = await world.said(chat.conversation)
    assert said[::2] == [
        "<system-reminder/>One",
        "<system-reminder/>Two",
        t.entries[-2]["message"]["content"],
    ]
    assert await world.all(f"/v1/conversations/{chat.conversation}/branches") == []
    assert await findings(world.store) == []


@sqlite_only
async def test_results_and_prompts_that_the_gateway_never_got_are_recorded(world, monkeypatch):
    store, t, chat = await host(world), Transcript(), Chat(world, name=SESSION)
    t.prompt("Look.")
    await store.append(KEY, t.entries)  # An eager store has the prompt before the gateway does.
    world.sim.script([call("a"), call("b")])
    tools = [{"name": "Read", "input_schema": {"type": "object"}}]
    response = (await chat.send([{"role": "user", "content": "Look."}], tools=tools)).json()
    t.reply(*response["content"], response=response, results=["A", "B"])
    await store.append(KEY, t.entries)
    travel(monkeypatch, seconds=transcripts.WAIT_SECONDS + 1)
    await transcripts.place_overdue(world.store)

    contents, output = await record_of(world, chat.conversation)
    assert (len(contents), len(output)) == (3, 1)
    assert [block["content"] for block in contents[2]] == ["A", "B"]


def random_session(chance):
    """A transcript of turns, rewinds and compactions, and how many messages each call had."""
    t, context, turns, sizes = Transcript(), 0, [], []
    for turn in range(12):
        if turns and chance.random() < 0.2:
            del turns[chance.randint(1, len(turns)) :]
            t.last, context = turns[-1]
        elif turns and chance.random() < 0.2:
            keeps = chance.random() < 0.5
            t.compact(f"Summary {turn}", [t.last] * keeps)
            context, turns = 1 + keeps, []
        t.prompt(f"Question {turn}")
        context += 1
        for step in range(chance.randint(0, 2)):
            calls = [call(f"{turn}-{step}-{n}") for n in range(chance.randint(1, 3))]
            t.reply(thought("Hm."), *calls, results=["ok"] * len(calls))
            t.add("attachment", attachment={"type": "hook_success"})
            sizes.append(context)
            context += 2
        sizes.append(context)
        turns.append((t.reply(f"Answer {turn}"), context := context + 1))
    return t, sizes


@sqlite_only
@pytest.mark.parametrize("seed", range(3))
async def test_each_call_of_a_random_session_has_the_messages_before_it(world, seed):
    chance, store, done = random.Random(seed), await host(world), 0
    t, sizes = random_session(chance)
    while batch := t.entries[done : done + chance.randint(1, 9)]:
        await store.append(KEY, batch)
        done += len(batch)
    calls = await world.calls((await conversations(world))[SESSION]["id"])
    assert [len(json.loads(await world.rebuilt(c["id"]))["messages"]) for c in calls] == sizes
    assert await findings(world.store) == []


@sqlite_only
@pytest.mark.parametrize("by_gateway", [False, True])
async def test_a_compacted_session_goes_on_from_its_summary(world, by_gateway):
    t = Transcript()
    t.prompt("Old question")
    t.reply("Old answer")
    t.compact("The summary")
    t.prompt("New question")
    t.reply("New answer")
    await (await host(world)).append(KEY, t.entries)
    conversation = (await conversations(world))[SESSION]["id"]
    context = ["The summary", "New question", "New answer", "Go on"]
    if by_gateway:
        roles = ("user", "user", "assistant", "user")
        sent = [{"role": role, "content": said} for role, said in zip(roles, context, strict=True)]
        await Chat(world, name=SESSION).send(sent)
    else:
        await world.patch(f"/v1/conversations/{conversation}", {"settings": SETTINGS})
        await world.run(conversation, "Go on")
    assert list(map(text_of, json.loads(world.sent[-1].body)["messages"])) == context
    assert (await world.said(conversation))[:-1] == ["Old question", "Old answer", *context[1:]]


@sqlite_only
async def test_a_sub_agent_meets_its_calls_from_the_gateway(world):
    chat, t = Chat(world), Transcript(agent="a1")
    chat.headers = {"x-claude-code-session-id": SESSION, "x-claude-code-agent-id": "a1"}
    await relayed_turn(chat, t, "Search.")
    await (await host(world)).append(SUB, t.entries)
    found = await conversations(world)
    counts = {name: (each["message_count"], each["call_count"]) for name, each in found.items()}
    assert counts == {SESSION: (0, 0), f"{SESSION}/a1": (2, 1)}


@sqlite_only
async def test_a_response_is_billed_once_though_the_gateway_knew_another_user(world):
    t = Transcript()
    await relayed_turn(Chat(world, name=SESSION, user="account-9"), t, "One")
    await (await host(world, "ann")).append(KEY, t.entries)
    found = (await conversations(world, user="ann"))[SESSION]
    assert (found["message_count"], found["call_count"]) == (2, 0)


@sqlite_only
async def test_a_broken_stream_is_billed_once_though_the_gateway_knew_no_user(world):
    t, chat = Transcript(), Chat(world, name=SESSION)
    world.sim.script(Fault("error_event", reply="It began well."))
    await chat.send([{"role": "user", "content": "One"}], stream=True)
    t.prompt("One")
    t.reply("It began", response=await world.get(f"/v1/calls/{chat.call}/response"))
    t.prompt("Two")
    await (await host(world, "ann")).append(KEY, t.entries)
    found = (await conversations(world, user="ann"))[SESSION]
    assert (found["message_count"], found["call_count"]) == (3, 0)


@sqlite_only
async def test_a_scan_finds_words_that_only_an_entry_holds(world):
    t = Transcript()
    t.prompt("The blue invoice")
    t.add("attachment", attachment={"type": "file", "content": "A blue invoice, attached"})
    await (await host(world, "ann")).append(KEY, t.entries)
    found = await world.all("/v1/scan", user="ann", phrase="blue invoice")
    assert [each["label"] for each in found] == ["Entry 2 of the session", "Message 1"]


@sqlite_only
async def test_users_and_tenants_do_not_see_each_other(world):
    await (await host(world, "ann")).append(KEY, [{"type": "x"}])
    stranger = (await world.caller("app", tenant="other")).key
    for other in (await host(world), await host(world, "bob"), await host(world, "ann", stranger)):
        await other.delete(KEY)
        assert (await other.load(KEY), await other.list_sessions(PROJECT)) == (None, [])
    assert await (await host(world, "ann")).load(KEY) == [{"type": "x"}]


async def test_delete_keeps_a_held_record_and_erasure_leaves_nothing(world, tmp_path):
    store, t = await host(world, "ann", (await world.caller("app")).key), Transcript()
    t.prompt("MARKER-said")
    t.reply("MARKER-answered")
    t.note("tag", tag="MARKER-tag")
    keys = [each | {"project_key": "MARKER-project"} for each in (KEY, SUB)]
    for key in keys:
        await store.append(key, t.entries)
    conversation = (await conversations(world))[SESSION]["id"]
    summary = {"summary": {"tag": "MARKER-tag"}, "summarised": 3}
    await world.post(f"/v1/conversations/{conversation}/entries/summary", summary)
    hold = await world.post("/v1/holds", {"name": "Case", "conversation_id": conversation})

    await store.delete(keys[0])
    assert [await store.load(key) for key in keys] == [None, None]
    await world.erase(conversation, status=409)
    bundle = await bundles.download(world, tmp_path / "b.zip", conversation=conversation)
    assert b"MARKER-tag" in bundles.files_of(bundle)["records.jsonl"]
    assert (await verifier.verify_bundle(bundle)).findings == []

    await store.append(keys[0], [{"type": "anew"}])
    assert await store.load(keys[0]) == [{"type": "anew"}]
    await world.post(f"/v1/holds/{hold['id']}/release", {"reason": "Closed"})
    assert len((await world.erase_user("ann"))["erased"]) == 3
    assert await store.load(keys[0]) is None
    assert b"MARKER" not in await traces.everywhere(world)
    assert await findings(world.store) == []


@sqlite_only
async def test_verify_finds_lost_entries_and_a_resume_does_not_get_the_rest(world):
    store = await host(world)
    for number in range(2):
        await store.append(KEY, [{"type": "x", "n": number}])
    conversation = (await conversations(world))[SESSION]["id"]
    number = ids.parse_conversation(conversation)
    await world.store.database.commit([delete(EntryBatch, conversation=number, last=1)])
    assert {each.code for each in await findings(world.store)} == {"missing"}
    answer = await world.request("GET", f"/v1/conversations/{conversation}/entries")
    assert "onrecord verify" in answer.text


@sqlite_only
async def test_odd_entries_come_back_as_they_were(world):
    store, t = await host(world), Transcript()
    t.prompt("Half a character: \ud83d, a NUL: \0 and \u2028")
    t.reply("Odd usage.", response={"usage": {"input_tokens": -4, "output_tokens": "many"}})
    t.reply("API Error: 529", response={"model": "<synthetic>"})
    t.add("user", message=None)
    t.add("assistant", message={"content": [7]}, timestamp="yesterday", parentUuid={})
    t.prompt("Early", timestamp="0001-01-01T00:00:00+23:00")
    t.reply({"type": "tool_use"}, {"type": "new"}, response={"model": "m\0", "stop_reason": 3})
    t.prompt([{"type": "tool_result"}], isCompactSummary=True)
    t.add(
        "system", subtype="compact_boundary", compactMetadata={"preservedMessages": {"uuids": [1]}}
    )
    t.add("attachment", attachment={"type": "queued_command", "prompt": "And hurry."})
    t.entries += [{"type": "x", "n": 2**70, "uuid": 5}] * 1100
    await store.append(KEY, t.entries)

    assert await store.load(KEY) == t.entries
    said = await world.said((await conversations(world))[SESSION]["id"])
    assert (said[0][:19], said[2], said[-1]) == (
        "Half a character: \ufffd",
        "API Error: 529",
        "And hurry.",
    )
    assert await findings(world.store) == []
    with pytest.raises(InvalidRequest, match="subpath"):
        await store.append(KEY | {"subpath": ""}, [{"type": "x"}])
    await world.post("/v1/agent-sessions/entries", KEY | {"lines": ["[1]"]}, status=400)
