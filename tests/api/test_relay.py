"""The gateway changes nothing on the way, and makes no call that it cannot record."""

import asyncio
import json
import threading

import httpx2
import pytest

from store.calls import calls
from store.context.requests.envelope import BINDING_BETA
from store.errors import Unavailable
from store.simulator import Fault, Replay, Reply
from tests.support.api import code_of, eventually
from tests.support.gateway import Chat, count_conversations
from tests.support.messages import SETTINGS, user
from tests.support.travel import travel
from tests.support.world import sqlite_only

HELLO = SETTINGS | {"messages": [user("Hello")]}
STREAMED = HELLO | {"stream": True}


def stream(world, body=STREAMED):
    return world.http.stream("POST", "/v1/messages", json=body, headers={"x-api-key": world.key})


async def call_of(world, response):
    return await world.get(f"/v1/calls/{response.headers['onrecord-call-id']}")


@sqlite_only
async def test_bytes_and_headers_pass_both_ways_but_the_key_does_not(world):
    body = b'{ "max_tokens":5,\n"future":1.50, "messages" : [ {"role":"user","content":"a"} ,\n'
    body += b'{"content":"b","role":"system"},{"role":"user","content":"\\u0000"}\t],"model":"m"}\n'
    limits = {"retry-after": "7", "x-should-retry": "true", "anthropic-ratelimit-tokens-limit": "9"}
    refusal = b'{"type": "error",  "error": {"type": "rate_limit_error", "message": "Later."}}'
    world.sim.script(Replay(429, limits | {"request-id": "req_1"}, refusal))
    ours = {"anthropic-beta": "z-beta, a-beta", "anthropic-version": "2023-06-01"}
    ours["anthropic-future"] = "1"
    others = {"x-api-key": world.key, "cookie": "a=b", "onrecord-user": "u", "idempotency-key": "k"}
    response = await world.request("POST", "/v1/messages?beta=true", body, headers=ours | others)

    (sent,) = world.sent
    assert sent.body == body
    assert ours.items() <= sent.headers.items()
    assert world.key not in str(sent.headers)
    assert not {"cookie", "onrecord-user"} & sent.headers.keys()
    assert (response.status_code, response.content) == (429, refusal)
    assert limits.items() <= dict(response.headers).items()
    call = await call_of(world, response)
    assert (call["status"], call["request_id"], call["source"]) == ("failed", "req_1", "gateway")
    assert await world.rebuilt(call["id"]) == body


@sqlite_only
async def test_what_the_api_would_refuse_is_forwarded_and_what_cannot_be_recorded_is_not(world):
    chat = Chat(world)
    for messages in ([], "text", [{"role": "tool", "content": "x"}], [user("a"), 7], [user(None)]):
        response = await chat.send(messages, status=400)
        assert response.json()["error"]["message"] in str(world.sent[-1].error)
        adjustments = [each["type"] for each in (await call_of(world, response))["adjustments"]]
        assert adjustments == ["unreadable_messages"] * bool(messages)
        assert (await chat.view())["passes"] == 0
    await chat.send([user("Hi")], model=7, tools=3, system=[1], thread=2, status=400)
    lookalike = {"future": {"messages": HELLO["messages"]}} | HELLO
    await chat.send_bytes(json.dumps(lookalike).encode())
    assert (await chat.view())["messages"] == HELLO["messages"]

    deep = b'{"messages":[{"role":"user","content":%b}]}' % (b"[" * 5000 + b"]" * 5000)
    for body, cause in [
        (b"{", "truncated"),
        (b"[]", "object"),
        (rb'{"messages":[{"role":"user","content":"\ud83d"}]}', "lone surrogate"),
        (b'{"messages":[{"role":"user","content":"\xff"}]}', "UTF-8"),
        (deep, "nested"),
    ]:
        assert cause in (await world.post("/v1/messages", body, status=400))["error"]["message"]
    await world.post("/v1/messages", HELLO, headers={"onrecord-user": "u" * 257}, status=400)
    error = (await world.post("/v1/messages/batches", {"requests": []}, status=403))["error"]
    assert "without being recorded" in error["message"]
    await (await world.caller("auditor")).post("/v1/messages", HELLO, status=403)
    assert len(world.sent) == await count_conversations(world) == 7


async def test_a_stream_is_not_buffered_and_its_end_waits_for_the_record(world, monkeypatch):
    hold = threading.Event()
    world.sim.script(Reply("Hello there, how are you?", hold=hold))
    commit, failures = world.store.database.commit, []

    async def away_for_a_moment(*arguments):
        if len(failures) < 2:
            failures.append(arguments)
            raise Unavailable("The database is away.")
        await commit(*arguments)

    async with stream(world) as response:
        async for line in response.aiter_lines():
            if "text_delta" in line and not hold.is_set():
                assert (await call_of(world, response))["status"] == "running"
                monkeypatch.setattr(world.store.database, "commit", away_for_a_moment)
                hold.set()
            if "message_stop" in line:
                assert (await call_of(world, response))["status"] == "completed"
    assert len(failures) == 2
    call = await call_of(world, response)
    assert call["usage"]["output_tokens"] == world.sent[0].response["usage"]["output_tokens"]


@sqlite_only
async def test_no_call_is_made_without_a_record_or_over_budget(world, monkeypatch):
    async def away(*_):
        raise Unavailable("The database is away.")

    with monkeypatch.context() as patch:
        patch.setattr(world.store.database, "commit", away)
        await world.post("/v1/messages", HELLO, status=503)
    assert world.sent == []
    await world.set_policy(limits={"budget_tokens": 1})
    await world.post("/v1/messages", HELLO)
    assert code_of(await world.post("/v1/messages", HELLO, status=429)) == "budget_exceeded"
    assert len(world.sent) == await count_conversations(world) == 1


@sqlite_only
async def test_a_client_that_hangs_up_leaves_a_record_with_a_lower_bound(world):
    hold = threading.Event()
    world.sim.script(Reply("A long answer that nobody waits for.", hold=hold))
    async with stream(world) as response:
        async for line in response.aiter_lines():
            if "text_delta" in line:
                break

    async def ended():
        call = await call_of(world, response)
        return call["ended_at"] and call

    call = await eventually(ended)
    hold.set()
    assert (call["status"], call["lower_bound"], call["message_id"]) == ("cancelled", True, None)
    assert call["usage"]["input_tokens"] > 0
    assert (await world.get(f"/v1/calls/{call['id']}/response"))["content"][0]["text"]


@sqlite_only
async def test_upstream_faults_reach_the_client_once_and_are_recorded(world):
    world.sim.script(Fault("error_event"), Fault("cut"), Fault("disconnect", after=3))
    for ending in ("overloaded_error", "text_delta"):
        response = await world.request("POST", "/v1/messages", STREAMED)
        assert ending in response.text.strip().split("\n\n")[-1]
        assert (await call_of(world, response))["status"] == "failed"
    with pytest.raises(httpx2.RemoteProtocolError):
        async with stream(world) as response:
            await response.aread()
    assert (await call_of(world, response))["lower_bound"]

    world.sim.script(Fault("disconnect"))
    response = await world.request("POST", "/v1/messages", HELLO)
    assert response.status_code == 502
    assert (await call_of(world, response))["lower_bound"]
    assert len(world.sent) == 4


@sqlite_only
async def test_an_overdue_call_becomes_unknown(world, monkeypatch):
    hold = threading.Event()
    world.sim.script(Reply("Slow to come.", hold=hold))
    async with stream(world) as response:
        with monkeypatch.context() as patch:
            travel(patch, seconds=world.config.gateway_deadline_seconds + 1)
            await calls.give_up_overdue(world.store)
        assert (await call_of(world, response))["status"] == "unknown"
        hold.set()
        await response.aread()
    assert (await call_of(world, response))["status"] == "completed"


@sqlite_only
async def test_the_binding_report_is_asked_for_only_if_the_operator_says_so(world):
    async def thinking_state():
        chat = Chat(world, thinking={"type": "adaptive"})
        await chat.say("Think about this question first.")
        await chat.say("And about this.")
        (block,) = [row for row in (await chat.view())["blocks"] if row["type"] == "thinking"]
        return block["state"], world.sent[-1].betas

    assert await thinking_state() == ("unknown", [])
    await world.set_policy(gateway_binding_report=True)
    assert await thinking_state() == ("seen", [BINDING_BETA])


@sqlite_only
async def test_counting_and_models_pass_through_without_a_call(world):
    body = json.dumps({"model": SETTINGS["model"], "messages": [user("Hi")]}).encode()
    assert (await world.post("/v1/messages/count_tokens?beta=true", body))["input_tokens"] > 0
    assert world.sim.requests[0].body == body
    assert (await world.get("/v1/models"))["data"]
    assert (await world.get(f"/v1/models/{SETTINGS['model']}"))["id"] == SETTINGS["model"]
    await world.get("/v1/models/no-such-model", status=404)
    assert await count_conversations(world) == 0


async def test_requests_that_race_for_a_name_share_one_conversation(world):
    apis = [world, await world.another(with_worker=False)]
    chats = [Chat(apis[number % 2], name="race") for number in range(6)]
    await asyncio.gather(*(chat.send([user(f"Hi {n}")]) for n, chat in enumerate(chats)))
    (conversation,) = {chat.conversation for chat in chats}
    assert [call["status"] for call in await world.calls(conversation)] == ["completed"] * 6
