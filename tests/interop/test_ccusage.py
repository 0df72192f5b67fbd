"""An imported Claude Code folder has the token totals that ccusage gives for it."""

import asyncio
import json
from pathlib import Path

import msgspec
import pytest

from tests.interop.environments import OFFLINE, npm_environment
from tests.support.commands import execute, onrecord
from tests.support.sessions import write_folder
from tests.support.world import sqlite_only

SAMPLES = Path(__file__).parents[3] / "shared/log-samples"
NAMES = {
    "inputTokens": "input_tokens",
    "outputTokens": "output_tokens",
    "cacheCreationTokens": "cache_creation_input_tokens",
    "cacheReadTokens": "cache_read_input_tokens",
}


def copy_samples(root):
    found = list(SAMPLES.glob("claude-code*/**/*.jsonl")) + list(SAMPLES.glob("claude-code*.jsonl"))
    if not found:
        pytest.skip("the samples are not beside the checkout")
    (folder := root / "projects/-samples").mkdir(parents=True)
    for path in found:
        # ccusage skips a line that has spaces after its colons, which Claude Code never writes.
        lines = filter(None, path.read_bytes().splitlines())
        compact = (msgspec.json.encode(msgspec.json.decode(line)) for line in lines)
        (folder / path.name).write_bytes(b"\n".join(compact))


@sqlite_only
@pytest.mark.parametrize("fill", [write_folder, copy_samples])
async def test_token_totals_equal_those_of_ccusage(world, tmp_path, fill):
    fill(root := tmp_path / "claude")
    program = await asyncio.to_thread(npm_environment, "ccusage") / "node_modules/.bin/ccusage"
    homes = dict.fromkeys(("HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"), str(tmp_path))
    variables = OFFLINE | homes | {"CLAUDE_CONFIG_DIR": str(root)}
    command = (program, "claude", "daily", "--offline", "--json")
    out, _ = await execute(*command, variables=variables, cwd=tmp_path)
    theirs = {ours: json.loads(out)["totals"][name] for name, ours in NAMES.items()}

    await onrecord(world.variables, "import", str(root / "projects"))
    usage = (await world.get("/v1/usage"))["total"]["usage"]
    assert {name: usage[name] for name in theirs} == theirs
    assert theirs["output_tokens"] > 0
