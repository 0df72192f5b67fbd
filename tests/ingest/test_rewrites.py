"""A client that rewrites its history: the transcript is what was said, the view what was sent."""

import json

import pytest

from store.simulator import Fault
from tests.console.visiting import Visitor, cells
from tests.evidence import stranger
from tests.support.bundles import download, files_of
from tests.support.commands import onrecord
from tests.support.gateway import Chat, count_conversations
from tests.support.messages import TOOLS, assistant, text, text_of, tool_result, tool_use, user
from tests.support.verified import findings
from tests.support.world import sqlite_only

THOUGHT = {"type": "thinking", "thinking": "Hm."}
THINKS = {"model": "claude-sonnet-4-6", "thinking": {"type": "adaptive"}}
SUMMARY = "The user asked about three cities, and was told."


async def branches(chat):
    return await chat.world.all(f"/v1/conversations/{chat.conversation}/branches")


async def ask(chat, phrase):
    return await chat.world.get(f"/v1/calls/{chat.call}/ask", phrase=phrase)


def by_client(view):
    rows = (row for row in view["blocks"] if row.get("cause") == "client")
    return [(row["type"], row["state"], row["basis"]) for row in rows]


async def three_turns(chat):
    for city in ("Oslo", "Lima", "Baku"):
        await chat.say(f"What about {city}?", f"{city} is fine.")
    return await chat.world.said(chat.conversation)


async def blanking_agent(world, **options):
    chat = Chat(world, tools=TOOLS, **options)
    await chat.say("What is in the box?", [text("Looking."), tool_use("t1", box=1), tool_use("t2")])
    await chat.say([tool_result("t1", "a brass key"), tool_result("t2", "a map")], "Two things.")
    chat.history[1]["content"][1]["input"] = {}
    chat.history[2]["content"][0]["content"] = "[cleared]"
    await chat.say("Thanks.", "Welcome.")
    return chat


async def test_blanked_results_and_inputs_are_cleared_by_the_client(world):
    chat = await blanking_agent(world)
    transcript, view = await chat.transcript(), await chat.view()
    assert (len(transcript), await branches(chat)) == (6, [])
    assert transcript[2]["content"][0]["content"] == "a brass key"
    assert all(each["call_id"] for each in transcript[1::2])
    assert view["messages"] == world.sent[-1].passes[0].request["messages"]
    assert view["message_ids"] == [each["id"] for each in transcript[:5]]
    assert by_client(view) == [(kind, "cleared", "derived") for kind in ("tool_use", "tool_result")]
    assert [row["index"] for row in view["blocks"]] == [0, 0, 1, 2, 0, 1, 0, 0]

    cleared = (await world.get(f"/v1/calls/{chat.call}/cleared"))["data"]
    assert [each["content"] for each in cleared] == [
        transcript[1]["content"][1],
        transcript[2]["content"][0],
    ]
    assert (await world.get(f"/v1/calls/{chat.call}"))["cleared_blocks"] == 2
    assert len(await world.all("/v1/conversations", was_cleared=True)) == 1
    asked = await ask(chat, "brass key")
    assert (asked["answer"], asked["cause"]) == ("not_in_readable_text", "client")
    assert asked["certain"]
    assert [(each["state"], each["message_id"]) for each in asked["places"]] == [
        ("cleared", transcript[2]["id"])
    ]
    assert (await ask(chat, "a map"))["answer"] == "seen"
    assert len(await world.all("/v1/search", q="Looking")) == 1

    chat.world = await world.another(with_worker=False)
    chat.world.sim = world.sim
    await chat.say("From another process.", "Yes.")
    assert (len(await chat.transcript()), len(by_client(await chat.view()))) == (8, 2)
    assert await findings(world.store) == []


@sqlite_only
async def test_dropped_thinking_stays_in_the_transcript_and_is_never_reported_as_seen(world):
    chat = Chat(world, **THINKS)
    first = await chat.say("Think, then answer.", [THOUGHT, text("A "), text("reply.")])
    chat.history[-1] = assistant("A reply.")
    assert await chat.say("Go on.") == first
    reply = (await chat.transcript())[1]
    address = f"/v1/conversations/{first}/messages/{reply['id']}/history"
    last = [(await world.get(address, index=index))["data"][-1] for index in range(3)]
    states = [(each["state"], each["cause"]) for each in last]
    assert states == [("cleared", "client"), ("seen", None), ("seen", None)]


@sqlite_only
async def test_a_reply_that_comes_back_in_parts_is_one_message_with_nothing_cleared(world):
    chat = Chat(world, tools=TOOLS)
    await chat.say("Both, please.", [text("On it."), tool_use("t1"), tool_use("t2")])
    said, one, two = chat.history.pop()["content"]
    chat.history += [assistant([said, one]), user([tool_result("t1")]), assistant([two])]
    await chat.say([tool_result("t2")], "Done.")
    await chat.say("Thanks.", "Welcome.")
    transcript, view = await chat.transcript(), await chat.view()
    assert [len(each["content"]) for each in transcript[1:4]] == [3, 1, 1]
    places = [(row["message_id"][-1], row["index"]) for row in view["blocks"][1:6]]
    assert places == [("2", 0), ("2", 1), ("3", 0), ("2", 2), ("4", 0)]
    assert (by_client(view), await branches(chat), await count_conversations(world)) == ([], [], 1)
    assert await world.all("/v1/conversations", was_cleared=True) == []


@sqlite_only
async def test_a_sliding_window_leaves_the_whole_chat_and_a_native_run_sends_the_window(world):
    chat = Chat(world, user="ann", shape=lambda history: history[-3:])
    assert await three_turns(chat) == list(map(text_of, chat.history))
    (omitted,) = (await chat.view())["omitted"]
    assert (omitted["count"], omitted["cause"]) == (2, "client")
    history = await world.get(f"/v1/conversations/{chat.conversation}/ask", phrase="Oslo")
    assert history["headline"] == "It left the view: gone from call 3."

    run = await world.run(chat.conversation, "And natively?")
    sent = list(map(text_of, world.sent[-1].json["messages"]))
    assert sent == [*map(text_of, chat.history[2:]), "And natively?"]
    view = await world.get(f"/v1/calls/{run['call_ids'][0]}/view")
    assert view["omitted"] == [omitted]

    chat.shape = list  # What the client left out comes back as what it was.
    chat.history += [user("And natively?"), assistant(text_of((await chat.transcript())[-1]))]
    await chat.say("All of it again.", "Yes.")
    assert (len(await chat.transcript()), (await chat.view())["omitted"]) == (10, [])
    assert await findings(world.store) == []


async def test_a_summariser_is_a_side_request_and_its_summary_is_the_clients_text(world):
    chat = Chat(world, name="trip", system="You plan trips.")
    said = await three_turns(chat)
    world.sim.script(SUMMARY)
    await chat.send([user(f"Summarise: {json.dumps(chat.history)}")], system="You summarise.")
    side = await world.get(f"/v1/calls/{chat.call}")
    assert ([each["type"] for each in side["adjustments"]], side["message_id"]) == (
        ["side_request"],
        None,
    )
    assert await world.said(chat.conversation) == said
    assert (await world.get(f"/v1/conversations/{chat.conversation}"))["settings_version"] == 1

    chat.history = []
    await chat.say([text(f"So far: {SUMMARY}"), text("And Rome?")], "Rome too.")
    assert await world.said(chat.conversation) == [*said, "And Rome?", "Rome too."]
    view = await chat.view()
    assert view["messages"] == chat.history[:1]
    assert (by_client(view), view["omitted"][0]["count"]) == ([("text", "seen", "derived")], 6)
    assert (await ask(chat, "three cities"))["answer"] == "summary_only"
    assert (await ask(chat, "And Rome"))["answer"] == "seen"
    assert len(await world.all("/v1/search", q="Oslo is fine")) == 1

    for words in ("Natively.", "Once more."):
        await world.run(chat.conversation, words)
        assert world.sent[-1].json["messages"][0] == chat.history[0]
    assert len(world.sent[-1].json["messages"]) == 5
    assert (await branches(chat), await findings(world.store)) == ([], [])


@sqlite_only
async def test_a_summary_that_the_conversation_itself_wrote_is_no_branch(world):
    chat = Chat(world, name="trip")
    said = await three_turns(chat)
    await chat.say("Summarise all that.", f"<summary>{SUMMARY}</summary>")
    chat.history = [user(SUMMARY), *chat.history[4:6]]
    await chat.say("And Rome?", "Rome too.")
    transcript = await world.said(chat.conversation)
    assert (transcript[:6], transcript[8:]) == (said, ["And Rome?", "Rome too."])
    assert await branches(chat) == []


@sqlite_only
async def test_a_title_moves_nothing_and_a_side_request_that_goes_on_joins_the_transcript(world):
    chat = Chat(world, name="trip", system="You plan trips.")
    said = await three_turns(chat)
    titling = {"system": "You write titles.", "max_tokens": 20}
    await chat.send([*chat.history, user("A title?")], **titling)
    await chat.send([user("A title for: What about Baku?")])
    assert (await world.said(chat.conversation), await branches(chat)) == (said, [])

    chat.history, chat.settings = [], chat.settings | {"system": "You cook."}
    await chat.say("A new topic.", "Soup.")
    call = chat.call
    await chat.say("Which soup?", "Leek.")
    assert await world.said(chat.conversation) == list(map(text_of, chat.history))
    assert (await chat.transcript())[1]["call_id"] == call
    assert await findings(world.store) == []


@sqlite_only
async def test_only_an_edit_or_a_regeneration_is_a_branch(world):
    chat = Chat(world, user="ann", name="trip", shape=lambda history: history[-3:])
    said = await three_turns(chat)
    original = list(chat.history)
    chat.history = original[:4]
    await chat.say("What about Baku?", "Baku, again.")
    assert await world.said(chat.conversation) == [*said[:5], "Baku, again."]
    chat.history = original[:4]
    await chat.say("What about Bern?", "Bern is fine.")
    assert await world.said(chat.conversation) == [*said[:4], "What about Bern?", "Bern is fine."]
    chat.history = list(original)
    await chat.say("Back on the old branch.", "Yes.")
    assert await world.said(chat.conversation) == [*said, "Back on the old branch.", "Yes."]
    chat.history = []
    await chat.say("What about Oslo, in May?", "Mild.")
    assert await world.said(chat.conversation) == ["What about Oslo, in May?", "Mild."]
    assert [len(each["children"]) for each in await branches(chat)] == [2, 2, 2]


async def test_a_retried_first_call_is_in_the_conversation_that_the_client_gets(world):
    for headers in ({}, {"user": "ann"}):
        chat, question = Chat(world, **headers), [user("A secret question.")]
        world.sim.script(Fault("529"), Fault("529"), "An answer.")
        found = []
        for status in (529, 529, 200):
            await chat.send(question, status=status, max_tokens=100 + len(found))
            found.append(chat.conversation)
        assert len(set(found)) == 1
        assert await world.said(chat.conversation) == ["A secret question.", "An answer."]
        await chat.send(question)
        assert chat.conversation != found[0]

    world.sim.script(Fault("529"))
    ann, bob = Chat(world, system="The user is Ann."), Chat(world, system="The user is Bob.")
    await ann.send([user("hi")], status=529)
    assert await bob.say("hi") != ann.conversation


@sqlite_only
async def test_a_users_summariser_without_a_name_is_found_by_the_ids_that_it_quotes(world):
    chat = Chat(world, user="ann", tools=TOOLS)
    first = await chat.say("Look.", [tool_use("toolu_01Abcdefgh")])
    await chat.say([tool_result("toolu_01Abcdefgh")], "Found.")
    prompt = [user(f"Summarise: {json.dumps(chat.history)}")]
    for name in ("ann", "bob", None):
        summariser = Chat(world, user=name)
        await summariser.send(prompt)
        assert (summariser.conversation == first) == (name == "ann")
    assert len(await chat.transcript()) == 4


@sqlite_only
async def test_the_map_the_call_page_the_command_and_bundles_show_what_the_client_did(
    world, tmp_path
):
    chat = await blanking_agent(world, user="ann")
    chat.history = [user(SUMMARY), *chat.history[1:]]
    await chat.say("One more.", "Yes.")
    visitor = await Visitor.signed_in(world)
    titles = [
        each[0] for each in cells(await visitor.get(f"/console/conversations/{chat.conversation}"))
    ]
    for title in (
        "Call 2, message 3: seen",
        "Call 3, message 3: cleared",
        "Call 4, message 1: not sent",
    ):
        assert title in titles
    page = await visitor.read(f"/console/calls/{chat.call}")
    for shown in (
        "a brass key",
        "[cleared]",
        "The application",
        SUMMARY,
        "by the application itself",
    ):
        assert shown in page

    printed = await onrecord(world.variables | {"COLUMNS": "200"}, "view", chat.call)
    assert SUMMARY in printed
    assert "cleared by client" in printed

    bundle = await download(world, tmp_path / "bundle.zip", conversation=chat.conversation)
    report = " ".join(files_of(bundle)["report.html"].decode().split())
    for shown in ("removed or changed</b> 2 of", "left out by the application", SUMMARY):
        assert shown in report
    assert report.count("[cleared]") == 1
    key = (await world.get("/v1/checkpoint"))["key"]
    assert len(stranger.verify(bundle, key)) == 4


@sqlite_only
async def test_a_request_without_a_user_is_never_left_beside_a_head_that_another_may_take(world):
    ann, bob = Chat(world), Chat(world, system="You serve Bob.", max_tokens=50)
    first = await ann.say("hi", "Welcome.")
    bob.history = list(ann.history)
    assert await bob.say("I am Bob.") != await ann.say("I am Ann.") == first


@sqlite_only
async def test_native_runs_and_a_rewriting_client_take_turns_in_two_processes(world):
    chat = await blanking_agent(world, user="ann", model="claude-sonnet-4-6")
    other = await world.another(with_worker=False)
    other.sim = world.sim
    for number in range(2):
        world.sim.script("Done.")
        run = await world.run(chat.conversation, f"Natively {number}.")
        assert world.sent[-1].json["messages"][:-1] == chat.history
        view = await world.get(f"/v1/calls/{run['call_ids'][0]}/view")
        assert len(by_client(view)) == 2 + number
        chat.history += [user(f"Natively {number}."), assistant([text("Done.")])]
        chat.history[2]["content"][1]["content"], chat.world = "[cleared]", other
        await chat.say(f"And back {number}.", "Fine.")
    context = await world.get(f"/v1/conversations/{chat.conversation}/context")
    assert context["request"]["messages"] == chat.history
    assert (len(await chat.transcript()), await findings(world.store)) == (14, [])


@sqlite_only
async def test_a_native_summary_replaces_what_the_client_last_sent(world):
    chat = Chat(
        world, user="ann", shape=lambda history: [user(SUMMARY)] * (len(history) > 3) + history[-3:]
    )
    await three_turns(chat)
    address = f"/v1/conversations/{chat.conversation}"
    await world.post(f"{address}/compact", {"keep_last_turns": 1})
    summarised = list(map(text_of, world.sent[-1].json["messages"]))
    assert summarised == [SUMMARY, "What about Lima?", "Lima is fine."]
    await world.run(chat.conversation, "And now?")
    sent = list(map(text_of, world.sent[-1].json["messages"]))
    assert sent == ["", "What about Baku?", "Baku is fine.", "And now?"]
    assert await findings(world.store) == []


@sqlite_only
async def test_a_dated_system_prompt_and_a_changing_limit_make_no_side_request(world):
    chat = Chat(world, name="trip")
    for minute in range(3):
        system = f"You plan trips for our customers. It is 9:0{minute}."
        await chat.say(f"Question {minute}?", "Yes.", system=system, max_tokens=900 - minute)
        assert await world.said(chat.conversation) == list(map(text_of, chat.history))


@sqlite_only
async def test_a_tool_selector_that_is_sent_each_prompt_is_a_side_request(world):
    chat = Chat(world, name="trip", tools=TOOLS)
    said = await three_turns(chat)
    selecting = {"system": "Select tools.", "tools": [TOOLS[0] | {"name": "select"}]}
    for prompt in (chat.history[0], user("What about Rome?")):
        await chat.send([prompt], **selecting)
    assert (await world.said(chat.conversation), await branches(chat)) == (said, [])


@sqlite_only
@pytest.mark.parametrize("stand_in", ["[REDACTED_EMAIL]", "<email_hash:1a2b>", "bob@****.com"])
async def test_a_redacted_reply_is_no_branch(world, stand_in):
    chat = Chat(world, name="trip")
    chat.shape = lambda history: json.loads(json.dumps(history).replace("bob@inn.com", stand_in))
    for city in ("Oslo", "Lima", "Baku"):
        await chat.say(f"Who books {city}?", f"For {city}, write to bob@inn.com today.")
    assert await world.said(chat.conversation) == list(map(text_of, chat.history))
    assert await branches(chat) == []
    assert (await ask(chat, "bob@inn.com"))["answer"] == "not_in_readable_text"
    assert (await ask(chat, "For Lima, write to"))["answer"] == "seen"

    await chat.send([*chat.history[:-1], assistant("Ask [somebody] else."), user("Who?")])
    assert len(await branches(chat)) == 1


@sqlite_only
async def test_a_window_that_shrinks_to_the_prompt_is_no_branch(world):
    chat = Chat(world, name="trip", shape=lambda history: history[-3:])
    await three_turns(chat)
    chat.shape = lambda history: history[-1:]
    for city in ("Rome", "Graz"):
        await chat.say(f"And what of {city}?", f"{city} is fine.")
    assert await world.said(chat.conversation) == list(map(text_of, chat.history))
    assert (await chat.view())["omitted"][0]["count"] == 8
