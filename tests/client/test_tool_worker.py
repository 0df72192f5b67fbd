"""Each tool call runs once, however many processes serve it."""

import asyncio
import itertools
import sys
import threading
from collections import Counter

import pytest

from store.client import AsyncClient, Client, Conflict, text_of, tool_call
from store.context.platforms.base import Platform
from store.simulator import Reply
from tests.support.api import eventually
from tests.support.balancer import Balancer
from tests.support.messages import TOOLS, text, tool_use
from tests.support.world import sqlite_only

WORKER = """
import os, sys, time
from store.client import Client, tool_call

def lookup():
    call = tool_call.get()
    with open(sys.argv[3], "a") as log:
        print(call.id, call.user, os.getpid(), call.may_have_run, file=log)
    time.sleep(float(sys.argv[4]))
    return call.id

Client(sys.argv[1], sys.argv[2]).serve_tools(
    {"lookup": lookup}, poll_seconds=0.05, lease_seconds=int(sys.argv[5]), concurrency=4
)
"""


async def start_worker(world, url, log, seconds=0.01, lease=30):
    arguments = map(str, (url, world.key, log, seconds, lease))
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", WORKER, *arguments)

    async def kill():
        if process.returncode is None:
            process.kill()
        await process.wait()

    world.stack.push_async_callback(kill)
    return process


async def runs(world, status):
    async with AsyncClient(world.url, world.key) as client:
        return [run async for run in client.find_runs(status=status)]


def lines(log):
    return [line.split() for line in log.read_text().splitlines()] if log.exists() else []


@pytest.mark.parametrize("backend", ["postgres"])
async def test_two_workers_over_200_conversations_run_no_call_twice(world, tmp_path):
    world.sim.script(*([tool_use(f"a{n}"), tool_use(f"b{n}")] for n in range(200)))
    browser = await world.mint("ann", {"tools": TOOLS})

    async def ask():
        for _ in range(25):
            await browser.run((await browser.post("/v1/conversations"))["id"], "Go")

    await asyncio.gather(*(ask() for _ in range(8)))
    assert len(await runs(world, "requires_action")) == 200
    log, urls = tmp_path / "log", (world.url, (await world.serve()).url)
    for url in urls:
        await start_worker(world, url, log)

    await eventually(lambda: len(world.sent) >= 400, 120)

    assert Counter(Counter(call for call, *_ in lines(log)).values()) == {1: 400}
    assert len({pid for _, _, pid, _ in lines(log)}) == 2
    assert {(user, again) for _, user, _, again in lines(log)} == {("ann", "False")}
    assert await runs(world, "requires_action") == []


async def test_a_killed_workers_claim_is_waited_out(client, world, tmp_path):
    conversation, log = await world.create({"tools": TOOLS}), tmp_path / "log"
    world.sim.script([tool_use("a")], "Done.")
    await world.run(conversation, "Go")
    process = await start_worker(world, world.url, log, seconds=60, lease=1)
    await eventually(lambda: lines(log))
    process.kill()
    await process.wait()

    run = await client.run_tools(conversation, tools={"lookup": tool_call.get})

    assert text_of(run) == "Done."
    result = world.sent[-1].json["messages"][-1]["content"][0]["content"]
    assert result == f'["a","{conversation}",null,true]'


@sqlite_only
async def test_an_outage_longer_than_the_lease_runs_no_call_twice(world):
    ran, stop = [], asyncio.Event()

    async def lookup():
        ran.append(1)
        if len(ran) == 1:
            balancer.use()
        return "Refunded"

    world.sim.script([tool_use("a")], "Done.")
    await world.run(await world.create({"tools": TOOLS}), "Go")
    options = {"poll_seconds": 0.01, "lease_seconds": 1, "stop": stop}
    async with (
        Balancer(world.url) as balancer,
        AsyncClient(balancer.url, world.key, max_retries=0) as client,
    ):
        both = [client.serve_tools({"lookup": lookup}, **options) for _ in range(2)]
        serving = asyncio.gather(*both)
        await eventually(lambda: ran)
        await asyncio.sleep(2)
        balancer.use(world.url)
        await eventually(lambda: len(world.sent) == 2)
        stop.set()
        await serving
    assert ran == [1]


async def test_the_loser_gets_conflict_while_a_slow_tool_keeps_its_claim(client, world):
    ran, finish = [], threading.Event()

    def lookup():
        ran.append(1)
        return finish.wait(30)

    conversation, tools = await world.create({"tools": TOOLS}), {"lookup": lookup}
    world.sim.script([tool_use("a")], "Done.")
    winner = asyncio.create_task(client.run_tools(conversation, "Go", tools=tools, lease_seconds=4))
    await eventually(lambda: ran)
    with pytest.raises(Conflict) as lost:
        await client.run_tools(conversation, tools=tools)
    finish.set()
    assert (lost.value.code, text_of(await winner), ran) == ("claimed", "Done.", [1])


async def test_a_fork_or_a_moved_head_gets_the_earlier_result(client, world):
    refunds = itertools.count(1)
    conversation = await world.create({"tools": TOOLS}, user="ann")
    tools, browser = {"lookup": lambda: f"Refund {next(refunds)}"}, await world.mint()
    world.sim.script([tool_use("a")], "Done.", "Forked.", "Moved.")
    await client.run_tools(conversation, "Go", tools=tools)
    call, path = (await world.messages(conversation))[1]["id"], f"/v1/conversations/{conversation}"
    fork = (await browser.post(f"{path}/fork", {"message_id": call}))["id"]
    await browser.patch(path, {"head": call})

    assert await runs(world, "requires_action") == []
    for each, answer in ((fork, "Forked."), (conversation, "Moved.")):
        assert (await client.get_context(each))["pending_tool_uses"] == []
        assert text_of(await client.run_tools(each, tools=tools)) == answer
        assert world.sent[-1].json["messages"][-1]["content"][0]["content"] == "Refund 1"
    assert next(refunds) == 2


async def test_the_loop_streams_all_its_runs(client, world):
    conversation = await world.create({"tools": TOOLS})
    world.sim.script([text("Let me look."), tool_use("a")], "It is here.")
    stream = await client.stream_tools(conversation, "Go", tools={"lookup": lambda: "found"})
    assert "".join([piece async for piece in stream.text()]) == "Let me look.\n\nIt is here."
    assert (await stream.result())["status"] == "completed"


async def test_the_loop_stops_at_a_call_that_needs_approval(client, world):
    conversation = await world.create({"tools": TOOLS}, options={"approve_tools": ["lookup"]})
    ran = []
    tools = {"lookup": lambda: ran.append(1)}
    world.sim.script([tool_use("a")], "Done.")
    for said in ("Go", None):
        run = await client.run_tools(conversation, said, tools=tools)
        assert (run["status"], ran) == ("requires_action", [])
    await client.approve_tool_call(conversation, tool_use_id="a", approved=True)
    assert (text_of(await client.run_tools(conversation, tools=tools)), ran) == ("Done.", [1])


async def test_a_worker_survives_huge_results_and_ends_an_endless_loop(world, monkeypatch):
    monkeypatch.setattr(Platform, "max_body_bytes", 6_000_000)
    ran, stop = [], asyncio.Event()

    async def lookup():
        ran.append(tool_call.get().id)
        return "x" * (7_000_000 if ran == ["a"] else 5_000_000)

    async def is_cancelled():
        return await runs(world, "cancelled")

    world.sim.script([tool_use("a")], [tool_use("b")], [tool_use("c")], Reply("Late.", delay=5))
    await world.run(await world.create({"tools": TOOLS}), "Go")
    async with AsyncClient(world.url, world.key) as client:
        options = {"poll_seconds": 0.01, "max_rounds": 2, "stop": stop}
        serving = asyncio.create_task(client.serve_tools({"lookup": lookup}, **options))
        await eventually(is_cancelled)
        stop.set()
        await serving
    assert ran == ["a", "b"]
    assert b"could not be stored" in world.sent[1].body
    assert b"could not be given to you: prompt is too long" in world.sent[3].body


@sqlite_only
@pytest.mark.parametrize("is_blocking", [True, False], ids=["blocking", "async"])
async def test_a_tool_that_exits_is_answered_with_an_error_and_runs_once(world, is_blocking):
    world.sim.script([tool_use("t1")], "Sorry.")
    conversation = await world.create(settings={"tools": TOOLS})
    await world.run(conversation, "Go")
    calls, stop = [], threading.Event()

    def lookup():
        calls.append(tool_call.get().id)
        sys.exit(2)  # As argparse does.

    async def serve():
        options = {"tools": {"lookup": lookup}, "poll_seconds": 0.02, "stop": stop}
        if is_blocking:
            with Client(world.url, world.key) as client:
                await asyncio.to_thread(client.serve_tools, **options)
        else:
            async with AsyncClient(world.url, world.key) as client:
                await client.serve_tools(**options)

    serving = asyncio.create_task(serve())
    try:
        await eventually(lambda: len(world.sent) > 1 or len(calls) > 1)
    finally:
        stop.set()
        await serving

    assert calls == ["t1"]
    result = (await world.all(f"/v1/conversations/{conversation}/messages"))[2]["content"][0]
    assert (result["is_error"], result["content"]) == (True, "RuntimeError: The tool exited: 2")
