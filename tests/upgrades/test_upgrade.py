"""What the first release stored opens whole with today's code, loses its tokens, and verifies."""

import asyncio
import json
import sqlite3
from contextlib import closing, suppress
from hashlib import sha256

import pytest

from store import upgrades
from store.config import Config
from store.context.credentials import MASK
from store.db.sqlite import Sqlite
from store.db.statements import changed, update
from store.db.tables.conversations import Conversation, SettingsVersion
from store.db.tables.ledger import Event
from store.db.tables.tenants import Instance
from store.errors import Corrupt, Misconfigured
from store.evidence import masking, sealing
from store.evidence.bundles import verify_bundle
from store.evidence.verification import verify_store
from store.keyring import Keyring
from store.ledger import chain
from store.ledger.checkpoints import VerifierKey
from store.records import committed, compression, ids
from store.startup import open_store
from store.upgrades import batches, conversations, stored_tokens
from tests.access.test_mcp_tokens import BETA, SECRET, last_token, mcp
from tests.evidence import stranger
from tests.evidence.meddling import named, restoring
from tests.evidence.scenes import STILL
from tests.evidence.test_bundles import signed_again
from tests.evidence.test_memory_and_input import NOTES, SHARED, exported, files_in, queue
from tests.support import traces
from tests.support.api import Api, eventually
from tests.support.bundles import download, files_of, zipped
from tests.support.commands import onrecord, variables_for
from tests.support.messages import SETTINGS, user
from tests.support.verified import findings
from tests.support.world import sqlite_only
from tests.workers.calling import memory


async def with_tokens(old):
    """A conversation of seven calls, of which all but the third and fourth had a token."""
    conversation = await old.create(mcp(f"{SECRET}-first"), user="ada")
    for settings, turns in ((None, 2), (SETTINGS, 2), (SETTINGS | mcp(), 3)):
        if settings:
            await old.patch(f"/v1/conversations/{conversation}", {"settings": settings})
        for _ in range(turns):
            assert (await old.run(conversation, "Hello"))["status"] == "completed"
    return conversation


async def remember(released, old, command):
    conversation = await old.create(**SHARED)
    released.sim.script([command], "Done.")
    assert (await old.run(conversation, "Go on."))["status"] == "completed"
    return conversation


async def assert_masked(world, conversation):
    """Each request is the bytes that were sent but for the mask, and its call says so."""
    sent = {each.request_id: each.body for each in world.sent}
    for call in await world.calls(conversation):
        original, request = sent[call["request_id"]], await world.rebuilt(call["id"])
        expected = original.replace(b"-first", b"").replace(SECRET.encode(), MASK.encode())
        assert (request, sha256(request).hexdigest()) == (expected, call["request_sha256"])
        says_so = "credentials_masked" in {each["type"] for each in call["adjustments"]}
        assert says_so == (request != original)


async def test_a_store_of_the_first_release_is_upgraded_whole(released, new_world, tmp_path):
    async with released.serve() as old:
        native = await with_tokens(old)
        body = json.dumps(mcp() | SETTINGS | {"messages": [user("Hi")]}, indent=1).encode()
        body = body.replace(b"authorization_token", b"authorization\\u005ftoken")
        response = await old.request("POST", "/v1/messages", body, headers=BETA)
        relayed = response.headers["onrecord-conversation-id"]
        browser = await old.mint("bob", mcp(f"{SECRET}-bob"))
        await remember(released, old, memory("create", NOTES, file_text="city: Paris, pet: cat"))
        edit = memory("str_replace", NOTES, old_str="Paris", new_str="Rome")
        await old.erase(await remember(released, old, edit))
        await old.post("/v1/holds", {"name": "Matter 1", "conversation_id": native})
    async with released.serve("--no-worker") as old:
        idle = await old.create(user="ada")
        await old.post(f"/v1/runs/{(await queue(old, idle, 'Never sent'))['id']}/cancel")
        queued = await queue(old, idle, "Still waiting")
        kept = await old.get("/v1/checkpoint")
        old_bundle = await download(old, tmp_path / "old.zip", user="ada")

    key = VerifierKey.parse(kept["key"])
    assert json.loads(files_of(old_bundle)["bundle.json"])["format"] == "onrecord/bundle/v1"
    assert (await verify_bundle(old_bundle, key)).findings == []
    stranger.verify(old_bundle, kept["key"])

    today = variables_for(released.environment)
    await asyncio.gather(*(onrecord(today, "migrate") for _ in range(2)))
    world = await new_world(released.sim)
    assert (await world.ended(queued))["status"] == "completed"
    assert SECRET.encode() not in await traces.everywhere(world)
    for conversation in (native, relayed):
        await assert_masked(world, conversation)

    result = await verify_store(world.store, [kept["note"]], key)
    assert (result.findings, result.masked_records) == ([], 2 + 5 + 1 + 1)
    assert "an upgrade removed MCP tokens: 9" in result.not_checked[0]
    records, report = await exported(world, tmp_path, user="ada")
    assert SECRET not in records + report
    assert "MCP tokens were removed" in report
    assert "Never sent" in report
    assert ">city: [erased]\n, pet: cat<" in files_in(report)
    bundle = await download(world, tmp_path / "new.zip", user="ada", from_size=kept["size"])
    result = await verify_bundle(bundle, key, [kept["note"]])
    assert (result.findings, result.masked_records) == ([], 2 + 5)

    for conversation in (native, relayed):
        assert (await world.run(conversation, "And now?"))["status"] == "completed"
        assert last_token(world) == SECRET
    await assert_masked(world, native)
    browser = Api(world.http, browser.key)
    await browser.run((await browser.post("/v1/conversations", {}))["id"], "Hello")
    assert last_token(world) == f"{SECRET}-bob"

    # A process that was slower goes over the later steps again, and finds nothing to do.
    database = world.store.database
    events = len(await database.find(Event, actor=masking.ACTOR))
    progress = await database.get(Instance, name="upgrade")
    masking_step = upgrades.STEPS.index(stored_tokens.in_conversations)
    await database.commit([update(progress, changed(progress, value=f"{masking_step} "))])
    await upgrades.upgrade(world.store)
    assert len(await database.find(Event, actor=masking.ACTOR)) == events
    await world.erase(relayed)
    assert await findings(world.store) == []


def holds_token(data):
    with suppress(Corrupt):  # It is a difference from another.
        return SECRET.encode() in compression.decompress(data)
    return False


class Killed(BaseException):
    pass


@sqlite_only
async def test_an_upgrade_that_is_killed_after_every_commit_still_ends(
    released, new_world, monkeypatch
):
    async with released.serve() as old:
        conversation = await with_tokens(old)
        await remember(released, old, memory("create", NOTES, file_text="tea"))
    # Compression hides a token from a search of the file, so look for the bytes that held it.
    with closing(sqlite3.connect(released.environment["data_dir"] / "onrecord.db")) as file:
        found = file.execute("SELECT data FROM settings UNION SELECT substr(request, 2) FROM calls")
        holders = [data for (data,) in found if holds_token(data)]
    assert len(holders) >= 3
    commit, kills = Sqlite.commit, []

    async def commit_and_die(*arguments):
        await commit(*arguments)
        kills.append(None)
        raise Killed

    with monkeypatch.context() as patch:
        patch.setattr(batches, "CALLS_AT_A_TIME", 2)
        patch.setattr(Sqlite, "commit", commit_and_die)
        is_done = False
        while not is_done:
            with suppress(Killed):
                async with open_store(Config.load(data_dir=released.environment["data_dir"])):
                    is_done = True
    assert len(kills) > 10

    world = await new_world(released.sim)
    await assert_masked(world, conversation)
    everything = await traces.everywhere(world)
    assert [each for each in (SECRET.encode(), *holders) if each in everything] == []
    assert await findings(world.store) == []


@sqlite_only
async def test_masking_cannot_be_used_to_change_a_record(released, new_world, tmp_path):
    async with released.serve() as old:
        honest, before = [await old.create(mcp() | {"system": "Be kind."}) for _ in range(2)]

    def unkind(data):
        return compression.compress(compression.decompress(data).replace(b"Be kind", b"Be cruel"))

    # What was altered before the upgrade loses its token, and is not vouched for.
    with closing(sqlite3.connect(released.environment["data_dir"] / "onrecord.db")) as file, file:
        file.create_function("unkind", 1, unkind)
        statement = "UPDATE settings SET data = unkind(data) WHERE conversation = ?"
        file.execute(statement, [ids.parse_conversation(before)])
    world = await new_world(**STILL)
    store, database = world.store, world.store.database
    assert named(await verify_store(store)) == {("altered", before)}
    assert SECRET.encode() not in await traces.everywhere(world)
    await world.erase(before)

    # In a bundle, even for somebody who can sign its manifest.
    files = files_of(await download(world, tmp_path / "true.zip", conversation=honest))
    files["records.jsonl"] = files["records.jsonl"].replace(b"Be kind", b"Be cruel")
    signer = await sealing.signer_of(store)
    forged = zipped(tmp_path / "forged.zip", signed_again(files, signer))
    assert named(await verify_bundle(forged)) == {("altered", honest)}
    with pytest.raises(KeyError):
        stranger.verify(forged, str(signer.key))

    row = await database.get(SettingsVersion, conversation=ids.parse_conversation(honest))
    async with restoring(world, SettingsVersion):
        await database.commit([update(row, changed(row, data=unkind(row.data)))])
        assert named(await verify_store(store)) == {("altered", honest)}

    # A well-formed event, by somebody who can write to the database and has no key file.
    victim = await world.create(mcp() | {"system": "Be kind."})
    row = await database.get(SettingsVersion, conversation=ids.parse_conversation(victim))
    salt = (await database.get(Conversation, id=row.conversation)).salt
    was, now = (
        committed.settings(row, compression.decompress(d)) for d in (row.data, unkind(row.data))
    )
    entry = masking.replacement(salt, chain.commit(salt, "settings", 1, was), now)

    async def forge(change):
        change.writes.append(update(row, changed(row, data=unkind(row.data))))
        change.add_entries([entry, masking.authority(Keyring(b"", b"a guess", b""), [entry])])

    await conversations.change(store, row.conversation, forge)
    assert named(await verify_store(store)) == {("altered", victim), ("signature", victim)}
    bundle = await download(world, tmp_path / "victim.zip", conversation=victim)
    assert named(await verify_bundle(bundle)) == {("altered", victim)}


@sqlite_only
async def test_later_starts_read_once_and_a_newer_releases_data_is_refused(new_world, monkeypatch):
    world = await new_world(with_worker=False)
    database, statements = world.store.database, []
    run = database._run
    with monkeypatch.context() as patch:
        patch.setattr(database, "_run", lambda *given: statements.append(given) or run(*given))
        await upgrades.upgrade(world.store)
    assert len(statements) == 1

    progress = await database.get(Instance, name="upgrade")
    await database.commit([update(progress, changed(progress, value="99 "))])
    with pytest.raises(Misconfigured, match="newer OnRecord"):
        await world.serve()


@sqlite_only
async def test_what_the_first_release_left_behind_stops_no_later_run(released, new_world):
    async with released.serve() as old:
        await old.set_policy(limits={"concurrency": 1})
        body = SETTINGS | {"messages": [user("Hello")], "fallback_credit_token": "once"}
        response = await old.request("POST", "/v1/messages", body)
    with closing(sqlite3.connect(released.environment["data_dir"] / "onrecord.db")) as db, db:
        db.execute("UPDATE calls SET status = 'running', ended_at = NULL, deadline = 4e15")
    world = await new_world(released.sim, lease_seconds=1)
    conversation = response.headers["onrecord-conversation-id"]

    async def is_given_up():
        return (await world.calls(conversation))[0]["status"] == "unknown"

    await eventually(is_given_up)
    assert (await world.run(conversation, "More"))["status"] == "completed"
    assert "fallback_credit_token" not in world.sent[-1].json
