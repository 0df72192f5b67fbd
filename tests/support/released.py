"""The first release, run from the project's history, to make the data that it would have stored.

async def test_it_opens(released, new_world):
    async with released.serve() as old:
        conversation = await old.create()
    world = await new_world(released.sim)  # Today's code, on the same database and key file.
"""

import asyncio
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
import pytest

from store.simulator import Simulator
from tests.support.api import Api
from tests.support.commands import Process, onrecord, variables_for

COMMIT = "08b9775"


class Released:
    """That release's `onrecord`, with the given settings. `sim` answers its calls."""

    def __init__(self, source, environment):
        self.source = source
        self.environment = environment
        self.sim = Simulator()

    def variables(self, **config):
        path = {"PYTHONPATH": str(self.source), "PYTHONSAFEPATH": "1"}
        return variables_for(self.environment | config) | path

    async def command(self, *arguments, code=0):
        """Run a command to its end, and give what it printed."""
        return await onrecord(self.variables(), *arguments, code=code)

    @asynccontextmanager
    async def serve(self, *arguments, log=None, **config):
        """Run `serve` until the block ends. Gives an admin of `default`, with the base `url`."""
        serving = self.sim.serve()
        upstream_url = await asyncio.to_thread(serving.__enter__)
        try:
            variables = self.variables(upstream_url=upstream_url, **config)
            async with (
                Process(variables, "serve", "--port", "0", *arguments, log=log) as process,
                httpx2.AsyncClient(base_url=process.url, timeout=60, trust_env=False) as http,
            ):
                shown = [word for word in process.printed.split() if word.startswith("onr_")]
                key = shown[0] if shown else await self.command("keys", "create", "--role", "admin")
                admin = Api(http, key.strip())
                admin.url, admin.sim = process.url, self.sim
                yield admin
                await process.stop()
        finally:
            await asyncio.to_thread(serving.__exit__, None, None, None)


@pytest.fixture(scope="session")
def released_source(tmp_path_factory):
    """A folder with that release's source."""
    archive = ("git", "archive", COMMIT, "store", "workers", "migrations")
    try:
        packed = subprocess.run(
            archive, cwd=Path(__file__).parents[2], capture_output=True, check=True
        )
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"Commit {COMMIT} is not in this checkout's history.")
    folder = tmp_path_factory.mktemp("released")
    subprocess.run(("tar", "-x"), cwd=folder, input=packed.stdout, check=True)
    return folder


@pytest.fixture
def released(released_source, new_world):
    """The first release, on the data folder and database that `new_world` will open."""
    return Released(released_source, dict(new_world.__self__.environment))
