"""Stateless requests become conversations: the right ones, with only what is new added."""

import asyncio
import threading

from store.records import spans
from store.simulator import Reply
from tests.support.api import eventually
from tests.support.edits import COMPACTING
from tests.support.gateway import Chat, count_conversations
from tests.support.messages import (
    TOOLS,
    assistant,
    text,
    text_of,
    tool_result,
    tool_use,
    user,
    with_moving_marker,
)
from tests.support.verified import findings
from tests.support.world import sqlite_only

THREADS = "message-threads-2026-08-12,thinking-binding-controls-2026-08-01"


async def texts(chat):
    return await chat.world.said(chat.conversation)


async def test_the_same_content_in_any_form_is_the_same_message(world):
    chat = Chat(world, shape=with_moving_marker, tools=TOOLS)
    first = await chat.say("What is in the box?", [text("Looking."), tool_use("t1", where=None)])
    chat.world = await world.another(with_worker=False)
    chat.world.sim, chat.shape = world.sim, list
    call = {"caller": {"type": "direct"}, **dict(reversed(chat.history[1]["content"][1].items()))}
    chat.history[1] = {"content": [text("Looking.") | {"citations": None}, call]}
    chat.history[1]["role"] = "assistant"
    assert await chat.say([tool_result("t1", "a key")], "A key.") == first
    chat.world, chat.shape = world, with_moving_marker
    chat.history[2] = user([tool_result("t1", [text("a key")]) | {"is_error": False}])
    chat.history[3] = assistant("A key.")
    assert await chat.say("Thanks.", "Welcome.") == first

    transcript = await chat.transcript()
    assert [message["id"].rpartition("_")[2] for message in transcript] == list("123456")
    assert [message["origin"] for message in transcript] == ["gateway", "model"] * 3
    view = await chat.view()
    assert view["message_ids"] == [message["id"] for message in transcript[:5]]
    assert view["omitted"] == []
    assert (await world.get(f"/v1/conversations/{first}"))["settings_version"] == 1
    assert await findings(world.store) == []


@sqlite_only
async def test_a_user_may_edit_and_trim_but_a_request_without_one_only_goes_on(world):
    for name in ("ann", None):
        chat = Chat(world, user=name)
        for number in range(3):
            first = await chat.say(f"This is question number {number}.", f"Answer {number}.")
        original, found = list(chat.history), []
        for history in (original[2:], original[:2], [user("(shortened)"), *original[1:]]):
            chat.history = list(history)
            found.append(await chat.say(f"Question {len(found)}.", f"Fine, {len(found)}."))
        assert found.count(first) == (3 if name else 0)
    assert await findings(world.store) == []


@sqlite_only
async def test_clients_that_keep_less_than_they_got_stay_in_their_conversation(world):
    def text_only(history):
        return [{"role": each["role"], "content": text_of(each)} for each in history]

    def with_passages(history):
        return [*history[:-1], user(f"Passages: ... {history[-1]['content']}")]

    for shape, thinking in ((text_only, "adaptive"), (with_passages, "disabled")):
        chat = Chat(
            world, user="ann", shape=shape, thinking={"type": thinking}, model="claude-sonnet-4-6"
        )
        found = set()
        for number in range(3):
            thought = [{"type": "thinking", "thinking": "Hm."}] * (shape is text_only)
            answer = text(f"{shape.__name__} {number}. " * 20)
            found.add(await chat.say(f"Question {number}", [*thought, answer]))
        assert len(found) == 1
        assert len(await chat.transcript()) == 6
        assert [row["state"] for row in (await chat.view())["blocks"]].count("seen") >= 3


@sqlite_only
async def test_a_client_that_drops_thinking_does_not_have_its_history_read_again(
    world, monkeypatch
):
    chat, overlapping, starts = Chat(world), spans.overlapping, []

    async def noting(database, conversation, low, high):
        starts.append(low)
        return await overlapping(database, conversation, low, high)

    for number in range(4):
        if number == 3:
            monkeypatch.setattr(spans, "overlapping", noting)
        await chat.say(f"Question {number}", [{"type": "thinking", "thinking": "Hm."}, text("A.")])
        chat.history[-1] = assistant("A.")
    assert 1 not in starts
    assert await texts(chat) == list(map(text_of, chat.history))
    assert await findings(world.store) == []


@sqlite_only
async def test_two_people_who_said_hi_are_never_joined(world):
    ann, bob = Chat(world), Chat(world)
    greeted = {await ann.say("hi", "Hello!"), await bob.say("hi", "Hello!")}
    own = [await ann.say("I am Ann.", "Noted."), await bob.say("I am Bob.", "Noted.")]
    assert len({*greeted, *own}) == 4
    for _ in range(2):
        assert [await chat.say("ok", "Good.") for chat in (ann, bob)] == own

    cy, dee = Chat(world), Chat(world)
    first = await cy.say("hey", "Hey there!")
    dee.history = list(cy.history)  # Her greeting came before the gateway did.
    assert await cy.say("I am Cy.", "Noted.") == first
    assert await dee.say("I am Dee.", "Noted.") != first

    thinkers = [Chat(world), Chat(world)]
    for chat in thinkers:
        await chat.say("yo", [{"type": "thinking", "thinking": f"{id(chat)}"}, text("Yo!")])
    own = [chat.conversation for chat in thinkers]
    assert [await chat.say("Go on.") for chat in thinkers] == own

    eve = Chat(world)
    eve.history = [user("Something else entirely."), assistant("Sure."), *cy.history[2:]]
    assert await eve.say("More?") != first


@sqlite_only
async def test_a_long_greeting_or_a_few_stock_phrases_do_not_join_two_people(world):
    ann, bob = Chat(world), Chat(world)
    first = await ann.say("hi", "Welcome to the shop, where I can help with orders. " * 6)
    bob.history = list(ann.history)  # The application keeps its greeting in a cache.
    assert await ann.say("I am Ann.", "Noted.") == first
    assert await bob.say("I am Bob.", "Noted, Bob.") != first

    cy, dee = Chat(world), Chat(world)
    for said, answer in (("hey", "Hello!"), ("I am Cy.", "Noted."), ("thanks", "Any time.")):
        first = await cy.say(said, answer)
    dee.history = [*cy.history[:2], user("I am Dee."), *cy.history[3:]]  # From before the gateway.
    assert await dee.say("One more thing.") != first


@sqlite_only
async def test_a_reply_that_is_pasted_into_other_prompts_does_not_join_them(world):
    author = Chat(world)
    for topic in ("trains", "ferries"):
        await author.say(f"Write all of this about {topic}.", f"All about {topic}. " * 20)
    old_prompt, old_reply, prompt, reply = author.history
    found = [author.conversation]
    for example in (
        [user("Show me the house style."), reply],
        [user("hi"), reply],
        [reply],
        [user("Two examples follow."), assistant("Go on."), prompt, reply],
        [user("Show me the house style."), old_reply],
        [user("An example follows."), old_prompt, old_reply],
    ):
        for person in ("Ann", "Bob"):
            chat = Chat(world)
            chat.history = list(example)
            found.append(await chat.say(f"Now one for {person}.", f"Number {len(found)}."))
            assert await chat.say("Shorter, please.") == found[-1]
    assert await author.say("And buses?") == found[0]
    chat.history = [prompt, reply]
    found.append(await chat.say("An exchange from the middle is an example too."))
    assert len(set(found)) == len(found)


@sqlite_only
async def test_a_client_that_replaces_its_history_with_a_note_stays_in_its_conversation(world):
    agent = Chat(world, tools=TOOLS)
    first = await agent.say("What is in the box?", [tool_use("t1")])
    agent.history[0] = user("(So far: a question.)")
    assert await agent.say([tool_result("t1")]) == first

    named = Chat(world, user="ann")
    first = await named.say("Tell me something long.", "Long. " * 100)
    named.history[0] = user("(So far: a request.)")
    assert await named.say("Go on.") == first


@sqlite_only
async def test_a_number_that_javascript_has_rewritten_is_the_same_number(world):
    chat = Chat(world, tools=TOOLS)
    first = await chat.say(
        "Convert a metre.", [tool_use("t1", metres=1.0, steps=[2.0, 0.5, 1e300])]
    )
    chat.history[1] = assistant([tool_use("t1", metres=1, steps=[2, 0.5, 1e300])])
    assert await chat.say([tool_result("t1")]) == first
    assert [each["origin"] for each in await chat.transcript()] == ["gateway", "model"] * 2


async def test_names_ids_users_and_tenants_keep_conversations_apart(world):
    stranger = await world.caller("app", "other")
    stranger.sim = world.sim
    ann = Chat(world, metadata={"user_id": "ann"})
    first = await ann.say("Tell me something long.", "Long. " * 100)
    for other in (Chat(world, user="bob"), Chat(world), Chat(stranger, user="ann")):
        other.history = list(ann.history)
        assert await other.say("Go on.") != first
    assert await ann.say("Go on.") == first

    named = [Chat(world, name="ticket 7", user=each) for each in ("ann", "ann", "bob")]
    ids = [await chat.say(f"Topic {number}") for number, chat in enumerate(named)]
    assert ids[0] == ids[1] != ids[2]
    found = await world.get(f"/v1/conversations/{ids[0]}")
    assert (found["name"], found["user"], found["source"]) == ("ticket 7", "ann", "gateway")
    assert await Chat(world, name=first).say("By its id.") == first

    sent, body = len(world.sent), ann.settings | {"messages": [user("Hi")], "metadata": {}}
    by_id = {"onrecord-conversation": first}
    await stranger.post("/v1/messages", body, headers=by_id, status=404)
    await world.post("/v1/messages", body, headers=by_id | {"onrecord-user": "bob"}, status=404)
    assert len(world.sent) == sent

    await world.delete(f"/v1/conversations/{first}")
    assert await ann.say("After it was hidden.") != first
    await world.erase(ids[2])
    assert await named[2].say("After it was erased.") != ids[2]


@sqlite_only
async def test_dropping_what_a_summary_covers_continues_the_transcript(world):
    chat = Chat(world, betas="compact-2026-01-12", context_management={"edits": [COMPACTING]})
    first = await chat.say("The first question of many.", "One.")
    await chat.say("Two?", [{"type": "compaction", "content": "So far: one."}, text("Two.")])
    await chat.say("Three?", "Three.")
    assert (await chat.view())["omitted"] == []
    whole = chat.history
    chat.history = whole[3:]
    for number in ("Four", "Five"):
        assert await chat.say(f"{number}?", f"{number}.") == first
        transcript = await chat.transcript()
        (omitted,) = (await chat.view())["omitted"]
        assert (omitted["count"], omitted["reason"]) == (3, "compacted")
        assert omitted["summary_id"] == transcript[3]["id"]
    chat.history = whole[:3] + chat.history
    await chat.say("Six?", "Six.")
    assert (await chat.view())["omitted"] == []
    assert (await chat.transcript())[:10] == transcript

    chat = Chat(world, user="ann", betas="compact-2026-09-04", system="Be brief.")
    first = await chat.say("Something to be summarised.", "One.")
    await chat.say("A turn to keep.", "Kept.")
    summary = await chat.send(chat.history[:2], compaction={"type": "summarize"})
    chat.history = [assistant(summary.json()["content"]), *chat.history[2:]]
    assert await chat.say("After the swap.", "Fine.") == first
    assert (await texts(chat))[1:] == [
        "One.",
        "A turn to keep.",
        "Kept.",
        "",
        "After the swap.",
        "Fine.",
    ]
    assert [each["count"] for each in (await chat.view())["omitted"]] == [2]
    assert (await world.run(first, "And natively?"))["status"] == "completed"
    assert await findings(world.store) == []


async def test_a_thread_is_joined_to_its_parent_so_that_the_view_is_whole(world):
    def after(response):
        return {"type": "continue", "previous_message_id": response.json()["id"]}

    chat = Chat(world, betas=THREADS)
    created = await chat.send([user("One")], thread={"type": "create"}, system="Hm.", tools=TOOLS)
    second = await chat.send([user("Two")], thread=after(created))
    chat.world = await world.another(with_worker=False)
    await chat.send([user("Three")], thread=after(second))
    view, seen = await chat.view(), world.sent[-1].passes[0].request
    assert (view["messages"], view["system"], view["tools"]) == (seen["messages"], "Hm.", TOOLS)
    assert len(await chat.transcript()) == 6
    found = await world.get(f"/v1/conversations/{chat.conversation}")
    assert (found["settings_version"], found["settings"]["system"]) == (1, "Hm.")

    body = chat.settings | {"messages": [user("Hi")], "thread": after(second)}
    unknown = body | {"thread": {"type": "continue", "previous_message_id": "msg_1"}}
    for api, request in ((await world.caller("app", "other"), body), (world, unknown)):
        error = (await api.post("/v1/messages", request, status=404))["error"]
        assert error["details"] == {"error_code": "thread_not_found"}
    assert (len(world.sent), await count_conversations(world)) == (3, 1)
    assert await findings(world.store) == []


@sqlite_only
async def test_native_runs_and_the_gateway_take_turns_in_one_conversation(world):
    chat = Chat(world, user="ann", system="Be brief.", stream=False)
    conversation = await chat.say("Through the gateway first.", "One.")
    world.sim.script("Two.")
    await world.run(conversation, "Now natively.")
    assert text_of({"content": world.sent[-1].json["system"]}) == "Be brief."
    chat.history += [user("Now natively."), assistant("Two.")]
    assert await chat.say("And back.", "Three.") == conversation
    assert (await chat.transcript())[-1]["id"].endswith("_6")

    hold = threading.Event()
    world.sim.script(Reply("From the run.", hold=hold))
    running = asyncio.create_task(world.run(conversation, "A slow one."))
    await eventually(lambda: len(world.sent) == 4)
    assert await chat.say("Meanwhile.", "Aside.", system="Other.") == conversation
    aside = (await world.get(f"/v1/calls/{chat.call}"))["message_id"]
    hold.set()
    await running
    assert (await texts(chat))[-3:] == ["Three.", "A slow one.", "From the run."]
    assert text_of((await world.messages(conversation, head=aside))[-1]) == "Aside."
    assert await findings(world.store) == []
