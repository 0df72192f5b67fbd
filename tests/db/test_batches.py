"""Only a race is retried, and a batch that loses one leaves nothing behind."""

import pytest
import sqlalchemy as sa

from store.db import Stale, base
from store.db.statements import Query, Write, changed, insert, new, table, update
from store.db.tables.conversations import SettingsVersion
from store.db.tables.tenants import Instance
from store.errors import Corrupt
from store.records import ids, store
from store.records.callers import WORKER

pytestmark = pytest.mark.timeout(30)


async def test_a_taken_key_of_the_conversation_itself_is_no_race(world):
    number, tries = ids.parse_conversation(await world.create()), []
    row = await world.store.database.get(SettingsVersion, conversation=number)

    async def work(change):
        tries.append(change)
        change.writes.append(insert(row))

    with pytest.raises(Corrupt, match="the table settings already has"):
        await world.store.change_until_stored(WORKER, number, work)
    assert len(tries) <= 2


async def test_a_shared_key_is_tried_again_but_not_for_ever(world, monkeypatch):
    monkeypatch.setattr(base, "_MAX_TRIES", 3)
    monkeypatch.setattr(store, "_RETRY_SECONDS", 0)
    number, names = ids.parse_conversation(await world.create()), ["keys"] * 4 + ["free"]

    async def work(change):
        name = names.pop(0) if names else "free"
        change.writes.append(insert(new(Instance, name=name, value="")))

    await world.store.change_until_stored(WORKER, number, work)
    assert await world.store.database.get(Instance, name="free")
    with pytest.raises(Corrupt, match="the table instance already has"):
        await world.store.change_until_stored(WORKER, number, work)


async def test_a_write_without_the_marker_is_kept_only_if_the_guard_holds(world):
    database = world.store.database
    write = Write(Query(sa.insert(table(Instance)).values(name="unmarked", value="")), {})
    row = new(Instance, name="guard", value="1")
    guard = update(row, changed(row, value="2"))
    with pytest.raises(Stale):
        await database.commit([write], guard)
    assert await database.get(Instance, name="unmarked") is None
    await database.commit([insert(row)])
    await database.commit([write], guard)
    assert await database.get(Instance, name="unmarked")
