"""OnRecord's processes on either database, and what Linux says that they use."""

import asyncio
import re
import tempfile
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from typer.testing import CliRunner

from store import cli
from store.config import Config
from store.evidence import sealing
from store.search import packing
from store.startup import open_store
from tests.support.commands import Process

DATABASES = ("SQLite", "PostgreSQL")


@dataclass
class Deployment:
    """One process on SQLite; an API process and a worker on PostgreSQL with Redis."""

    settings: dict
    api: Process | None = None
    worker: Process | None = None

    @property
    def variables(self):
        named = {f"ONRECORD_{name.upper()}": value for name, value in self.settings.items()}
        return named | {"ONRECORD_UPSTREAM_API_KEY": "dummy", "ONRECORD_LOG_LEVEL": "error"}

    def store(self):
        return open_store(Config.load(**self.settings))

    async def command(self, *arguments):
        """Run a command within this process, so without Python's start-up and imports."""
        result = await asyncio.to_thread(
            CliRunner().invoke, cli.load(), arguments, env=self.variables, catch_exceptions=False
        )
        assert result.exit_code == 0, (arguments, result.output[-500:])
        return result.stdout

    async def key(self, tenant="default"):
        return (await self.command("keys", "create", "--role", "admin", "--tenant", tenant)).strip()

    async def settle(self):
        """Do at once what the background duties would do within the minute."""
        async with self.store() as store:
            await packing.pack_all(store)
            for tenant in await store.tenants.all():
                await sealing.latest(store, tenant.id)


@asynccontextmanager
async def deployed(arena, database, upstream):
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        made = Deployment({"data_dir": folder, "upstream_url": upstream})
        is_split = database == "PostgreSQL"
        if is_split:
            made.settings["database_url"] = arena.postgres.create_database()
            made.settings["redis_url"] = arena.redis.url
        serve = Process(made.variables, "serve", "--port", "0", *["--no-worker"] * is_split)
        made.api = await stack.enter_async_context(serve)
        if is_split:
            made.worker = await stack.enter_async_context(Process(made.variables, "worker"))
        yield made


def peak_megabytes(process):
    status = Path(f"/proc/{process.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


def cpu_seconds(process):
    threads = Path(f"/proc/{process.process.pid}/task").glob("*/schedstat")
    return sum(int(each.read_text().split()[0]) for each in threads) / 1e9
