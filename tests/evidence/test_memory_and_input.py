"""Input that waits on a run, and memory files, are in the ledger and in exports."""

import json

import msgspec

from store.context.blocks import read_facts
from store.context.message import Body
from store.db.statements import changed, delete, insert, update
from store.db.tables.conversations import Conversation, RunInput
from store.db.tables.memory import MemoryText, MemoryVersion
from store.evidence.bundles import verify_bundle
from store.evidence.findings import Verification
from store.evidence.history.stored import StoredHistory
from store.evidence.verification import conversation as checking
from store.evidence.verification import verify_store
from store.records import ids, packs
from store.retention import deletion
from tests.evidence import stranger
from tests.evidence.meddling import forge, named, restoring
from tests.evidence.scenes import STILL
from tests.evidence.test_tampering import tamperings
from tests.support.bundles import download, files_of
from tests.support.verified import findings
from tests.support.world import sqlite_only
from tests.workers.calling import memory, results

NOTES = "/memories/notes"
SHARED = {"user": "ada", "options": {"memory": "user"}}


async def exported(world, tmp_path, **scope):
    """The records and the report of a bundle that verifies, here and for a stranger."""
    bundle = await download(world, tmp_path / "bundle.zip", **scope)
    assert (await verify_bundle(bundle)).findings == []
    stranger.verify(bundle, (await world.get("/v1/checkpoint"))["key"])
    files = files_of(bundle)
    return files["records.jsonl"].decode(), files["report.html"].decode()


async def queue(api, conversation, *messages):
    return await api.run(conversation, *messages, background=True)


def input_of(words):
    raw = json.dumps({"role": "user", "content": words}).encode()
    return packs.encode_bodies([Body(raw, read_facts(raw))])


async def test_input_is_on_record_while_it_waits_and_once_it_has_joined(new_world, tmp_path):
    world = await new_world(with_worker=False, **STILL)
    conversation = await world.create(user="ada")
    cancelled = await queue(world, conversation, "Never <sent>")
    await world.post(f"/v1/runs/{cancelled['id']}/cancel")
    queued = await queue(world, conversation, "Twice", "Twice", "Waiting")
    assert await findings(world.store) == []
    records, report = await exported(world, tmp_path, conversation=conversation)
    assert "Never <sent>" in records
    assert "Never &lt;sent&gt;" in report
    assert "Waiting" in report

    # A verification that read the row before the run started, and the rest afterwards.
    number = ids.parse_conversation(conversation)
    (counted,) = await checking.count_rows(world.store.database, [number])
    await world.serve()
    assert (await world.ended(queued))["status"] == "completed"
    assert (await checking.check(world.store, counted, lambda: None))[0].findings == []

    assert await findings(world.store) == []
    records, report = await exported(world, tmp_path, user="ada")
    assert report.count("Input for run") == 1
    assert "Never <sent>" in records

    await world.erase(conversation)
    assert await findings(world.store) == []
    assert "Never" not in "".join(await exported(world, tmp_path, conversation=conversation))


@sqlite_only
async def test_input_that_joins_at_once_adds_no_entry(world):
    conversation = await world.create()
    await world.run(conversation, "Hello")
    row = await world.store.database.get(Conversation, id=ids.parse_conversation(conversation))
    history = StoredHistory(world.store, row, Verification())
    kinds = {item.kind async for event in history.events() for item in event.entries}
    assert kinds == {"details", "settings", "messages", "request", "response"}


async def test_tampering_with_waiting_input_is_named_even_after_it_has_run(new_world):
    world = await new_world(with_worker=False, **STILL)
    conversation, database = await world.create(), world.store.database
    run = await queue(world, conversation, "Pay Ann")
    (row,) = await database.find(RunInput)
    forged = update(row, changed(row, data=input_of("Pay Bob")))
    for write, expected in (
        (forged, ("altered", run["id"])),
        (delete(RunInput, conversation=row.conversation), ("missing", run["id"])),
        (insert(changed(row, run=7)), ("unaccounted", conversation)),
        (insert(changed(row, conversation=7)), ("unaccounted", ids.conversation_id(7))),
    ):
        async with restoring(world, RunInput):
            await forge(world, [write])
            assert named(await verify_store(world.store)) == {expected}

    await database.commit([forged])
    await world.serve()
    await world.ended(run)
    assert named(await verify_store(world.store)) == {("altered", run["id"])}


async def shared_folder(world):
    """Two conversations that write to one folder. The second also moves the first's file."""
    first, second = [await world.create(**SHARED) for _ in range(2)]
    await results(
        world,
        first,
        memory("create", NOTES, file_text="city: Paris\npet: cat"),
        memory("create", "/memories/old/diagnosis", file_text="asthma"),
    )
    for command in (
        memory("insert", NOTES, insert_line=1, insert_text="food: <figs>\n"),
        memory("rename", old_path="/memories/old", new_path="/memories/new"),
    ):
        await results(world, second, command)
    return first, second


def files_in(report):
    return report.partition("memory files</h2>")[2].partition("<h2>")[0]


async def test_a_users_bundle_has_the_files_and_a_conversations_only_its_own_words(world, tmp_path):
    first, second = await shared_folder(world)
    own = await world.create(options={"memory": "conversation"})
    created = memory("create", NOTES, file_text="one two")
    await results(world, own, created, memory("str_replace", NOTES, old_str="two", new_str="2"))
    assert await findings(world.store) == []

    assert ">one 2<" in files_in((await exported(world, tmp_path, conversation=own))[1])
    records, report = await exported(world, tmp_path, conversation=second)
    assert '"kind":"user_memory"' in records
    assert "food: &lt;figs&gt;" in report
    assert [word for word in ("Paris", "asthma", "diagnosis") if word in records + report] == []
    files = files_in((await exported(world, tmp_path, user="ada"))[1])
    assert ">city: Paris\nfood: &lt;figs&gt;\npet: cat<" in files
    assert "/memories/new/diagnosis" in files
    assert "/memories/old" not in files

    # What an erased conversation had replaced does not come back in the report.
    third = await world.create(**SHARED)
    await results(world, third, memory("str_replace", NOTES, old_str="Paris", new_str="Rome"))
    await world.erase(third)
    assert await findings(world.store) == []
    records, report = await exported(world, tmp_path, user="ada")
    assert "Rome" not in records + report
    assert ">city: [erased]\n\nfood: &lt;figs&gt;\npet: cat<" in files_in(report)

    await world.erase_user("ada")
    await shared_folder(world)  # The same versions, of a new folder.
    assert await findings(world.store) == []
    assert "Paris" not in "".join(await exported(world, tmp_path, conversation=first))


async def test_a_conversation_begun_during_its_users_erasure_keeps_its_files(world, monkeypatch):
    await shared_folder(world)
    erase_the_rest = deletion.delete_user_data

    async def overtaken(*arguments, **options):
        late = await world.create(**SHARED)
        await results(world, late, memory("create", "/memories/late", file_text="Still here"))
        return await erase_the_rest(*arguments, **options)

    monkeypatch.setattr(deletion, "delete_user_data", overtaken)
    await world.erase_user("ada")
    assert [file["text"] for file in await world.all("/v1/memory", user="ada")] == ["Still here"]
    assert await findings(world.store) == []


async def test_tampering_with_memory_is_named_also_after_its_writers_erasure(new_world, backend):
    world = await new_world(**STILL)
    first, second = await shared_folder(world)
    database, number = world.store.database, ids.parse_conversation(second)

    async def found_after(model, *batches):
        async with restoring(world, model):
            for writes in batches:
                await forge(world, writes)
            return named(await verify_store(world.store))

    for model, column in ((MemoryVersion, "writer"), (MemoryText, "conversation")):
        row, *_, other = sorted(await database.find(model, **{column: number}), key=by_number)
        for each in (row, other) if backend == "sqlite" else (row,):
            swapped = other if each is row else row
            for what, batches in tamperings(model, each, swapped, every_column=backend == "sqlite"):
                found = await found_after(model, *batches)
                assert second in {subject for _, subject in found}, f"{what} in {model}"
        planted = insert(changed(row, number=90, file=90))
        assert await found_after(model, [planted]) == {("unaccounted", second)}

    await world.erase(second)
    assert await findings(world.store) == []
    row = await database.get(MemoryVersion, writer=number, number=3)
    reordered = update(row, changed(row, pieces=msgspec.msgpack.encode([(2, 0, 6)])))
    assert await found_after(MemoryVersion, [reordered]) == {("altered", second)}
    old = await database.get(MemoryVersion, user="ada", number=1)
    revived = update(old, changed(old, is_current=1))
    assert await found_after(MemoryVersion, [revived]) == {("unaccounted", first)}
    hidden = [revived, delete(MemoryVersion, writer=number, number=3)]
    assert await found_after(MemoryVersion, hidden) == {("missing", second)}


def by_number(row):
    return row.number
