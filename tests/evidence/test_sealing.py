"""Sealers run at once, extend only what their own key signed, and follow a rotation."""

import asyncio
import shutil

import pytest
import sqlalchemy as sa

from store.db.statements import table
from store.db.tables.ledger import Event, Tile, TreeHead
from store.errors import Conflict, Corrupt, Misconfigured
from store.evidence import sealing
from store.evidence.verification import verify_store
from store.keyring import Keyring
from store.ledger import checkpoints
from store.ledger.checkpoints import VerifierKey
from store.ledger.signers import Signer
from store.records.callers import COMMAND_LINE
from tests.evidence import stranger
from tests.evidence.meddling import execute, named, restoring
from tests.evidence.scenes import STILL, add_events
from tests.support.api import eventually
from tests.support.bundles import download
from tests.support.verified import findings
from tests.support.world import sqlite_only
from workers import duties


async def test_sealers_that_race_seal_each_event_once_even_a_late_one(new_world, monkeypatch):
    monkeypatch.setattr(sealing, "_BATCH", 7)
    world = await new_world(seal_seconds=0.005)
    await world.serve()
    kept = []
    for _ in range(3):
        await asyncio.gather(*(add_events(world, 25) for _ in range(4)))
        kept.append((await world.get("/v1/checkpoint"))["note"])
    # As if its process had a slow clock, or had taken long to commit.
    monkeypatch.setattr("store.records.clock.now", lambda: 1)
    await world.create()
    monkeypatch.undo()

    async def is_sealed():
        return not await sealing.waiting(world.store)

    await eventually(is_sealed)
    database = world.store.database
    assert sorted(event.leaf for event in await database.find(Event)) == list(range(303))
    assert (len(await database.find(TreeHead)), len(await database.find(Tile))) == (1, 1)
    result = await verify_store(world.store, kept)
    assert (result.findings, result.events, result.checkpoints[0].size) == ([], 303, 303)


@sqlite_only
async def test_the_sealer_signs_nothing_that_its_key_did_not_and_goes_on_for_others(
    new_world, caplog
):
    world = await new_world(**STILL)
    store, keys = world.store, world.store.keys
    head, _ = await sealing.seal(store, world.tenant)
    await world.create()
    forger = Signer(Keyring(bytes(32), keys.token, keys.encryption))
    note = checkpoints.sign(head.checkpoint, forger.private, forger.name)

    for statement, code in (
        (sa.update(table(TreeHead)).values(note=note), "signature"),
        (sa.update(table(TreeHead)).values(edge=head.row.edge[::-1]), "tree"),
        (sa.delete(table(TreeHead)), "tree"),
    ):
        async with restoring(world, TreeHead):
            await execute(world, statement)
            with pytest.raises(Corrupt, match="onrecord verify"):
                await sealing.seal(store, world.tenant)
            assert named(await verify_store(store)) == {(code, "tenant default")}

    await execute(world, sa.update(table(TreeHead)).values(note=note))
    await world.caller("app", "other")
    await duties.seal(store)
    assert await sealing.waiting(store) == [world.tenant]
    assert "Sealing has stopped" in caplog.text
    await sealing.rotate_key(store, COMMAND_LINE)
    assert ("signature", "tenant default") in named(await verify_store(store))


async def test_after_a_rotation_each_process_has_the_new_key_or_says_what_to_copy(
    new_world, tmp_path
):
    world = await new_world(**STILL)
    path, copy = world.config.keys_path, tmp_path / "copy.json"
    shutil.copy(path, copy)
    sharing, apart = await world.another(), await world.another(key_file=copy)
    conversation = await world.create()
    old = await world.get("/v1/checkpoint")
    old_seed = Keyring.read(path).signing

    await sealing.rotate_key(world.store, COMMAND_LINE)
    new = (await sealing.rotate_key(world.store, COMMAND_LINE)).key
    assert (Keyring.read(path).signing != old_seed, path.stat().st_mode & 0o777) == (True, 0o600)
    assert (await sharing.get("/v1/checkpoint"))["key"] == str(new) != old["key"]
    await apart.create()
    assert str(copy) in (await apart.get("/v1/checkpoint", status=500))["error"]["message"]
    with pytest.raises(Misconfigured, match="Copy the key file"):
        await world.serve(key_file=copy)
    shutil.copy(path, copy)
    assert (await apart.get("/v1/checkpoint"))["key"] == str(new)

    for key in (VerifierKey.parse(old["key"]), new):
        assert (await verify_store(world.store, [old["note"]], key)).findings == []
        stranger.verify(
            await download(world, tmp_path / "b.zip", conversation=conversation), str(key)
        )
    assert await findings(world.store) == []

    # Whoever took the old key cannot have the sealer build on what they sign with it.
    thief = Signer(world.store.keys)
    checkpoint = checkpoints.parse((await world.get("/v1/checkpoint"))["note"])
    note = checkpoints.sign(checkpoint, thief.private, thief.name)
    await execute(world, sa.update(table(TreeHead)).values(note=note))
    with pytest.raises(Corrupt, match="retired key"):
        await sealing.seal(world.store, world.tenant)
    assert named(await verify_store(world.store)) == {("signature", "tenant default")}


@sqlite_only
async def test_of_two_rotations_at_once_one_leaves_the_key_file_alone(new_world):
    world = await new_world(**STILL)
    await world.get("/v1/checkpoint")
    both = (sealing.rotate_key(world.store, COMMAND_LINE) for _ in range(2))
    outcomes = {type(each): each for each in await asyncio.gather(*both, return_exceptions=True)}
    assert outcomes.keys() == {Signer, Conflict}
    assert Signer(Keyring.read(world.config.keys_path)).key == outcomes[Signer].key
    await sealing.rotate_key(world.store, COMMAND_LINE)
    assert await findings(world.store) == []


def test_a_key_file_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(Misconfigured, match=r"keys\.json cannot be written"):
        Keyring.create(tmp_path / "file" / "keys.json")
