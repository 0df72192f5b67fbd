"""Folders, archives and dry runs. No file is passed over in silence."""

import bz2
import gzip
import io
import json
import lzma
import os
import sqlite3
import tarfile
import tempfile
import zipfile

import pytest
import zstandard

from store.api.routes import imports
from store.client import AsyncClient
from store.ingest.entries import Collector
from store.ingest.spool import Spool
from store.ingest.unpacking import PlainFile, Unpacker
from tests.support.commands import ONRECORD, execute
from tests.support.logs import chat, lines, refusal, reply, request, stored
from tests.support.memory import tracing_memory
from tests.support.messages import user
from tests.support.world import sqlite_only


def zipped(data, name="logs/calls.jsonl"):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, data)
    return file.getvalue()


def tarred(data):
    file, member = io.BytesIO(), tarfile.TarInfo("calls.jsonl.gz")
    member.size = len(packed := gzip.compress(data))
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        archive.addfile(member, io.BytesIO(packed))
    return file.getvalue()


def in_two_frames(data):
    return zstandard.compress(data[:100]) + zstandard.compress(data[100:])


@sqlite_only
async def test_compressed_files_are_read_whole_or_refused(world, monkeypatch):
    for pack in (gzip.compress, bz2.compress, lzma.compress, in_two_frames, zipped, tarred):
        data = pack(lines(chat(2, pack.__module__ + pack.__name__)))
        assert "cannot be read" in await refusal(world, data[:-12])
        assert (await world.post("/v1/imports", data))["calls"] == 2
    assert "logs/calls.jsonl, line 1" in await refusal(world, zipped(b"{}"))
    monkeypatch.setattr(imports, "MAX_UNPACKED_BYTES", 1000)
    assert "unpacks to more than" in await refusal(world, gzip.compress(b" " * 2000))


@sqlite_only
@pytest.mark.parametrize("data", [b"a,b\n1,2\n3,4\n", lines([{"trace": n} for n in range(9)])])
async def test_another_kind_of_file_gets_one_error_that_lists_the_formats(world, data):
    log = zipped(data, "other") if data.startswith(b"a") else data
    message = await refusal(world, log)
    assert all(name in message for name in ("LiteLLM", "HAR", "claude.ai", "Bedrock", "batch"))
    streamed = await world.request("POST", "/v1/imports?stream=true", log)
    assert '"left_out":{"bad_line":1}' in streamed.text


@sqlite_only
async def test_the_command_reads_all_of_a_folder_and_a_dry_run_stores_nothing(world, tmp_path):
    folder, pairs = tmp_path / "logs", chat(4)
    (folder / "old").mkdir(parents=True)
    (folder / "app.log").write_bytes(lines(pairs[2:]))
    (folder / "old" / "app.log.1.gz").write_bytes(gzip.compress(lines(pairs[:2])))
    (folder / "old" / "notes.txt").write_text("Rotated weekly.\nAsk Ann.\n")
    (folder / "old" / "up").symlink_to(folder)

    async def report(*options, variables=world.variables):
        command = (*ONRECORD, "import", str(folder), "--json", *options)
        return json.loads((await execute(*command, variables=variables, code=1))[0])

    dry = await report("--dry-run")
    assert await stored(world) == []
    assert await report("--dry-run", variables={"ONRECORD_DATA_DIR": str(tmp_path / "no")}) == dry
    assert not (tmp_path / "no").exists()
    real = await report()
    assert dry == real | {"dry_run": True, "conversation_ids": []}
    assert (real["conversations"], real["calls"]) == (1, 4)
    assert [bad["file"] for bad in real["bad_lines"]] == [f"{folder}/old/notes.txt"]


async def test_a_dry_run_takes_account_of_what_is_stored(world):
    pairs = chat(4, user="u")
    (conversation,) = (await world.post("/v1/imports", lines(pairs[:2])))["conversation_ids"]
    strange = {"conversation": conversation, "user": "v", "messages": [user("Hi")]}
    log, before = lines([*pairs, *chat(2, "loan"), strange]), await stored(world)
    async with AsyncClient(world.url, world.key) as client:
        dry = await client.import_file(log, dry_run=True)
        assert await stored(world) == before
        with pytest.raises(TypeError, match="dryrun"):
            await client.import_file(log, dryrun=True)
        real = await client.import_file(log)
    assert dry == real | {"dry_run": True, "conversation_ids": []}
    assert (real["conversations"], real["calls"], real["already_imported"]) == (1, 4, 2)
    assert real["left_out"] == {"bad_line": 1}
    await world.set_policy(require_user=True)
    assert "user" in await refusal(world, lines(chat(1, "tax")), "?dry_run=true")


def test_putting_a_file_in_order_takes_memory_for_a_record_and_not_for_the_file():
    def pair(number):
        prompt = user(f"{number} " + "x" * 50_000)
        return {"request": request(prompt), "response": reply("y", number), "ts": 2e9 - number}

    data, spool = lines(map(pair, range(600))), Spool()
    file = PlainFile("log", io.BytesIO(data))
    with tracing_memory() as peak:
        for _ in Collector(spool).collect([file]):
            pass
        assert [entry.line for entry in spool.entries()] == list(range(600, 0, -1))
        assert peak() < len(data) / 5
    spool.close()


def test_temporary_files_hold_no_readable_record(tmp_path, monkeypatch):
    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda _, **options: connect(tmp_path / "spool"))
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: (tmp_path / "copy").open("w+b", 0))
    secret = os.urandom(12).hex()  # It does not compress, so it would be found if only compressed.
    data = lines([{"role": "user", "content": secret}, *chat(2, secret)])

    spool = Spool()
    list(Collector(spool).collect(Unpacker().file(io.BytesIO(zipped(data, secret)), "")))
    assert [secret.encode() in entry.body for entry in spool.entries()] == [True] * 3
    spool._database.commit()
    spool.close()

    for written in (each.read_bytes() for each in tmp_path.iterdir()):
        assert len(written) >= len(data)
        assert secret.encode() not in written
        assert zstandard.FRAME_HEADER not in written
