"""Verifying only what is new since a kept checkpoint."""

import pytest
import sqlalchemy as sa

from store.db.statements import columns, table
from store.db.tables.conversations import Conversation, Span
from store.db.tables.ledger import Event, JournalEntry, Tile
from store.evidence.verification import verify_store
from store.records import ids
from tests.console.visiting import Visitor
from tests.evidence.meddling import execute, named, restoring
from tests.evidence.scenes import STILL, add_events
from tests.support.commands import onrecord
from tests.support.world import sqlite_only


async def grown(world):
    """A kept checkpoint, a conversation from before it, one that went on, and a new one."""
    await add_events(world, 300)
    old, continued = await world.create(), await world.create()
    for each in (old, continued):
        await world.run(each, "Before")
    kept = (await world.get("/v1/checkpoint"))["note"]
    await world.run(continued, "After")
    await add_events(world, 300)
    await world.caller("auditor")  # A key, which is an entry of the journal.
    await world.get("/v1/checkpoint")
    await world.run(new := await world.create(), "Not yet sealed")
    return kept, old, continued, new


async def test_it_finds_damage_to_what_is_new_and_says_what_it_left(new_world):
    world = await new_world(**STILL)
    kept, old, continued, new = await grown(world)
    whole, part = await verify_store(world.store, [kept]), await only_new(world, kept)
    assert part.ok
    assert (part.conversations, part.conversations_not_reread) == (3, 2)
    assert part.events + part.events_not_reread == whole.events
    assert part.events_not_reread > 303
    assert "conversations without a new event (2)" in part.not_checked[0]

    for conversation in (old, continued, new):
        own = columns(Span).conversation == ids.parse_conversation(conversation)
        async with restoring(world, Span):
            await execute(world, sa.update(table(Span)).where(own).values(created_at=1))
            assert not (await verify_store(world.store)).ok
            assert (await only_new(world, kept)).ok == (conversation == old)

    event, last_entry = columns(Event), sa.select(sa.func.max(columns(JournalEntry).seq))
    for model, change, code in (
        (Event, sa.delete(table(Event)).where(event.leaf == 3), "tree"),
        (
            Event,
            sa.update(table(Event)).where(event.leaf == 290).values(hash=bytes(32)),
            "checkpoint",
        ),
        (Event, sa.update(table(Event)).where(event.leaf == 400).values(hash=bytes(32)), "tree"),
        (Tile, sa.update(table(Tile)).values(hashes=bytes(64)), "tree"),
        (
            JournalEntry,
            sa.update(table(JournalEntry))
            .where(columns(JournalEntry).seq == last_entry.correlate(None).scalar_subquery())
            .values(actor="nobody"),
            "altered",
        ),
    ):
        async with restoring(world, model):
            await execute(world, change)
            assert code in {each for each, _ in named(await only_new(world, kept))}, change
    row = columns(Conversation).id == ids.parse_conversation(new)
    async with restoring(world, Conversation):
        await execute(world, sa.delete(table(Conversation)).where(row))
        assert ("missing", new) in named(await only_new(world, kept))

    latest = (await world.get("/v1/checkpoint"))["note"]
    nothing = await only_new(world, latest)
    assert (nothing.ok, nothing.events, nothing.conversations_not_reread) == (True, 0, 5)
    await world.erase(old)
    erased = await only_new(world, latest)
    assert (erased.ok, erased.conversations) == (True, 1)


async def only_new(world, kept):
    return await verify_store(world.store, [kept], only_new=True)


@sqlite_only
@pytest.mark.parametrize("way", ["route", "command", "console"])
async def test_each_interface_has_it(new_world, tmp_path, way):
    world = await new_world(**STILL)
    await world.create()
    kept = (await world.get("/v1/checkpoint"))["note"]
    await world.create()
    if way == "route":
        await world.post("/v1/verify", {"only_new": True}, status=400)
        shown = str(await world.post("/v1/verify", {"checkpoint": kept, "only_new": True}))
    elif way == "command":
        (path := tmp_path / "kept.txt").write_text(kept)
        shown = await onrecord(world.variables, "verify", "--checkpoint", path, "--only-new")
    else:
        visitor = await Visitor.signed_in(world)
        assert "Check only what is new" in await visitor.get("/console/evidence")
        shown = (await visitor.post("/console/evidence", checkpoint=kept, only_new="true")).text
        assert "What is new matches the ledger" in shown
    assert "conversations without a new event (1)" in shown
