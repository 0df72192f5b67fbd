"""An auditor's work, on SQLite: verifying, asking a whole tenant, and how long others wait.

The stores to verify are written by the first release, and verified by it and then by today's code.
`AUDIT_EVENTS` sets their size. The million messages are 20,000 that are cloned in SQL.
"""

import asyncio
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import asynccontextmanager, closing
from pathlib import Path

import httpx2

from benchmarks.corpus import MODEL, SETTINGS, Writer
from benchmarks.processes import cpu_seconds, deployed
from store.db.statements import Query, columns, param, table
from store.db.tables.conversations import Pack
from store.records.compression import decompress
from tests.support.commands import Process, execute, onrecord
from tests.support.released import COMMIT

EVENTS = int(os.environ.get("AUDIT_EVENTS", "5000"))
BLOCKS = 200_000
_TURNS = (3, 50)
_LENGTHS, _COPIES = (20, 40, 140, 200, 600) * 20, 50
_PHRASES = ("allergic to penicillin", "4111 1111 1111 1111", "zeppelin")
_VERIFY = (sys.executable, str(Path(__file__).with_name("verify_time.py")))


async def audit(arena):
    with tempfile.TemporaryDirectory() as source:
        archive = ("git", "archive", COMMIT, "store", "workers", "migrations")
        packed = subprocess.run(
            archive, cwd=Path(__file__).parents[1], capture_output=True, check=False
        )
        if packed.returncode:
            print(f"\nSkipped `verify`: commit {COMMIT} is not in this checkout's history.")
        else:
            subprocess.run(("tar", "-x"), cwd=source, input=packed.stdout, check=True)
            print("\nVerify: microseconds of processor time an event")
            for turns in _TURNS:
                await _verify(arena, source, turns)
    await _ask(arena)
    await _waits(arena)


@asynccontextmanager
async def _client(url, key):
    options = {"headers": {"x-api-key": key}, "timeout": 300, "trust_env": False}
    async with httpx2.AsyncClient(base_url=url, **options) as http:

        async def send(method, path, **given):
            return (await http.request(method, path, **given)).raise_for_status()

        yield send


async def _chat(variables, key, count, turns):
    writer, left = Writer("audit"), iter(range(count))
    async with Process(variables, "serve", "--port", "0") as api, _client(api.url, key) as send:

        async def talk():
            for _ in left:
                made = await send("POST", "/v1/conversations", json={"settings": SETTINGS})
                for _ in range(turns):
                    path = f"/v1/conversations/{made.json()['id']}/runs"
                    await send("POST", path, json={"messages": [writer.question()]})

        await asyncio.gather(*(talk() for _ in range(8)))
        await api.stop()


async def _verify(arena, source, turns):
    async def timed(variables, *kept):
        events, seconds = (await execute(*_VERIFY, *kept, variables=variables))[0].split()
        return int(events), float(seconds)

    with tempfile.TemporaryDirectory() as folder:
        today = {"ONRECORD_DATA_DIR": folder, "ONRECORD_UPSTREAM_URL": arena.upstream}
        today |= {"ONRECORD_UPSTREAM_API_KEY": "dummy", "ONRECORD_LOG_LEVEL": "error"}
        first = today | {"PYTHONPATH": source, "PYTHONSAFEPATH": "1"}
        key = (await onrecord(first, "keys", "create", "--role", "admin")).strip()
        count = EVENTS // (2 * turns + 1)
        await _chat(first, key, count, turns)
        (events, before), (_, after) = await timed(first), await timed(today)
        kept = await onrecord(today, "checkpoint")
        await _chat(today, key, max(count // 50, 1), turns)
        new_events, new = await timed(today, kept)
    print(
        f"  {events:,} events, {turns} turns a conversation: {before / events * 1e6:.0f} at"
        f" {COMMIT}, {after / events * 1e6:.0f} today, a ratio of {after / before:.2f}."
        f" Only {new_events:,} new events: {new / after:.2f} of a whole verification",
        flush=True,
    )


async def _ask(arena):
    async with deployed(arena, "SQLite", arena.upstream) as store:
        key, writer = await store.key(), Writer("ask")
        async with _client(store.api.url, key) as send:
            for length in _LENGTHS:
                created = {"settings": SETTINGS, "messages": writer.history(length)}
                await send("POST", "/v1/conversations", json=created)
            await store.settle()
            _clone(Path(store.settings["data_dir"], "onrecord.db"))
            reading, unpacking = await _decompressing(store)
            print(
                f"\nAsk: seconds of processor time. Decompressing every message takes"
                f" {unpacking:.2f}, and reading and decrypting them {reading:.2f} more"
            )
            for phrase in _PHRASES:
                started, read, query = cpu_seconds(store.api), 0, {"phrase": phrase}
                while query.get("page", True):
                    page = (await send("GET", "/v1/scan", params=query)).json()
                    read, query["page"] = read + page["messages_read"], page["next_page"]
                spent = cpu_seconds(store.api) - started
                print(
                    f"  {phrase:24} {read:,} messages: {spent:.2f}, {spent / unpacking:.1f} times"
                    f" decompressing, {spent / (reading + unpacking):.1f} times all three",
                    flush=True,
                )


def _clone(path):
    """A clone's values stay under its original's data key, whose id they carry."""
    with closing(sqlite3.connect(path, 60)) as database, database:
        database.execute("CREATE TEMP TABLE originals AS SELECT id FROM conversations")
        for name in ("conversations", "settings", "spans", "packs"):
            owner = "id" if name == "conversations" else "conversation"
            names = [f'"{row[1]}"' for row in database.execute(f"PRAGMA table_info({name})")]
            values = ", ".join(f"{each} + ?" if each == f'"{owner}"' else each for each in names)
            copy = f"INSERT INTO {name} SELECT {values} FROM {name} WHERE {owner} IN originals"
            database.executemany(copy, [(number,) for number in range(1, _COPIES)])


async def _decompressing(store):
    """The time to read and decrypt every pack, and the time to decompress them."""
    query = Query(table(Pack).select().where(columns(Pack).conversation == param("id")))
    owners = Query(table(Pack).select().with_only_columns(columns(Pack).conversation).distinct())
    reading = unpacking = 0.0
    async with store.store() as opened:
        for (owner,) in await opened.database.fetch(owners):
            started = time.process_time()
            rows = await opened.database.rows(Pack, query, id=owner)
            read = time.process_time()
            for row in rows:
                decompress(row.data)
            reading, unpacking = reading + read - started, unpacking + time.process_time() - read
    return reading, unpacking


async def _waits(arena):
    def message(word):
        texts = [{"type": "text", "text": f"{word} {number}"} for number in range(BLOCKS)]
        return {"role": "user", "content": texts}

    log = {"model": MODEL, "messages": [message("logged"), {"role": "assistant", "content": "Ok"}]}
    print(
        f"\nOne message of {BLOCKS:,} blocks: seconds for the job, and the longest that a list took"
    )
    async with (
        deployed(arena, "SQLite", arena.upstream) as store,
        _client(store.api.url, await store.key()) as send,
    ):
        created = {"settings": SETTINGS, "user": "u", "messages": [message("block")]}
        conversation = (await send("POST", "/v1/conversations", json=created)).json()["id"]
        for name, method, path, body in (
            ("Export", "GET", f"/v1/export?conversation={conversation}", None),
            ("A person's export", "GET", "/v1/users/export?user=u", None),
            ("Verify", "POST", "/v1/verify", "{}"),
            ("Scan", "GET", "/v1/scan?phrase=block 1999", None),
            ("Import", "POST", "/v1/imports", json.dumps(log)),
        ):
            started, longest = time.perf_counter(), 0.0
            job = asyncio.create_task(send(method, path, content=body))
            while not job.done():
                asked = time.perf_counter()
                await send("GET", "/v1/conversations?user=other")
                longest = max(longest, time.perf_counter() - asked)
                await asyncio.sleep(0.01)
            await job
            took = time.perf_counter() - started
            print(
                f"  {name:24} {took:5.2f} {longest:5.2f}, {longest / took:.0%} of it",
                flush=True,
            )
