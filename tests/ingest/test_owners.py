"""The policy that requires a user, and giving an ownerless conversation its user."""

import json

import pytest

from store.search import packing
from tests.console.visiting import Visitor, words
from tests.support.api import code_of
from tests.support.commands import onrecord
from tests.support.gateway import Chat
from tests.support.messages import SETTINGS, user
from tests.support.verified import findings
from tests.support.world import sqlite_only

REPLY = "Take the night train from Zurich, and change at Linz. " * 5


async def assign(caller, conversation, name="ann", status=200):
    path = f"/v1/conversations/{conversation}/user"
    return await caller.post(path, {"user": name}, status=status)


async def found(caller, words):
    return {hit["conversation_id"] for hit in (await caller.get("/v1/search", q=words))["data"]}


@sqlite_only
@pytest.mark.usefixtures("quick_changes")
async def test_with_the_policy_nothing_new_is_stored_without_a_user(world):
    earlier = await Chat(world, name="old").say("Hello")
    owned = await world.create(user="ann")
    await world.set_policy(require_user=True)
    body, sent = SETTINGS | {"messages": [user("Hi")]}, len(world.sent)

    refused = [
        await world.post("/v1/conversations", {"settings": SETTINGS}, status=400),
        await world.post(f"/v1/conversations/{earlier}/fork", {}, status=400),
        await world.post("/v1/messages", body, status=400),
        await world.post("/v1/messages", body, status=400, headers={"onrecord-parent": "new"}),
        await world.post(
            "/v1/messages", body, status=400, headers={"onrecord-conversation": "old"}
        ),
    ]
    assert set(map(code_of, refused)) == {"user_required"}
    imported = await world.request("POST", "/v1/imports", json.dumps(body).encode())
    assert "requires a user" in imported.text
    assert len(world.sent) == sent
    assert len(await world.all("/v1/conversations")) == 2

    await world.post("/v1/messages", body | {"metadata": {"user_id": "bob"}})
    await world.post("/v1/messages", body, headers={"onrecord-conversation": owned})
    await world.create(parent_conversation_id=owned)


async def test_an_assigned_conversation_is_its_users_in_every_way(world):
    chat = Chat(world)
    conversation = await chat.say("How do I get to Vienna?", REPLY)
    await world.patch(f"/v1/conversations/{conversation}", {"title": "Holiday"})
    child = await world.create(parent_conversation_id=conversation)
    await packing.pack_all(world.store)
    ann, other = await world.mint("ann"), await world.another()
    await other.get(f"/v1/conversations/{conversation}")
    assert len(await world.all("/v1/conversations", ownerless=True)) == 2

    report = await assign(world, conversation)

    assert (await other.get(f"/v1/conversations/{conversation}"))["user"] == report["user"] == "ann"
    assert {each["id"] for each in await ann.all("/v1/conversations")} == {conversation, child}
    assert await world.all("/v1/conversations", ownerless=True) == []
    for _ in range(2):
        assert await found(ann, "Vienna") == {conversation}
        await packing.pack_all(world.store)
    usage = (await world.get("/v1/usage", group_by="user"))["data"]
    assert [(row["key"], row["cost_usd"]) for row in usage] == [("ann", report["cost_usd"])]
    logged = await world.all("/v1/access-log", kind="user_assigned")
    assert {entry["conversation_id"] for entry in logged} == {conversation, child}

    stranger = Chat(world)
    stranger.history = list(chat.history)
    assert await stranger.say("And from Bern?") != conversation
    chat.headers["onrecord-user"] = "ann"
    assert await chat.say("And back?") == conversation
    assert await findings(world.store) == []
    assert len((await world.erase_user("ann"))["erased"]) == 2
    assert await findings(world.store) == []


@sqlite_only
async def test_a_user_is_given_once_by_an_admin_and_to_a_whole_family(world):
    await Chat(world, name="trip", user="bob").say("Hello")
    conversation = await Chat(world, name="trip").say("Hello")
    child = await world.create(parent_conversation_id=conversation)

    await assign(await world.caller("app"), conversation, status=403)
    await assign(world, conversation, "", status=400)
    assert code_of(await assign(world, child, status=409)) == "is_child"
    assert code_of(await assign(world, conversation, "bob", status=409)) == "name_taken"
    for _ in range(2):
        await assign(world, conversation)
    assert code_of(await assign(world, conversation, "eve", status=409)) == "has_user"
    assert len(await world.all("/v1/access-log", kind="user_assigned")) == 2
    assert await Chat(world, name="trip", user="ann").say("Hello") == conversation


@sqlite_only
async def test_the_command_and_the_console_assign_a_user(world):
    first, second = await world.create(), await world.create()
    await onrecord(world.variables, "assign-user", first, "ann")
    assert "another user" in await onrecord(world.variables, "assign-user", first, "bob", code=1)

    visitor, page = await Visitor.signed_in(world), f"/console/conversations/{second}/user"
    assert page in await visitor.get(f"/console/conversations/{second}")
    assert "cannot be undone" in words(await visitor.get(page))
    await visitor.post(page, 303, user="ann")
    assert "It belongs to ann" in words(await visitor.get(page))
    assert len(await world.all("/v1/conversations", user="ann")) == 2
