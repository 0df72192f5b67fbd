"""The commands, as an operator and then an auditor use them."""

import json
import shutil
import sqlite3
from contextlib import closing

from tests.evidence.scenes import STILL
from tests.support.bundles import files_of, zipped
from tests.support.commands import ONRECORD, execute, onrecord
from tests.support.world import sqlite_only


async def failing(variables, *arguments):
    """What a verification that fails prints."""
    printed, _ = await execute(*ONRECORD, "verify", *arguments, variables=variables, code=1)
    return printed


@sqlite_only
async def test_a_restored_backup_fails_and_a_bundle_needs_no_store(new_world, tmp_path):
    world = await new_world(**STILL)
    variables, backup = world.variables, tmp_path / "backup"
    conversation = await world.create()
    await world.get("/v1/checkpoint")
    backup.mkdir()
    shutil.copy(world.config.keys_path, backup)
    with closing(sqlite3.connect(world.config.data_dir / "onrecord.db")) as database:
        database.execute("VACUUM INTO ?", (str(backup / "onrecord.db"),))
    await world.run(conversation, "Hi")

    kept, bundle = tmp_path / "kept.txt", tmp_path / "bundle.zip"
    note = await onrecord(variables, "checkpoint")
    kept.write_bytes(b"\xef\xbb\xbf" + note.replace("\n", "\r\n").encode())  # As Notepad saves it.
    await onrecord(variables, "export", conversation, "--output", bundle, "--checkpoint", kept)
    assert bundle.stat().st_mode & 0o777 == 0o600
    printed = await failing({"ONRECORD_DATA_DIR": str(backup)}, "--checkpoint", kept)
    assert "restored from an older backup" in printed

    nowhere = {"ONRECORD_DATA_DIR": str(tmp_path / "nowhere")}
    key = (await world.get("/v1/checkpoint"))["key"]
    printed = await onrecord(
        nowhere, "verify", bundle, "--key", key, "--checkpoint", kept, "--json"
    )
    assert (json.loads(printed)["ok"], len(json.loads(printed)["not_checked"])) == (True, 1)
    printed = await failing(nowhere, zipped(bundle, files_of(bundle) | {"\x1b[2J": b""}))
    assert "[file] \\x1b[2J" in printed
    assert not (tmp_path / "nowhere").exists()
