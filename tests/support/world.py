"""The real service on a real database, with the simulator behind it, over HTTP."""

import asyncio
import shutil
from contextlib import AsyncExitStack

import httpx2
import pytest

from store import db
from store.access.keys import ApiKeys
from store.cli import processes
from store.config import Config
from store.db import schema
from store.records import tenants
from store.records.callers import COMMAND_LINE
from store.simulator import Simulator
from tests.support.api import Api
from tests.support.commands import variables_for


class World(Api):
    """Acts as the admin of the tenant `default`. `sim` is the simulator and `store` the store."""

    def __init__(self, stack, environment):
        self.stack = stack
        self.environment = environment

    async def start(self, sim=None, *, with_worker=True, **config):
        self.sim = sim or Simulator()
        serving = self.sim.serve()
        self.upstream_url = await asyncio.to_thread(serving.__enter__)
        self.stack.push_async_callback(asyncio.to_thread, serving.__exit__, None, None, None)
        self.environment |= {"upstream_url": self.upstream_url, **config}
        started = await self.serve(with_worker=with_worker)
        self.url, self.service, self.store = started.url, started.service, started.service.store
        self.config = self.store.config
        self.http = await self.connect(self.url)
        self.key = (await self.caller("admin")).key
        self.tenant = (await self.store.tenants.named("default")).id
        return self

    async def serve(self, *, with_worker=True, **config):
        """One more service, with caches of its own, on the same database."""
        values = self.environment | config
        values["ONRECORD_UPSTREAM_API_KEY"] = values.pop("upstream_api_key")
        serving = processes.serving(Config.load(**values), with_worker=with_worker)
        return await self.stack.enter_async_context(serving)

    async def another(self, **options):
        """The same caller, through another service."""
        return Api(await self.connect((await self.serve(**options)).url), self.key)

    async def connect(self, url):
        client = httpx2.AsyncClient(base_url=url, timeout=60, trust_env=False, verify=False)
        return await self.stack.enter_async_context(client)

    async def caller(self, role, tenant="default"):
        info, _ = await self.store.tenants.ensure(COMMAND_LINE, tenant)
        _, key = await self.store.shared(ApiKeys).create(COMMAND_LINE, info.id, role)
        return Api(self.http, key)

    async def assert_requests_rebuild(self, conversation):
        received = {each.request_id: each.body for each in self.sent}
        for call in await self.calls(conversation):
            expected = [received[call["request_id"]]] if call["request_id"] else received.values()
            assert await self.rebuilt(call["id"]) in expected

    @property
    def variables(self):
        """The environment in which a separate process joins this world."""
        return variables_for(self.environment)

    @property
    def sent(self):
        """The requests for a message that the simulator has received."""
        return [each for each in self.sim.requests if each.route == "/v1/messages"]


@pytest.fixture(params=["sqlite", "postgres"])
def backend(request):
    """SQLite with the in-process bus, or PostgreSQL with Redis. Override it to use only one."""
    return request.param


@pytest.fixture
async def new_world(backend, request, tmp_path, tmp_path_factory):
    """`await new_world(sim, with_worker=..., **config)` starts the service."""
    environment = {
        "data_dir": tmp_path / "data",
        "upstream_api_key": "dummy",
        "retry_seconds": 0.005,
        "drain_seconds": 0,
    }
    # Migrating takes longer than most tests. Only the released code has to start from nothing.
    is_empty = "released" in request.fixturenames
    if backend == "postgres":
        postgres = request.getfixturevalue("postgres")
        like = () if is_empty else [await _template(postgres, postgres.create_database)]
        environment["database_url"] = await asyncio.to_thread(postgres.create_database, *like)
        environment["redis_url"] = request.getfixturevalue("redis_server").url
    elif not is_empty:
        template = tmp_path_factory.getbasetemp() / "template.db"
        await _template(template, lambda: f"sqlite:///{template}")
        environment["data_dir"].mkdir(mode=0o700)
        shutil.copy(template, environment["data_dir"] / "onrecord.db")
    async with AsyncExitStack() as stack:
        yield World(stack, environment).start


_templates = {}


async def _template(place, create):
    """The URL of a database that has the schema and nothing else, made once for each place."""
    if place not in _templates:
        url = create()
        database = await db.connect(url, 1)
        await schema.migrate(database)
        await database.close()
        _templates[place] = url
    return _templates[place]


@pytest.fixture
async def world(new_world):
    return await new_world()


@pytest.fixture
def quick_changes(monkeypatch):
    """Keys and policies are read afresh each time, so changing one waits for nobody."""
    monkeypatch.setattr(tenants, "TRUSTED_SECONDS", 0)


sqlite_only = pytest.mark.parametrize("backend", ["sqlite"])
