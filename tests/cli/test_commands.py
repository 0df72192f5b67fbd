"""The command line, as a new user meets it."""

import asyncio
import json
import re
import stat
from datetime import UTC, datetime
from typing import get_args

import httpx2

from store.cli.commands import imports
from store.ingest.readers.reader import Reason
from tests.support.api import Api
from tests.support.commands import Process, onrecord
from tests.support.sessions import SESSION, busy_session
from tests.support.world import sqlite_only


async def test_serve_needs_no_configuration_and_prints_a_key_once(tmp_path):
    variables = {"ONRECORD_DATA_DIR": str(tmp_path / "data")}
    async with Process(variables, "serve", "--port", "0") as first:
        (key,) = re.findall(r"onr_\S+", first.printed)
        assert first.url.startswith("http://127.0.0.1:")
        async with httpx2.AsyncClient(base_url=first.url, trust_env=False) as http:
            conversation = await Api(http, key).create()
            run = await Api(http, key).run(conversation, "Hi")
            await Api(http, "onr_wrong").get("/v1/conversations", status=401)
            assert (await http.get("/", follow_redirects=True)).url.path.startswith("/console")
        assert "ONRECORD_UPSTREAM_API_KEY" in run["error"]["message"]
        assert await first.stop() == 0
    async with Process(variables, "serve", "--port", "0") as second:
        assert "onr_" not in second.printed
    for file in (tmp_path / "data").iterdir():
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
        assert key.encode() not in file.read_bytes()


async def test_the_simulator_says_where_it_listens_or_that_it_cannot():
    async with Process({}, "simulate", "--port", "0") as simulator:
        port = simulator.url.rpartition(":")[2]
        assert "in use" in await onrecord({}, "simulate", "--port", port, code=2)


async def test_records_are_printed_as_text_and_as_json(world):
    conversation = await world.create(user="u1")
    world.sim.script("A reply with [bold]markup[/bold] and \x1b[2Jan escape.")
    (call,) = (await world.run(conversation, "Hi"))["call_ids"]
    variables = world.variables | {"COLUMNS": "200"}
    commands = [("show", conversation), ("view", call, "--json"), ("usage", "--by", "user")]
    shown, viewed, used = await asyncio.gather(*(onrecord(variables, *each) for each in commands))
    assert "[bold]markup[/bold] and \\x1b[2Jan escape." in shown
    assert "Simulated" in shown
    assert json.loads(viewed) == await world.get(f"/v1/calls/{call}/view")
    assert re.search(r"u1 +1 ", used)


@sqlite_only
async def test_mistakes_get_a_line_that_says_what_to_do(world, tmp_path):
    async def fails(*arguments, **variables):
        return await onrecord(world.variables | variables, *arguments, code=1)

    nowhere, unknown, other_keys, own_key = await asyncio.gather(
        fails("usage", ONRECORD_DATA_DIR=str(tmp_path / "mistyped")),
        fails("show", "conv_nope"),
        fails("worker", ONRECORD_KEY_FILE=str(tmp_path / "other.json")),
        fails("worker", ONRECORD_UPSTREAM_API_KEY=world.key),
    )
    assert unknown == "onrecord: There is no conversation with the id 'conv_nope'.\n"
    assert "There is no store at" in nowhere
    assert "Copy the key file" in other_keys
    assert "this is an OnRecord key" in own_key
    assert world.key not in own_key


@sqlite_only
async def test_a_new_key_is_printed_alone_and_creates_its_tenant(world):
    printed = await onrecord(world.variables, "keys", "create", "--tenant", "acme", "--role", "app")
    conversation = await Api(world.http, printed.removesuffix("\n")).create()
    await world.get(f"/v1/conversations/{conversation}", status=404)


async def test_an_import_words_each_reason_for_leaving_something_out(tmp_path):
    entries = busy_session().entries[:4]
    for entry in entries:  # It is being written at this moment.
        entry["timestamp"] = datetime.now(UTC).isoformat()
    file = tmp_path / f"{SESSION}.jsonl"
    file.write_text("\n".join(map(json.dumps, entries)))
    printed = await onrecord({"ONRECORD_DATA_DIR": str(tmp_path / "data")}, "import", str(file))
    assert "Left out 1 that may still be under way" in printed
    assert imports._REASONS.keys() == {*get_args(Reason), "bad_line"}


async def test_a_database_that_cannot_be_opened_is_named(postgres, closed_port, tmp_path):
    urls = (f"postgresql://127.0.0.1:{closed_port}/none", f"{postgres.url}_missing")
    for url in urls:
        variables = {"ONRECORD_DATA_DIR": str(tmp_path), "ONRECORD_DATABASE_URL": url}
        printed = await onrecord(variables, "worker", code=1)
        assert printed.startswith("onrecord: PostgreSQL is not available"), printed
