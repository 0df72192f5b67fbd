"""The first release's copies of prompts, tools and attachments become shared values."""

from store.db.tables.shared import SharedValue
from store.upgrades import batches, shared_values
from tests.access.test_mcp_tokens import SECRET, mcp
from tests.records.test_sharing import ATTACHED, IMAGE, LONG, PROMPT
from tests.support import traces
from tests.support.verified import findings
from tests.support.world import sqlite_only


@sqlite_only
async def test_old_copies_are_shared_and_read_the_same(released, new_world, monkeypatch):
    monkeypatch.setattr(batches, "CALLS_AT_A_TIME", 2)
    async with released.serve() as old:
        plain, masked = await old.create(LONG), await old.create(LONG | mcp(SECRET + "x" * 2000))
        for message in (ATTACHED, "Two", "Three", "Four", "Five"):
            await old.run(plain, message)
        await old.run(masked, ATTACHED)
        await old.mint("ann", LONG)
        requests = {call["id"]: await old.rebuilt(call["id"]) for call in await old.calls(plain)}
    world = await new_world(released.sim)
    for _ in range(2):  # A step may be repeated.
        assert {call: await world.rebuilt(call) for call in requests} == requests
        assert len(await world.store.database.find(SharedValue)) == 3
        tables = await traces.in_tables(world)
        assert [tables.count(each.encode()) for each in (PROMPT[-99:], IMAGE, SECRET)] == [1, 1, 0]
        assert await findings(world.store) == []
        await shared_values.in_conversations(world.store, "")
        await shared_values.in_user_tokens(world.store, "")
