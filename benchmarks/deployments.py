"""OnRecord as users run it: its own processes, reached over HTTP through its client."""

import tempfile
from contextlib import AsyncExitStack, asynccontextmanager

from store.client import AsyncClient, Client
from store.config import Config
from store.evidence import sealing
from store.search import packing
from store.startup import open_store
from tests.support.commands import Process, onrecord


class OnRecord:
    """One process with its own worker or, if split, an API process and a worker."""

    is_concurrent = True

    def __init__(self, database, upstream, redis=None, is_split=False):
        self.name = "OnRecord, split" if is_split else "OnRecord"
        self.is_split = is_split
        self.database = database
        self.settings = {"database_url": database, "upstream_url": upstream, "redis_url": redis}
        self.settings["log_level"] = "warning"  # Or each cancelled stream is reported.

    @asynccontextmanager
    async def running(self):
        async with AsyncExitStack() as stack:
            self.settings["data_dir"] = stack.enter_context(tempfile.TemporaryDirectory())
            variables = {f"ONRECORD_{name.upper()}": v for name, v in self.settings.items() if v}
            self.variables = variables | {"ONRECORD_UPSTREAM_API_KEY": "dummy"}
            self.key = (await onrecord(self.variables, "keys", "create", "--role", "admin")).strip()
            commands = [("serve", "--port", "0", *["--no-worker"] * self.is_split)]
            commands += [("worker",)] * self.is_split
            self.processes = [
                await stack.enter_async_context(Process(self.variables, *each)) for each in commands
            ]
            self.url = self.processes[0].url
            self.client = stack.enter_context(Client(base_url=self.url, api_key=self.key))
            client = AsyncClient(base_url=self.url, api_key=self.key)
            self.async_client = await stack.enter_async_context(client)
            yield self

    @asynccontextmanager
    async def new_process(self):
        """A client of a process that has only just started, and has seen no conversation."""
        async with Process(self.variables, "serve", "--port", "0") as process:
            with Client(base_url=process.url, api_key=self.key) as client:
                yield client

    async def create(self, settings, messages):
        return self.client.create_conversation(settings=settings, messages=messages)["id"]

    async def turn(self, conversation, message):
        return self.client.run(conversation, [message])

    async def concurrent_turn(self, conversation, message):
        await self.async_client.run(conversation, [message])

    async def load(self, conversation):
        return self.client.get_context(conversation)

    async def settle(self):
        """Do at once what the background duties would do within the minute."""
        async with open_store(Config.load(**self.settings)) as store:
            await packing.pack_all(store)
            for tenant in await store.tenants.all():
                await sealing.latest(store, tenant.id)
