"""Requests that arrive twice or at once take effect once, in an order that the model was sent."""

import asyncio
import random

from store.simulator import Simulator
from tests.support.api import code_of, parse_events
from tests.support.messages import SETTINGS, text_of, user
from tests.support.streams import following, held, streamed_text
from tests.support.world import sqlite_only


async def test_an_idempotency_key_takes_effect_once(world):
    apis = [world, await world.another()] * 3

    async def at_once(path, body, key):
        headers = {"idempotency-key": key}
        answers = await asyncio.gather(*(api.post(path, body, headers=headers) for api in apis))
        answers.append(await world.post(path, body, headers=headers))
        assert all(answer == answers[0] for answer in answers)
        changed = await world.post(path, body | {"messages": []}, headers=headers, status=409)
        assert code_of(changed) == "idempotency_key_reused"
        return answers[0]

    created = await at_once("/v1/conversations", {"settings": SETTINGS}, "create")
    path = f"/v1/conversations/{created['id']}"
    await at_once(f"{path}/messages", {"messages": [user("One")]}, "append")
    await at_once(f"{path}/runs", {"messages": [user("Two")], "expected_head": None}, "run")
    assert len(await world.all("/v1/conversations")) == len(world.sent) == 1
    assert len(await world.messages(created["id"])) == 3

    streamed = ("POST", f"{path}/runs", {"messages": [user("Three")], "stream": True})
    first, again = [
        await api.request(*streamed, headers={"idempotency-key": "s"}) for api in apis[:2]
    ]
    assert parse_events(first.text)[-1] == parse_events(again.text)[-1]
    assert len(world.sent) == 2


@sqlite_only
async def test_an_idempotency_key_belongs_to_its_tenant_and_user(world):
    headers = {"idempotency-key": "same"}
    callers = [await world.mint("ann"), await world.mint("bob")]
    callers.append(await (await world.caller("app", "other")).mint("ann"))
    created = [await each.post("/v1/conversations", {}, headers=headers) for each in callers]
    assert len({each["id"] for each in created}) == 3


async def test_of_those_who_expect_one_head_only_one_reaches_the_model(world):
    apis = [world, await world.another()] * 3
    conversation = await world.create()
    head = (await world.run(conversation, "Hi"))["messages"][0]["id"]
    body = {"messages": [user("Mine")], "expected_head": head}
    path = f"/v1/conversations/{conversation}/runs"
    answers = await asyncio.gather(*(api.request("POST", path, body) for api in apis))
    assert sorted(each.status_code for each in answers) == [200] + [409] * 5
    assert code_of(await world.post(path, body, status=409)) == "stale_head"
    assert (len(world.sent), len(await world.messages(conversation))) == (2, 4)


async def test_a_busy_conversation_rejects_enqueues_or_is_interrupted(world):
    other = await world.another()
    conversation = await world.create()
    with held(world):
        world.sim.script("Reply to two.")
        await world.run(conversation, "One", background=True)
        assert code_of(await other.run(conversation, "No", on_busy="reject", status=409)) == "busy"
        assert code_of(await other.append(conversation, user("No"), status=409)) == "busy"
        await other.patch(f"/v1/conversations/{conversation}", {"head": "root"}, status=409)
        queued = await other.run(conversation, "Two", background=True)
        assert (queued["status"], queued["waiting_input"]) == ("queued", [user("Two")])
        assert len(await world.messages(conversation)) == 1
    assert text_of((await other.ended(queued))["messages"][0]) == "Reply to two."

    with held(world):
        world.sim.script("Reply to five.")
        run = await world.run(conversation, "Three", background=True)
        queued = await other.run(conversation, "Four", background=True)
        async with following(world, run) as reader:
            so_far = streamed_text(await reader.until_text())
        await other.run(conversation, "Five", on_busy="interrupt")
    assert [(await world.ended(each))["status"] for each in (run, queued)] == ["cancelled"] * 2
    said = await world.said(conversation)
    assert said[4:] == ["Three", so_far, "Four", "Five", "Reply to five."]


async def test_no_reply_is_stored_after_a_message_that_its_model_was_not_sent(new_world):
    world = await new_world(Simulator(delay=0.001))
    conversation = await world.create()
    path = f"/v1/conversations/{conversation}"

    async def meddle(api, seed):
        dice = random.Random(seed)
        for turn in range(12):
            said = {"messages": [user(f"{seed}.{turn}")]}
            known = [each["id"] for each in await api.messages(conversation)] or ["root"]
            mode = dice.choice(["enqueue", "enqueue", "reject", "interrupt"])
            run = said | {"on_busy": mode, "background": dice.random() < 0.5}
            request = dice.choice(
                [
                    *[("POST", f"{path}/runs", run)] * 3,
                    ("POST", f"{path}/runs", run | {"parent_id": dice.choice(known)}),
                    ("POST", f"{path}/messages", said),
                    ("PATCH", path, {"head": dice.choice(known)}),
                ]
            )
            assert (await api.request(*request)).status_code in (200, 409)

    apis = [world, await world.another()] * 2
    await asyncio.gather(*(meddle(api, seed) for seed, api in enumerate(apis)))
    runs = [await world.ended(run) for run in await world.all(f"{path}/runs")]
    replies = [message for run in runs for message in run["messages"]]
    received = {each.request_id: each.json["messages"] for each in world.sent}
    calls = {call["id"]: call for call in await world.calls(conversation)}
    assert len(replies) >= 3
    for reply in replies:
        *before, _ = await world.messages(conversation, head=reply["id"])
        sent = received[calls[reply["call_id"]]["request_id"]]
        assert list(map(text_of, sent)) == list(map(text_of, before))
