"""The processor time that each event of a slow stream costs, in all of a contender's processes.

Each contender carries all the streams alone for a few seconds, in shuffled rounds.
"""

import asyncio
import random
import statistics
from collections import defaultdict
from collections.abc import Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import NamedTuple

from benchmarks import aegra, proxies, readers
from benchmarks.corpus import SETTINGS
from benchmarks.deployments import OnRecord
from benchmarks.processes import cpu_seconds

STREAMS, RATE = 100, 25
_ROUNDS, _SECONDS = 3, 3
_COMPARED = ("LiteLLM", "LiteLLM, pass-through", "Portkey")
_SETTINGS = SETTINGS | {"max_tokens": 8000}  # The upstream sends this many pieces.
_REQUEST = _SETTINGS | {"stream": True, "messages": [readers.QUESTION]}


class Contender(NamedTuple):
    name: str
    servers: list
    stream: Callable  # Given a list for the delays, a context in which one stream is open.


async def events(arena):
    async with readers.paced_upstream(arena, RATE) as upstream, AsyncExitStack() as stack:
        contenders = [each async for each in _contenders(arena, upstream, stack)]
        costs, delays, order = defaultdict(list), defaultdict(list), random.Random(0)
        for _ in range(_ROUNDS):
            for each in order.sample(contenders, len(contenders)):
                cost, seen = await _measure(each)
                costs[each.name].append(cost)
                delays[each.name] += seen
    medians = {name: statistics.median(each) for name, each in costs.items()}
    print(f"\nProcessor time for each event, {STREAMS} streams of {RATE} events a second")
    for name, cost in sorted(medians.items(), key=lambda each: each[1]):
        p99 = statistics.quantiles(delays[name], n=100, method="inclusive")[98]
        peers = [each for each in _COMPARED if each in medians and "OnRecord" in name]
        ratios = "   ".join(f"{medians[each] / cost:.2f} x {each}" for each in peers)
        print(f"  {name:26} {cost:5.0f} µs   p99 delay {p99:6.1f} ms   {ratios}", flush=True)


async def _contenders(arena, upstream, stack):
    enter = stack.enter_async_context
    relay = await enter(proxies.bare_relay(arena, upstream))
    yield Contender("A bare aiohttp relay", [relay], partial(_call, relay.url, "dummy"))
    litellm = await enter(proxies.litellm(arena, upstream))
    for name, path in (("LiteLLM", ""), ("LiteLLM, pass-through", "/anthropic")):
        yield Contender(name, [litellm], partial(_call, litellm.url + path, proxies.KEY))
    if portkey := await enter(proxies.portkey(arena)):
        routing = {"x-portkey-provider": "anthropic", "x-portkey-custom-host": f"{upstream}/v1"}
        yield Contender("Portkey", [portkey], partial(_call, portkey.url, "dummy", extra=routing))
    async for each in aegra.both(arena, upstream, _SETTINGS, stack):
        yield Contender(each.name, each.servers, each.stream)
    for name, redis, is_split in (
        ("run, no Redis", None, False),
        ("run with Redis", arena.redis, False),
        ("run, split", arena.redis, True),
    ):
        database = arena.postgres.create_database()
        store = await enter(OnRecord(database, upstream, redis and redis.url, is_split).running())
        servers = store.processes + [redis] * bool(redis)
        yield Contender(f"OnRecord, {name}", servers, partial(_run, store))
        if not redis:
            yield Contender("OnRecord, gateway", servers, partial(_call, store.url, store.key))


@asynccontextmanager
async def _call(url, key, delays, extra=None):
    headers = {"x-api-key": key, "anthropic-version": "2026-10-21"} | (extra or {})
    connection = await readers.post(f"{url}/v1/messages", headers, _REQUEST, delays)
    yield
    connection.close()


@asynccontextmanager
async def _run(store, delays):
    client = store.async_client
    conversation = (await client.create_conversation(settings=_SETTINGS))["id"]
    connection = await readers.run(store.url, store.key, conversation, delays)
    yield
    connection.close()
    async for run in client.list_runs(conversation):
        await client.cancel_run(run["id"])


async def _measure(contender):
    """Microseconds for each event once all streams are open, and those events' delays."""
    delays = []
    async with AsyncExitStack() as streams:
        opening = (streams.enter_async_context(contender.stream(delays)) for _ in range(STREAMS))
        await asyncio.gather(*opening)
        await asyncio.sleep(1)
        delays.clear()
        used = await _cpu_seconds_within(contender, _SECONDS)
        seen = list(delays)
    for _ in range(120):  # One that has fallen behind would disturb the next.
        if await _cpu_seconds_within(contender, 0.5) < 0.1:
            break
    return used / len(seen) * 1e6, seen


async def _cpu_seconds_within(contender, seconds):
    before = sum(map(cpu_seconds, contender.servers))
    await asyncio.sleep(seconds)
    return sum(map(cpu_seconds, contender.servers)) - before
