"""Data keys go with what they encrypt, leave no copy, and do not pile up."""

import random

from store.access import tokens
from store.db.encryption import DESTROYED, new_key
from store.db.key_destruction import destroy_keys
from store.db.tables.access import UserToken
from store.db.tables.encryption import DataKey
from store.records import clock, ids
from tests.retention.actions import stray_keys
from tests.support.api import eventually
from tests.support.traces import in_files
from tests.support.world import sqlite_only


@sqlite_only
async def test_no_copy_of_a_key_survives_many_inserts_and_erasures(world):
    chance, database = random.Random(0), world.store.database
    before, alive, gone, most = len(await database.find(DataKey)), [], [], 0
    for _ in range(40):
        # A few ids are short, which makes their rows smaller than the rest.
        made = [chance.getrandbits(chance.choice([40, *[63] * 99])) for _ in range(150)]
        await database.commit([new_key(each) for each in made])
        alive += (await database.encryption.keys(made)).items()
        most = max(most, len(alive))
        chance.shuffle(alive)
        count = chance.randrange(len(alive) // 2)
        await database.commit([destroy_keys(key_id for key_id, _ in alive[:count])])
        gone, alive = gone + alive[:count], alive[count:]
    assert await database.scrub()

    files = in_files(world)
    assert len(gone) > 4000
    assert [key_id for key_id, key in gone if key in files] == []
    assert {files.count(key) for _, key in alive} == {1}
    assert await database.encryption.keys([key_id for key_id, _ in alive + gone]) == dict(alive)
    assert len(await database.find(DataKey)) < before + most + 100


async def test_the_key_of_a_token_goes_when_it_is_revoked_or_expires(
    world, quick_changes, monkeypatch
):
    database = world.store.database
    for user, seconds in (("ann", 3600), ("bob", 60), ("cy", 3600)):
        await world.mint(user, expires_in=seconds)
    keys = {row.user: row.key_id for row in await database.find(UserToken)}
    await tokens.revoke(world.store, world.tenant, "ann")
    assert (await database.encryption.ciphers(keys.values())).keys() == {keys["bob"], keys["cy"]}
    later = clock.after(120, clock.now())
    with monkeypatch.context() as patch:
        patch.setattr(clock, "now", lambda: later)
        await tokens.expire(world.store)
    assert (await database.encryption.ciphers(keys.values())).keys() == {keys["cy"]}
    assert await stray_keys(world) == set()

    rows = await database.find(DataKey)
    if any(row.key == DESTROYED for row in rows):
        await database.commit([new_key(2**62)])
        assert len(await database.find(DataKey)) == len(rows)


async def test_another_process_forgets_the_key(new_world):
    world = await new_world(seal_seconds=0.05)
    conversation = await world.create(title="A title")
    encryption, number = world.store.database.encryption, ids.parse_conversation(conversation)
    assert await encryption.ciphers([number])
    await (await world.another(with_worker=False)).erase(conversation)

    async def is_forgotten():
        return not await encryption.ciphers([number])

    await eventually(is_forgotten)
