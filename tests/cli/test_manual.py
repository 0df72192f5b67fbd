"""The operations page names every setting and command, and its backup steps work as written."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from store.config import Config
from store.search import packing
from tests.support.commands import execute, onrecord, variables_for
from tests.support.servers import Postgres

REFERENCE = Path(__file__).parents[2] / "docs/reference"
PAGE = (REFERENCE / "operations.md").read_text()


def section(heading):
    return re.split(r"\n#+ ", PAGE.partition(f"# {heading}\n")[2])[0]


async def test_every_setting_and_command_is_listed():
    settings = re.findall(r"^\| `ONRECORD_(\w+)`", section("Settings"), re.MULTILINE)
    settings += set(re.findall(r"`ONRECORD_(OIDC_\w+)`", (REFERENCE / "console.md").read_text()))
    assert sorted(map(str.lower, settings)) == sorted(Config.model_fields)
    listed = {
        name
        for row in re.findall(r"^\| (`.*?) \|", section("Commands"), re.MULTILINE)
        for name in re.findall(r"`(.+?)`", row)
    }
    commands = (await onrecord({}, "--help")).partition("Commands:")[2]
    assert listed == set(re.findall(r"^  (\S+)", commands, re.MULTILINE))


async def test_help_loads_neither_the_database_nor_the_sdk():
    _, imported = await execute(sys.executable, "-X", "importtime", "-m", "store.cli", "--help")
    assert re.findall(r"\| +(typer|sqlalchemy|anthropic)$", imported, re.MULTILINE) == ["typer"]


async def test_a_backup_of_a_running_service_restores_whole(world, backend, request, tmp_path):
    conversation = await world.create()
    await world.run(conversation, "The first parcel")
    await packing.pack_all(world.store)
    await world.run(conversation, "The second parcel")

    restored, folders = {"data_dir": tmp_path / "restored"}, [Path(sys.executable).parent]
    if backend == "postgres":
        restored["database_url"] = request.getfixturevalue("postgres").create_database()
        restored["redis_url"] = ""
        folders.append(Path(Postgres.program()).resolve().parent)
    elif not shutil.which("sqlite3"):
        pytest.skip("sqlite3 is not installed")
    (tmp_path / "backup").mkdir()
    path = os.pathsep.join([*map(str, folders), os.environ["PATH"]])
    before = world.variables | {"BACKUP": str(tmp_path / "backup"), "PATH": path}
    after = before | variables_for(restored)
    steps = section("PostgreSQL" if backend == "postgres" else "SQLite")
    blocks = re.findall(r"```console\n(.*?)```", steps, re.DOTALL)
    for block, variables in zip(blocks, (before, after), strict=True):
        script = re.sub(r"(?m)^\$ ", "", block)
        await execute("sh", "-ec", script, variables=variables)
    await world.run(conversation, "Said after the backup")

    revived = await world.another(**restored | {"redis_url": None})
    assert (await revived.run(conversation, "The third parcel"))["status"] == "completed"
    said = (await revived.said(conversation))[::2]
    assert said == ["The first parcel", "The second parcel", "The third parcel"]
    assert len(await revived.all("/v1/search", q="parcel")) == 3
