"""A lost key file costs the signing key and the stored credentials, and none of the record."""

import pytest

from store.config import Config
from store.errors import Conflict, Misconfigured, Unavailable
from store.evidence import recovery, sealing
from store.evidence.bundles import verify_bundle
from store.evidence.verification import verify_store
from store.keyring import Keyring
from store.ledger.checkpoints import VerifierKey
from store.records.callers import COMMAND_LINE
from store.startup import open_store
from tests.access.test_mcp_tokens import SECRET, last_token, mcp
from tests.evidence import stranger
from tests.ingest.test_import import PAIRS, lines
from tests.support import traces
from tests.support.api import Api, code_of
from tests.support.bundles import download
from tests.support.commands import ONRECORD, execute, onrecord
from tests.support.gateway import Chat, count_conversations
from tests.support.messages import SETTINGS, user
from tests.support.world import sqlite_only


async def recover(config):
    async with open_store(config, lambda: None) as store:
        return await recovery.finish(store)


async def restarted(world):
    """Point the world at a new service, as after a restart."""
    started = await world.serve()
    world.store, world.http = started.service.store, await world.connect(started.url)


async def test_the_record_goes_on_and_the_change_of_signer_is_reported(new_world, tmp_path):
    world = await new_world(with_worker=False)
    chat = Chat(world)
    grouped = await chat.say("Hello", "A reply that is long enough to be told from any other.")
    await world.post("/v1/imports", lines(PAIRS))
    kept, count = await world.get("/v1/checkpoint"), await count_conversations(world)
    old = world.store.keys
    stored = await traces.in_tables(world)
    assert old.signing not in stored
    assert old.encryption not in stored

    world.config.keys_path.unlink()
    with pytest.raises(Misconfigured, match="onrecord recover-keys"):
        await world.serve()
    key = VerifierKey.parse(await onrecord(world.variables, "recover-keys", "--yes"))
    await restarted(world)
    assert await chat.say("And then?") == grouped
    await world.post("/v1/imports", lines(PAIRS))
    assert (await count_conversations(world), len(await world.calls(grouped))) == (count, 2)
    latest = await world.get("/v1/checkpoint")
    assert (latest["origin"], latest["key"]) == (kept["origin"], str(key))
    assert latest["size"] > kept["size"]

    await sealing.rotate_key(world.store, COMMAND_LINE)
    bundle = await download(world, tmp_path / "b.zip", conversation=grouped, from_size=kept["size"])
    stranger.verify(bundle, str(key))
    for pinned, expected in ((None, 1), (VerifierKey.parse(kept["key"]), 1), (key, 0)):
        of_store = await verify_store(world.store, [kept["note"]], pinned)
        for result in (of_store, await verify_bundle(bundle, pinned, [kept["note"]])):
            assert [each.subject for each in result.findings] == ["signer"] * expected
    answer = await world.post("/v1/verify", {})
    assert answer["ok"]
    assert "The signer changed" in answer["not_checked"][0]
    other = kept["note"].replace(kept["root"], latest["root"])
    assert [f.code for f in (await verify_store(world.store, [other], key)).findings] == [
        "checkpoint"
    ]


@sqlite_only
async def test_lost_credentials_fail_clearly_until_given_again(new_world, quick_changes):
    world = await new_world(with_worker=False)
    await world.patch("/v1/tenant", {"upstream_key": "the-tenants-own"})
    plain, with_token = await world.create(), await world.create(mcp())
    browser = await world.mint("bob", mcp())
    world.config.keys_path.unlink()
    assert (await recover(world.config)).lost_upstream_keys == ["default"]
    await restarted(world)

    body = SETTINGS | {"messages": [user("Hello")]}
    for path, sent in (
        (f"/v1/conversations/{plain}/runs", {"messages": [user("Hello")]}),
        (f"/v1/conversations/{plain}/preview", {"messages": [user("Hello")]}),
        ("/v1/messages", body),
        ("/v1/messages/count_tokens", body),
    ):
        assert "lost with the key file" in (await world.request("POST", path, sent)).text, path
    assert world.sim.requests == []

    await world.patch("/v1/tenant", {"upstream_key": None})
    assert (await world.run(plain, "Hello"))["status"] == "completed"
    assert "credential_missing" in str((await world.run(with_token, "Hello"))["error"])
    refused = await Api(world.http, browser.key).post("/v1/conversations", {}, status=401)
    assert code_of(refused) == "credential_missing"
    await world.patch(f"/v1/conversations/{with_token}", {"settings": SETTINGS | mcp()})
    await world.run(with_token, "Hello")
    assert last_token(world) == SECRET


@sqlite_only
async def test_a_key_file_that_is_not_lost_is_not_replaced(new_world, tmp_path):
    world = await new_world(with_worker=False)
    config, path = world.config, world.config.keys_path
    with pytest.raises(Conflict, match="Nothing is lost"):
        await recover(config)
    with pytest.raises(Conflict, match="Point ONRECORD_KEY_FILE there"):
        await recover(config.model_copy(update={"key_file": tmp_path / "typo.json"}))
    path.rename(tmp_path / "elsewhere.json")
    _, asked = await execute(*ONRECORD, "recover-keys", variables=world.variables, code=1)
    assert "Is every copy lost?" in asked
    assert not path.exists()
    for write in (lambda: Keyring.create(path), lambda: path.write_text("{")):
        write()
        with pytest.raises(Conflict, match="never overwritten"):
            await recover(config)
    (tmp_path / "elsewhere.json").replace(path)
    await world.serve()


@sqlite_only
async def test_a_recovery_that_is_cut_short_is_run_again(new_world):
    world = await new_world(with_worker=False)
    await world.get("/v1/checkpoint")
    for _ in range(2):  # The ledger keeps its name through a second loss too.
        world.config.keys_path.unlink()
        with pytest.raises(Unavailable):
            async with open_store(world.config, lambda: None):
                raise Unavailable("Killed.")
        with pytest.raises(Misconfigured, match="cut short"):
            await world.serve()
        key = (await recover(world.config)).key
        assert key.name == Keyring.name_for(world.store.keys.fingerprint)
    async with open_store(world.config) as store:
        assert (await verify_store(store, key=key)).findings == []


@sqlite_only
async def test_a_key_file_from_before_a_rotation_keeps_its_credentials(new_world, quick_changes):
    world = await new_world(with_worker=False)
    await world.patch("/v1/tenant", {"upstream_key": "the-tenants-own"})
    await sealing.rotate_key(world.store, COMMAND_LINE)
    world.store.keys.overwrite(world.config.keys_path)
    recovered = await recover(world.config)
    assert recovered.lost_upstream_keys == []
    assert (await world.get("/v1/checkpoint"))["key"] == str(recovered.key)


@sqlite_only
@pytest.mark.parametrize("is_upgraded", [True, False], ids=["after", "before"])
async def test_the_key_file_is_lost_around_an_upgrade(released, new_world, is_upgraded):
    async with released.serve() as old:
        await old.run(await old.create(mcp()), "Hello")
        chat = Chat(old)
        grouped = await chat.say("Hello")
        kept = await old.get("/v1/checkpoint")
    config = Config.load(data_dir=released.environment["data_dir"])
    if is_upgraded:
        async with open_store(config):
            pass
    config.keys_path.unlink()
    key = (await recover(config)).key
    chat.world = world = await new_world(released.sim)
    assert (await chat.say("And then?") == grouped) == is_upgraded
    result = await verify_store(world.store, [kept["note"]], key)
    assert (result.findings, result.masked_records) == ([], 2)
