"""Whole turns. Contenders take turns within each round, so that they share the machine's moods.

Their order is shuffled, since each finds the processor's caches as the one before left them.
"""

import asyncio
import random
import statistics
import time
from contextlib import AsyncExitStack, asynccontextmanager

from benchmarks import aegra
from benchmarks.arena import Timings
from benchmarks.corpus import CLEARING, KEPT_RESULTS, SETTINGS, Writer
from benchmarks.deployments import OnRecord
from benchmarks.peers import PEERS


@asynccontextmanager
async def everyone(arena):
    contexts = [arena.contender(OnRecord), arena.contender(OnRecord, split=True)]
    async with AsyncExitStack() as stack:
        yield [
            await stack.enter_async_context(each)
            for each in (*contexts, *map(arena.contender, PEERS))
        ]


async def at_size(contenders, size, conversations, turns, settings=SETTINGS):
    """Each conversation passes through `size` messages in the middle of its timed turns."""
    timings, order = Timings(), random.Random(size)
    for number in range(conversations):
        writer = Writer(f"{size} {number}")
        history = writer.history((size - turns - 2) // 4 * 4)
        ids = [(each, await each.create(settings, history)) for each in contenders]
        for turn in range(turns + 1):
            message = writer.question()
            for contender, conversation in order.sample(ids, len(ids)):
                work = contender.turn(conversation, message)
                await (timings.time(contender.name, work) if turn else work)
    return timings


async def turns(arena):
    async with everyone(arena) as contenders:
        await at_size(contenders, 20, 5, 6)
        (await at_size(contenders, 20, 150, 6)).show("Whole turn, 20 messages")
        (await at_size(contenders, 200, 20, 22)).show("Whole turn, 200 messages")
        arena.report_cleared(490 - KEPT_RESULTS)
        timings = await at_size(contenders, 2000, 3, 34, SETTINGS | CLEARING)
        timings.show("Whole turn, 2,000 messages, clearing on")


async def servers(arena):
    async with AsyncExitStack() as stack:
        contenders = [each async for each in aegra.both(arena, arena.upstream, SETTINGS, stack)]
        for is_split in (False, True) if contenders else ():
            store = arena.contender(OnRecord, split=is_split)
            contenders.append(await stack.enter_async_context(store))
        if contenders:
            await at_size(contenders, 20, 2, 6)
            (await at_size(contenders, 20, 15, 6)).show("Whole turn by a server, 20 messages")


async def compacted(arena):
    async with arena.contender(OnRecord) as store:
        writer = Writer("compacted")
        history = writer.history(20_000)
        summary = {"type": "compaction", "content": writer.prose(4000)}
        history[-201] = {"role": "assistant", "content": [summary, *history[-201]["content"]]}
        ids = {
            "OnRecord, 20,000": await store.create(SETTINGS, history),
            "200 messages": await store.create(SETTINGS, history[-200:]),
        }
        await store.settle()
        turn, context = Timings(), Timings()
        for _ in range(40):
            message = writer.question()
            for name, conversation in ids.items():
                await turn.time(name, store.turn(conversation, message))
            for name, conversation in ids.items():
                await context.time(name, store.load(conversation))
        turn.show("Whole turn, 20,000 messages compacted to the last 200")
        context.show("`context`, 20,000 messages compacted to the last 200")


async def throughput(arena):
    async with everyone(arena) as contenders:
        rates = {each.name: [] for each in contenders if each.is_concurrent}
        writers = [Writer(f"throughput {number}") for number in range(32)]
        for _ in range(3):
            histories = [writer.history(188) for writer in writers]
            questions = [[writer.question() for _ in range(11)] for writer in writers]
            for contender in (each for each in contenders if each.is_concurrent):
                ids = [await contender.create(SETTINGS, history) for history in histories]
                if isinstance(contender, OnRecord):
                    await contender.settle()
                await _converse(contender, ids, [each[:1] for each in questions])
                started = time.perf_counter()
                await _converse(contender, ids, [each[1:] for each in questions])
                rates[contender.name].append(32 * 10 / (time.perf_counter() - started))
        medians = {name: statistics.median(each) for name, each in rates.items()}
        best = max(rate for name, rate in medians.items() if "OnRecord" not in name)
        print("\nTurns a second, 32 conversations of 200 messages")
        for name, rate in medians.items():
            print(f"  {name:26} {rate:7.0f}   {rate / best:5.2f} times the best peer", flush=True)


async def _converse(contender, ids, questions):
    turn = getattr(contender, "concurrent_turn", contender.turn)

    async def one(conversation, messages):
        for message in messages:
            await turn(conversation, message)

    await asyncio.gather(*map(one, ids, questions))
