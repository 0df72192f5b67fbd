"""Packing changes how bodies are kept, and nothing that a caller or the ledger can see."""

import asyncio
import random

from store.db.statements import changed, update
from store.db.tables.conversations import Conversation, Pack
from store.db.tables.search import SearchTerms
from store.records import ids, packs
from store.search import packing
from tests.support.api import eventually
from tests.support.messages import assistant, user
from tests.support.verified import findings
from tests.support.world import sqlite_only


async def layout(world, conversation, model=Pack):
    rows = await world.store.database.find(model, conversation=ids.parse_conversation(conversation))
    return sorted((row.first, row.last, bool(getattr(row, "loose_since", 0))) for row in rows)


def turns(start, end):
    return [each for n in range(start, end) for each in (user(f"q{n}"), assistant(f"a{n}"))]


async def test_packs_are_merged_topped_up_and_indexed_without_touching_the_record(world):
    conversation = await world.create()
    for turn in range(3):
        await world.run(conversation, f"Question {turn}")
    row = {"id": ids.parse_conversation(conversation)}
    before = await world.store.database.get(Conversation, **row)
    transcript, count = await world.messages(conversation), before.bodies

    await packing.pack_due(world.store, 3600)
    assert all(is_loose for *_, is_loose in await layout(world, conversation))
    await packing.pack_all(world.store)
    assert await layout(world, conversation) == [(1, count, False)]
    after = await world.store.database.get(Conversation, **row)
    assert after.revision > before.revision
    assert after == changed(before, revision=after.revision)

    # A pack's worth does not wait for quiet, and workers that race do no harm.
    await world.append(conversation, *turns(0, 400))
    other = await world.serve(with_worker=False)
    stores = (world.store, other.service.store)
    await asyncio.gather(*(packing.pack_due(store, 3600) for store in stores))
    await packing.pack_all(world.store)
    starts = range(1, count + 800, packs.MAX_BODIES)
    full = [(first, min(first + packs.MAX_BODIES - 1, count + 800), False) for first in starts]
    assert await layout(world, conversation) == full
    assert await layout(world, conversation, SearchTerms) == full

    fresh = await world.another(with_worker=False)
    read = await fresh.messages(conversation)
    assert read[:6] == transcript
    assert [each["content"] for each in read[6:]] == [each["content"] for each in turns(0, 400)]
    assert await findings(world.store) == []


@sqlite_only
async def test_a_slow_conversation_is_rewritten_only_a_few_times(world, monkeypatch):
    rewritten, make, chance = [], packs.make, random.Random(1)

    def counting(conversation, first, bodies, stored, loose_since, *compressor):
        rewritten.extend(bodies if loose_since is None else ())
        return make(conversation, first, bodies, stored, loose_since, *compressor)

    monkeypatch.setattr(packs, "make", counting)
    conversation = await world.create()
    for _ in range(packs.MAX_BODIES // 2):
        said = [role(chance.randbytes(1500).hex()) for role in (user, assistant)]
        await world.append(conversation, *said)
        await packing.pack_all(world.store)
    assert await layout(world, conversation) == [(1, packs.MAX_BODIES, False)]
    assert len(rewritten) < packs.MAX_BODIES.bit_length() * packs.MAX_BODIES


@sqlite_only
async def test_the_worker_packs_by_itself_and_passes_over_a_damaged_conversation(new_world, caplog):
    world = await new_world(with_worker=False)
    damaged, sound = [await world.create(messages=turns(0, 1)) for _ in range(2)]
    pack = await world.store.database.get(Pack, conversation=ids.parse_conversation(damaged))
    await world.store.database.commit([update(pack, changed(pack, data=b"damaged"))])
    await world.serve(pack_after_seconds=0)

    async def is_packed():
        return await layout(world, sound) == [(1, 2, False)]

    await eventually(is_packed)
    await eventually(lambda: f"{damaged} cannot be packed" in caplog.text)
