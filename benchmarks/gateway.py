"""The time that a gateway adds to a streamed call, as a conversation goes on through it."""

import json
import random

from benchmarks import proxies
from benchmarks.arena import Timings
from benchmarks.corpus import SETTINGS, TOOLS, Writer
from benchmarks.deployments import OnRecord


async def gateway(arena):
    async with (
        proxies.litellm(arena, arena.upstream) as litellm,
        arena.contender(OnRecord) as store,
    ):
        routes = {
            "direct": (arena.upstream, "dummy"),
            "OnRecord": (store.url, store.key),
            "LiteLLM": (litellm.url, proxies.KEY),
            "LiteLLM, pass-through": (f"{litellm.url}/anthropic", proxies.KEY),
        }
        await _added(arena, routes, 0, 10, 3)
        (await _added(arena, routes, 0, 80, 3)).show("Time that the gateway adds, 5 KB requests")
        writer = Writer("prompt")
        tools = [TOOLS[0] | {"name": f"t{n}", "description": writer.prose(1500)} for n in range(40)]
        long = SETTINGS | {"system": writer.prose(40_000), "tools": tools}
        timings = await _added(arena, routes, 0, 40, 3, settings=long)
        timings.show(f"The same, with {len(json.dumps(long)) // 1000} KB of prompt and tools")
        timings = await _added(arena, routes, 0, 15, 12, window=5)
        timings.show("The same, from a user's client that sends only the last five messages")
        timings = await _added(arena, routes, 164, 10, 20)
        timings.show("Time that the gateway adds, 600 KB requests")


async def _added(arena, routes, messages, conversations, turns, settings=SETTINGS, window=0):
    async def post(url, key, body):
        headers = {
            "x-api-key": key,
            "anthropic-version": "2026-10-21",
            "content-type": "application/json",
        } | ({"onrecord-user": "u-1"} if window else {})
        arena.http.post(f"{url}/v1/messages", content=body, headers=headers).raise_for_status()

    timings, order = Timings(), random.Random(messages)
    for number in range(conversations):
        writer = Writer(f"gateway {messages} {conversations} {number}")
        history = writer.history(messages)
        for turn in range(turns + 1):
            history.append(writer.question())
            body = json.dumps(settings | {"stream": True, "messages": history[-window:]}).encode()
            history.append(
                {"role": "assistant", "content": [{"type": "text", "text": writer.prose(1400)}]}
            )
            for name, route in order.sample(list(routes.items()), len(routes)):
                arena.next_reply(history[-1])
                await (timings.time(name, post(*route, body)) if turn else post(*route, body))
    direct = timings.median("direct")
    del timings.samples["direct"]
    for name, samples in timings.samples.items():
        timings.samples[name] = [sample - direct for sample in samples]
    return timings
