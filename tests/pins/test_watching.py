"""At the gateway a pin is a watch: the request stays as it is, and the first loss is flagged."""

import asyncio
from contextlib import suppress

import httpx2

from store.calls import calls
from store.records import ids
from store.records.callers import WORKER
from store.simulator import Fault
from tests.pins.support import ALLERGY, SETTINGS, losses, pin, pins
from tests.support.api import eventually
from tests.support.edits import clearing, edits
from tests.support.gateway import Chat
from tests.support.messages import tool_result, tool_use, user
from tests.support.verified import findings
from tests.support.world import sqlite_only

BETA = "context-management-2025-06-27"


async def use_tool(chat, name, result):
    call = f"toolu_{len(chat.history)}"
    await chat.say(f"Use {name}.", [tool_use(call, name)])
    await chat.say([tool_result(call, result)], "Noted.")


async def test_the_first_call_that_lost_a_watched_result_is_flagged(world, quick_changes):
    await world.set_policy(pin_tools=["profile"])
    chat = Chat(world, name="chat", betas=BETA, **SETTINGS, **edits(clearing(after=1, keep=1)))
    await use_tool(chat, "profile", ALLERGY)
    assert [each["lost"] for each in await pins(world, chat.conversation)] == [None]
    await use_tool(chat, "lookup", "A recipe. " * 30)
    first = chat.call
    await chat.say("Dinner?")
    (made,) = await pins(world, chat.conversation)
    assert made["lost"] == {"reason": "cleared", "call_id": first}
    flagged = {c["id"]: c["lost_pin_ids"] for c in await world.calls(chat.conversation)}
    assert {call: lost for call, lost in flagged.items() if lost} == {first: [made["id"]]}
    assert await losses(world) == [
        {"conversation_id": chat.conversation, "pin_id": made["id"], "call_id": first}
    ]
    assert await findings(world.store) == []


@sqlite_only
async def test_a_call_whose_process_is_lost_cannot_be_shown_to_have_had_a_pin(world):
    chat = Chat(world, name="chat")
    await chat.say(ALLERGY, "Noted.")
    await pin(world, chat.conversation, text=ALLERGY)
    world.sim.script(Fault("stall", after=1, seconds=1))
    body = chat.settings | {"messages": [*chat.history, user("Dinner?")], "stream": True}
    sending = asyncio.create_task(world.request("POST", "/v1/messages", body, headers=chat.headers))
    await eventually(lambda: len(world.sent) == 2)
    conversation = ids.parse_conversation(chat.conversation)
    await world.store.change(WORKER, conversation, lambda change: calls.give_up(change, 2))
    (made,) = await pins(world, chat.conversation)
    assert made["lost"] == {"reason": "no_response", "call_id": ids.call_id(conversation, 2)}
    with suppress(httpx2.TransportError):
        await sending


@sqlite_only
async def test_a_result_whose_fate_is_a_guess_is_flagged(world, quick_changes):
    await world.set_policy(pin_tools=["profile"])
    chat = Chat(world, name="chat", betas=BETA, **SETTINGS, **edits(clearing(after=2, keep=1)))
    await use_tool(chat, "profile", "No nuts.")
    for _ in range(2):
        await use_tool(chat, "lookup", "A recipe. " * 30)
    assert (await pins(world, chat.conversation))[0]["lost"]["reason"] == "unproven"


@sqlite_only
async def test_what_the_application_drops_is_flagged_even_after_a_call_without_an_answer(world):
    chat = Chat(world, name="chat", system="Never serve shellfish.")
    for words in (ALLERGY, "Second."):
        await chat.say(words, "Noted.")
    await pin(world, chat.conversation, message_id=(await chat.transcript())[0]["id"])
    await pin(world, chat.conversation, text="Never serve shellfish.")
    await pin(world, chat.conversation, text="Second.")
    await chat.say("Third.", "Noted.")
    assert await losses(world) == []
    world.sim.script(Fault("cut", after=0))
    with suppress(httpx2.TransportError):
        body = chat.settings | {"messages": [*chat.history, user("Fourth.")]}
        await world.request("POST", "/v1/messages", body, headers=chat.headers)
    chat.shape = lambda history: history[2:]
    await chat.say("Fourth.")
    block, in_system, in_message = await pins(world, chat.conversation)
    assert block["lost"] == {"reason": "client", "call_id": chat.call}
    assert in_system["lost"] is None
    assert in_message["lost"]["reason"] == "no_response"

    await world.run(chat.conversation, "Natively, now.")
    assert ALLERGY in world.sent[-1].passes[-1].text
