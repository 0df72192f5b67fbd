"""Telling what an application asks beside a chat from what a person says in it."""

import pytest

from tests.support.gateway import Chat, count_conversations
from tests.support.messages import TOOLS, text_of, tool_use, user
from tests.support.verified import findings
from tests.support.world import sqlite_only

pytestmark = sqlite_only

QUESTION = "What is there to see in Oslo in early May?"
OTHER_MODEL = "claude-opus-5-5"
SELECTOR = {"system": "Select tools.", "tools": [TOOLS[0] | {"name": "ToolSelectionResponse"}]}


async def record(chat):
    path = f"/v1/conversations/{chat.conversation}/branches"
    return await chat.world.said(chat.conversation), await chat.world.all(path)


@pytest.mark.parametrize(
    ("prompt", "settings"),
    [
        (QUESTION, SELECTOR),
        (QUESTION, {"system": "Write a short title for the conversation that begins so."}),
        (f"Generate a 3-5 word title summarizing the chat history: {QUESTION}", {}),
        ("<role>\nContext Extraction Assistant\n</role>\n\nMessages to summarize: ...", {}),
    ],
    ids=["selector", "title-in-system", "title-in-prompt", "langchain-summariser"],
)
async def test_a_side_request_that_comes_first_leaves_nothing(world, prompt, settings):
    chat = Chat(world, name="trip")
    for _ in range(2):
        await chat.send([user(prompt)], **settings)
    await chat.say(QUESTION, "The fjord.")
    await chat.send([user(prompt)], **settings)
    assert await record(chat) == ([QUESTION, "The fjord."], [])
    assert await findings(world.store) == []


@pytest.mark.parametrize(
    ("name", "prompt"),
    [
        ("book", "Suggest a title for a conversation about books."),
        ("job", "Which job title fits? I liked the conversation with my boss."),
        (None, "A title for this chat?"),
        ("bare", "Suggest a title for this conversation"),
        ("greeting", "Hi! What title does this chat have?"),
    ],
)
async def test_a_first_question_about_a_title_is_a_turn(world, name, prompt):
    chat = Chat(world, name=name)
    await chat.say(prompt, "Small Talk.")
    assert await record(chat) == ([prompt, "Small Talk."], [])


async def test_a_first_side_request_that_goes_on_joins_with_its_call(world):
    chat = Chat(world, name="trip")
    await chat.say(f"What title would this chat have: {QUESTION}", "None yet.")
    call = chat.call
    assert await chat.transcript() == []
    await chat.say("Why not?", "It is new.")
    assert await record(chat) == (list(map(text_of, chat.history)), [])
    assert (await chat.transcript())[1]["call_id"] == call
    assert await findings(world.store) == []


async def test_a_question_that_the_first_request_quoted_is_a_turn(world):
    chat = Chat(world, name="trip")
    await chat.send([user(f"Gib dem einen Namen: {QUESTION}")], model=OTHER_MODEL)
    await chat.say(QUESTION, "The fjord.", system="You plan trips.")
    assert await world.said(chat.conversation) == [QUESTION, "The fjord."]


async def test_a_chat_that_is_routed_to_another_assistant_each_turn_has_every_question(world):
    chat = Chat(world, name="trip")
    for settings in (
        {"system": "You greet.", "tools": TOOLS},
        {"system": "You plan trips."},
        {"system": "You do the billing.", "model": OTHER_MODEL},
        {"system": "You are brief.", "max_tokens": 300},
    ):
        await chat.say(f"Question {len(chat.history)}?", "Yes.", **settings)
        assert await record(chat) == (list(map(text_of, chat.history)), [])


@pytest.mark.parametrize("sizes", [(1, 1, 1), (3, 3, 3, 1, 1)], ids=["no-history", "window"])
async def test_a_lone_question_with_passages_in_its_system_prompt_is_a_turn(world, sizes):
    chat = Chat(world, name="trip")
    for size, city in zip(sizes, ("Oslo", "Lima", "Baku", "Rome", "Graz"), strict=False):
        chat.shape = lambda history, size=size: history[-size:]
        await chat.say(f"{city}?", f"{city} is fine.", system=f"{city} is a city. Use that.")
        assert (await world.said(chat.conversation))[-2:] == [f"{city}?", f"{city} is fine."]


@pytest.mark.parametrize(
    ("system", "edit"), [("You plan trips.", "And Lima?"), ("", QUESTION.replace("May", "June"))]
)
async def test_an_edit_of_the_first_question_for_another_model_is_a_turn(world, system, edit):
    chat = Chat(world, name="trip", **({"system": system} if system else {}))
    await chat.say(QUESTION, "The fjord.")
    await chat.say("And then?", "The park.")
    chat.history = []
    await chat.say(edit, "The coast.", model=OTHER_MODEL)
    assert await world.said(chat.conversation) == [edit, "The coast."]


async def test_checks_and_a_tools_own_call_stay_out_of_the_transcript(world):
    chat = Chat(world, name="trip", system="You plan trips.")
    await chat.say(QUESTION, "The fjord.")
    await chat.send([user("And Lima?")], system="Classify this as safe or not.")
    await chat.send([user("And Lima?")], system="Sicher?", max_tokens=5)
    await chat.send([*chat.history, user("Ein Name?")], system="Du benennst.", max_tokens=30)
    await chat.send([*chat.history, user("Go.")], system="You summarise.", model=OTHER_MODEL)
    await chat.say("And Lima?", [tool_use("t1")], tools=TOOLS)
    await chat.send([user("Make up a forecast.")])
    assert await record(chat) == ([QUESTION, "The fjord.", "And Lima?", ""], [])


async def test_an_edit_at_the_start_of_a_long_first_question_is_a_turn(world):
    rest = "and we have three days in Oslo with two children. What should we see, and where?"
    chat = Chat(world, name="trip")
    await chat.say(f"We come in May {rest}", "The fjord.")
    await chat.say("And then?", "The park.")
    chat.history = []
    await chat.say(f"We come in June {rest}", "The coast.")
    assert await world.said(chat.conversation) == [f"We come in June {rest}", "The coast."]


@pytest.mark.parametrize("system", [{}, {"system": "You plan trips."}], ids=["bare", "system"])
@pytest.mark.parametrize("name", ["trip", None])
async def test_a_summariser_that_is_not_sent_the_last_twenty_messages_is_beside_the_chat(
    world, name, system
):
    chat, said = Chat(world, name=name, user="ann", **system), []
    summariser = Chat(world, name=name, user="ann")
    for turn in range(19):
        if turn in (13, 16):
            old = "\n".join(map(text_of, chat.history[:-20]))
            summary = f"They spoke of {turn} places, and liked each."
            world.sim.script(summary)
            await summariser.send([user(f"Extract what matters from these messages:\n{old}")])
            chat.history[:-20] = [user(f"So far: {summary}")]
        said += [f"What is there to see in place {turn}?", f"Place {turn} has a fine old park."]
        await chat.say(*said[-2:])
    assert await record(chat) == (said, [])
    assert await count_conversations(world) == 1
