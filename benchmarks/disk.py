"""What OnRecord takes on PostgreSQL's disk, everything included. It needs none of the peers."""

import base64
import json
import random
from collections import Counter

import asyncpg

from benchmarks.corpus import CLEARING, KEPT_RESULTS, MODEL, SETTINGS, Writer, raw_size
from benchmarks.deployments import OnRecord

CHATS = 500
CALLS = 400
MESSAGES = 2000
COPIES = 50
VACUUM_TURNS = 50  # Autovacuum comes once a minute, which is far more often than this.
_SIZES = "SELECT relname, pg_total_relation_size(relid) FROM pg_stat_user_tables"


async def sizes(contender):
    """Each table's bytes, once the duties and a plain vacuum have done what they do each minute."""
    if isinstance(contender, OnRecord):
        await contender.settle()
    connection = await asyncpg.connect(contender.database)
    try:
        await connection.execute("VACUUM")
        return Counter(dict(map(tuple, await connection.fetch(_SIZES))))
    finally:
        await connection.close()


async def disk(arena):
    print("\nDisk on PostgreSQL, with the tables that grew most")
    for measure in (_chats, _attachment, _timestamps, _agent):
        await measure(arena)


async def _growth(store, step, count, every=VACUUM_TURNS):
    """What `count` steps add to each table, after a fifth as many to pay for the first pages."""
    warm_up = count // 5
    for number in range(warm_up + count):
        if number == warm_up:
            before = await sizes(store)
        elif number % every == 0:
            await sizes(store)
        await step(number)
    return _more(await sizes(store), before)


def _more(grown, other):
    """The difference for each table, those that shrank included."""
    return Counter({table: grown[table] - other[table] for table in grown.keys() | other.keys()})


def _show(name, grown, unit, label, digits):
    largest = (+grown).most_common(12)
    parts = ", ".join(f"{table} {size / unit:.{digits}f}" for table, size in largest)
    print(f"  {name}: {grown.total() / unit:.{digits}f} {label}\n    {parts}", flush=True)


def _prompt(size):
    """Settings with two thirds of `size` in the system prompt, and the rest in tools."""
    writer = Writer("prompt")
    text = writer.prose(2 * size)[:size]
    cut = 2 * size // 3
    tools = [
        {
            "name": f"tool_{at}",
            "description": text[at : at + 800],
            "input_schema": {"type": "object"},
        }
        for at in range(cut, size, 900)
    ]
    return {"model": MODEL, "max_tokens": 1024, "system": text[:cut], "tools": tools}


def _post(arena, store, body):
    headers = {"x-api-key": store.key, "anthropic-beta": "context-management-2025-06-27"}
    arena.http.post(f"{store.url}/v1/messages", content=body, headers=headers).raise_for_status()


def _reply(text):
    return {"role": "assistant", "content": [{"type": "text", "text": text}]}


async def _chats(arena):
    for size in (60_000, 600_000):
        settings, writer = _prompt(size), Writer("chats")
        async with arena.contender(OnRecord) as store:

            async def chat(number, store=store, settings=settings, writer=writer):
                made = store.client.create_conversation(settings=settings, user=f"u{number // 10}")
                for _ in range(3):
                    arena.next_reply(_reply(writer.prose(400)))
                    await store.turn(made["id"], {"role": "user", "content": writer.prose(110)})

            grown = await _growth(store, chat, CHATS, every=25)
        _show(f"Three-turn chats on a {size // 1000} KB prompt", grown, CHATS * 1000, "KB each", 2)


async def _attachment(arena):
    file = random.Random(0).randbytes(5_000_000)
    source = {"type": "base64", "media_type": "application/pdf"}
    document = {"type": "document", "source": source | {"data": base64.b64encode(file).decode()}}
    writer = Writer("attachment")
    async with arena.contender(OnRecord) as store:
        arena.next_reply(_reply(writer.prose(400)))
        grown = []
        for attached in ([], [], [document]):  # The first round pays for the tables' first pages.
            before = await sizes(store)
            for _ in range(COPIES):
                content = [*attached, {"type": "text", "text": writer.prose(110)}]
                conversation = await store.create(SETTINGS, [])
                await store.turn(conversation, {"role": "user", "content": content})
            grown.append(_more(await sizes(store), before))
    name = f"One 5 MB file in {COPIES} conversations"
    _show(name, _more(grown[2], grown[1]), len(file), "copies more than without it", 3)


async def _timestamps(arena):
    settings = _prompt(60_000)
    text, half = settings["system"], len(settings["system"]) // 2
    prompts = {
        "": lambda _: text,
        "a short block": lambda at: [{"type": "text", "text": each} for each in (at, text)],
        "the middle of one string": lambda at: text[:half] + at + text[half:],
    }
    plain = Counter()
    for name, prompt in prompts.items():
        writer, messages = Writer("timestamps"), []
        async with arena.contender(OnRecord) as store:

            async def call(number, store=store, prompt=prompt, writer=writer, messages=messages):
                if number % 20 == 0:
                    messages.clear()
                messages.append({"role": "user", "content": writer.prose(110)})
                system = prompt(f"It is {1_800_000_000 + 37 * number}.")
                body = settings | {"system": system, "stream": True, "messages": messages}
                arena.next_reply(reply := _reply(writer.prose(400)))
                _post(arena, store, json.dumps(body))
                messages.append(reply)

            grown = await _growth(store, call, CALLS)
        if name:
            _show(
                f"A gateway call with a new time in {name}",
                _more(grown, plain),
                CALLS,
                "bytes more",
                0,
            )
        else:
            plain = grown


async def _agent(arena):
    settings, messages = SETTINGS | CLEARING, Writer("history").history(MESSAGES)
    async with arena.contender(OnRecord) as store:
        for history in (Writer("warm-up").history(MESSAGES // 5), messages):
            before, conversation = await sizes(store), await store.create(settings, [])
            for turn in range(len(history) // 2):
                arena.report_cleared((turn + 1) // 2 - KEPT_RESULTS)
                arena.next_reply(history[2 * turn + 1])
                await store.turn(conversation, history[2 * turn])
                if (turn + 1) % VACUUM_TURNS == 0:
                    await sizes(store)
        grown = _more(await sizes(store), before)
    arena.report_cleared(0)
    _show(f"An agent's {MESSAGES:,} messages", grown, raw_size(messages), "of the raw JSON", 3)
