"""An imported record is read whole: its user, its reply, and nothing of the log as a setting."""

import pytest

from tests.support.gateway import Chat
from tests.support.logs import chat, lines, refusal, reply, request, stored
from tests.support.messages import SETTINGS, assistant, user
from tests.support.world import sqlite_only

pytestmark = sqlite_only


def row(name, owner, role, content, **fields):
    return {"conversation": name, "user": owner, "role": role, "content": content, **fields}


def as_body(owner):
    return [{"user": owner, "messages": [user(f"I am {owner}"), assistant("Hello")]}]


def as_exchanges(owner):
    pair = {"request": request(user(f"I am {owner}")), "response": reply("Hello", owner)}
    return [{"user": owner, "exchanges": [pair]}]


def as_rows(owner):
    return [row("c", owner, "user", f"I am {owner}"), row("c", owner, "assistant", "Hello")]


def as_unnamed_rows(owner):
    return [{"userId": owner} | each for each in (user(f"I am {owner}"), assistant("Hello"))]


def as_marked_messages(owner):
    return [{"messages": as_unnamed_rows(owner)}]


def as_labelled_body(owner):
    return [{"metadata": {"user": owner, "plan": "pro"}, "messages": as_body(owner)[0]["messages"]}]


@pytest.mark.parametrize(
    "shape", [as_body, as_exchanges, as_rows, as_unnamed_rows, as_marked_messages, as_labelled_body]
)
async def test_each_record_goes_to_its_own_user(world, shape):
    both = [record for two in zip(shape("u-1"), shape("u-2"), strict=True) for record in two]
    await world.post("/v1/imports?user=u-2", lines(both))
    assert await stored(world) == [(each, [f"I am {each}", "Hello"]) for each in ("u-1", "u-2")]

    for conversation in await world.all("/v1/conversations"):
        assert (
            "user" not in (await world.get(f"/v1/conversations/{conversation['id']}"))["settings"]
        )
        assert not any(each["other_fields"] for each in await world.messages(conversation["id"]))
    await world.erase_user("u-1")
    assert await stored(world) == [("u-2", ["I am u-2", "Hello"])]


async def test_a_reply_without_a_user_goes_with_its_conversation_unless_that_has_several(world):
    own = [row(7, 17.0, "user", "Mine"), row("7", None, "assistant", "Yours")]
    shared = [
        row("s", "a", "user", "A"),
        row("s", "b", "user", "B"),
        row("s", "", "assistant", "?"),
    ]
    report = await world.post("/v1/imports", lines(own + shared))
    assert await stored(world) == [("17", ["Mine", "Yours"])]
    assert [bad["line"] for bad in report["bad_lines"]] == [5]


async def test_messages_beside_a_response_are_a_call(world):
    record = request(user("Open?")) | {"response": reply("Until six."), "user_id": "u-1"}
    record |= {"created_at": "2026-03-05 10:00:00+00", "latency_ms": 812}
    report = await world.post("/v1/imports", lines([record]))
    assert (report["calls"], report["ignored_fields"]) == (1, {"latency_ms": 1})
    assert await stored(world) == [("u-1", ["Open?", "Until six."])]
    (conversation,) = report["conversation_ids"]
    assert (await world.get(f"/v1/conversations/{conversation}"))["settings"] == SETTINGS
    (call,) = await world.calls(conversation)
    assert float(call["cost_usd"]) > 0
    assert call["started_at"].startswith("2026-03-05T10:00:00")


async def test_what_may_be_an_owner_or_a_reply_is_refused(world):
    history, (pair,) = {"messages": [user("Hi")]}, chat(1)
    for record, cause in [
        (history | {"customer_id": 7}, "`customer_id` may say whose"),
        (pair | {"context": {"user_id": "u-1"}}, "`context.user_id` may say whose"),
        (user("Hi") | {"email": "a@example.com"}, "`email` may say whose"),
        (history | {"user": "a", "user_id": "b"}, "user and user_id differ"),
        (history | {"user": {"id": "a"}}, "an id must be"),
        (history | {"output": "Hello"}, "`output` may hold a reply"),
        (history | {"response": "Hello"}, "response"),
        (history | pair, "expected one of"),
        ({"user": "a", "messages": [user("Hi") | {"user": "b"}]}, "more than one user"),
    ]:
        assert cause in await refusal(world, lines([record]))
    assert "UTF-8" in await refusal(world, b'{"request": {"caf\xe9": 1}}')
    assert await stored(world) == []


async def test_one_response_is_one_call_however_it_arrives(world):
    (pair,) = chat(1)
    flat = pair["request"] | {"response": pair["response"], "user": "u-1"}
    report = await world.post("/v1/imports", lines([pair, flat, {"exchanges": [pair, pair]}]))
    assert (report["calls"], report["already_imported"]) == (1, 3)
    assert [owner for owner, _ in await stored(world)] == ["u-1"]

    later = pair | {"timestamp": 1772400000, "conversation": "other"}
    assert (await world.post("/v1/imports", lines([later])))["already_imported"] == 1
    assert "has another user" in await refusal(world, lines([pair]), "?user=u-2")
    assert (await world.get("/v1/usage"))["total"]["calls"] == 1


async def test_a_response_that_the_gateway_recorded_is_not_imported_again(world):
    talk = Chat(world, user="u-1")
    (call,) = await world.calls(await talk.say("Is the shop open on Sunday?"))
    response = await world.get(f"/v1/calls/{call['id']}/response")
    pair = {"request": world.sent[0].json, "response": response}
    assert (await world.post("/v1/imports", lines([pair])))["already_imported"] == 1
    another = pair | {"response": response | {"id": "msg_" + "7" * 24}}
    assert (await world.post("/v1/imports", lines([another])))["calls"] == 1
