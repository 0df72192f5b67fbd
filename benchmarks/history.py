"""A conversation grown to 2,000 messages turn by turn: its size on disk, and going back to it."""

import json
from contextlib import AsyncExitStack

from benchmarks.arena import Timings
from benchmarks.corpus import CLEARING, KEPT_RESULTS, SETTINGS, Writer, raw_size
from benchmarks.deployments import OnRecord
from benchmarks.disk import MESSAGES, VACUUM_TURNS, sizes
from benchmarks.peers import Agno, LangGraph, OpenAiAgents

_WARM_UP = 400  # A store pays only once for its tables' first pages, maps and working space.


async def disk(contender):
    return (await sizes(contender)).total()


async def history(arena):
    writer = Writer("history")
    messages, warm_up = writer.history(MESSAGES), Writer("warm-up").history(_WARM_UP)
    async with AsyncExitStack() as stack:
        kinds = (OnRecord, OnRecord, Agno, OpenAiAgents, LangGraph)
        everyone = [await stack.enter_async_context(arena.contender(kind)) for kind in kinds]
        store, gateway, *peers = everyone
        gateway.name = "OnRecord, gateway"
        await _grow(arena, everyone, warm_up)
        before = [await disk(each) for each in everyone]
        ids, calls = await _grow(arena, everyone, messages)

        raw = raw_size(messages)
        print(f"\nDisk at {MESSAGES:,} messages, as a share of {raw:,} bytes of JSON")
        for each, size in zip(everyone, before, strict=True):
            total = await disk(each)
            added, whole = (total - size) / raw, total / (raw + raw_size(warm_up))
            print(f"  {each.name:26} {added:.3f}   (the whole store: {whole:.2f})", flush=True)

        await _past(store, peers[-1], ids, calls)
        await _cold(store, peers, ids, writer)


async def _grow(arena, everyone, messages):
    """One conversation in each store, turn by turn. Gives their ids, and the worker's calls."""
    store, gateway, *peers = everyone
    settings, calls, encoded = SETTINGS | CLEARING, [], []
    ids = {each: await each.create(settings, []) for each in (store, *peers)}
    closing = "]," + json.dumps(settings | {"stream": True})[1:]
    for turn in range(len(messages) // 2):
        asked, reply = messages[2 * turn : 2 * turn + 2]
        arena.report_cleared((turn + 1) // 2 - KEPT_RESULTS)
        arena.next_reply(reply)
        calls += (await store.turn(ids[store], asked))["call_ids"]
        for peer in peers:
            await peer.append(ids[peer], [asked, reply])
        arena.next_reply(reply)
        encoded.append(json.dumps(asked))
        body = '{"messages":[' + ",".join(encoded) + closing
        headers = {"x-api-key": gateway.key, "anthropic-beta": "context-management-2025-06-27"}
        arena.http.post(
            f"{gateway.url}/v1/messages", content=body, headers=headers
        ).raise_for_status()
        encoded.append(json.dumps(reply))
        for each in everyone if (turn + 1) % VACUUM_TURNS == 0 else ():
            await disk(each)
    return ids, calls


async def _past(store, graph, ids, calls):
    async def view(call):
        store.client.get_view(call)

    timings = Timings()
    checkpoints = await graph.checkpoints(ids[graph], 60)
    for call, checkpoint in zip(reversed(calls[-60:]), checkpoints, strict=True):
        await timings.time(store.name, view(call))
        await timings.time(graph.name, graph.graph.aget_state(checkpoint))
    timings.show("View of a past call at 2,000 messages, against LangGraph's earlier state")


async def _cold(store, peers, ids, writer):
    async def turn(client, conversation, message):
        client.run(conversation, [message])

    timings = Timings()
    for _ in range(15):
        message = writer.question()
        async with store.new_process() as client:
            other = await store.create(SETTINGS | CLEARING, writer.history(200))
            for _ in range(3):
                await store.turn(other, message)
            # The process is warm; it is the conversation that it has never seen.
            for _ in range(3):
                await turn(client, other, message)
            await timings.time(store.name, turn(client, ids[store], message))
        for peer in peers:
            await timings.time(peer.name, peer.turn(ids[peer], message))
    timings.show("Whole turn, 2,000 messages, from a process that has never seen them")
