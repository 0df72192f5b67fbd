"""The real service on a real database, with the simulator behind it, over HTTP."""

import asyncio
import json
from contextlib import AsyncExitStack

import httpx2
import pytest

from store.cli import processes
from store.config import Config
from store.records.access import tenants
from store.records.callers import COMMAND_LINE
from store.simulator import Simulator
from tests.support.commands import variables_for

MODEL = "claude-sonnet-5-5"
SETTINGS = {"model": MODEL, "max_tokens": 1024}
TOOLS = [{"name": "lookup", "description": "Look up.", "input_schema": {"type": "object"}}]


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def text(words):
    return {"type": "text", "text": words}


def tool_use(id, name="lookup", **input):  # noqa: A002
    return {"type": "tool_use", "id": id, "name": name, "input": input}


def tool_result(id, content="found"):  # noqa: A002
    return {"type": "tool_result", "tool_use_id": id, "content": content}


def with_moving_marker(history):
    """As clients send it: with a cache marker on the last message alone."""
    *earlier, last = history
    block = {"type": "text", "text": last["content"], "cache_control": {"type": "ephemeral"}}
    return [*earlier, user([block])]


def text_of(message):
    content = message["content"]
    return content if isinstance(content, str) else "".join(b.get("text", "") for b in content)


def code_of(answer):
    return answer["error"]["details"]["error_code"]


def parse_events(body):
    """SSE text as (id, name, data)."""
    events = []
    for block in body.split("\n\n"):
        fields = dict(line.split(": ", 1) for line in block.split("\n") if ": " in line)
        if "event" in fields:
            events.append((fields.get("id"), fields["event"], json.loads(fields["data"])))
    return events


async def eventually(check, seconds=20):
    """The first true result of `check`, which may be async."""
    async with asyncio.timeout(seconds):
        while True:
            result = check()
            if result := await result if asyncio.iscoroutine(result) else result:
                return result
            await asyncio.sleep(0.01)


class Api:
    """A caller with one key. Each verb asserts the status, and gives the decoded answer."""

    def __init__(self, http, key):
        self.http = http
        self.key = key

    async def request(self, method, path, body=None, *, headers=None, **options):
        headers = {"authorization": f"Bearer {self.key}", **(headers or {})}
        given = {"content": body} if isinstance(body, bytes) else {"json": body}
        return await self.http.request(method, path, headers=headers, **given, **options)

    async def _json(self, method, path, body, status, **options):
        response = await self.request(method, path, body, **options)
        assert response.status_code == status, response.text
        return response.json()

    async def get(self, path, *, status=200, headers=None, **params):
        return await self._json("GET", path, None, status, headers=headers, params=params or None)

    async def post(self, path, body=None, *, status=200, headers=None):
        return await self._json("POST", path, body, status, headers=headers)

    async def patch(self, path, body, *, status=200):
        return await self._json("PATCH", path, body, status)

    async def delete(self, path, *, status=200):
        return await self._json("DELETE", path, None, status)

    async def create(self, settings=None, **fields):
        """A new conversation's id. `settings` are laid over the usual ones."""
        body = {"settings": SETTINGS | (settings or {}), **fields}
        return (await self.post("/v1/conversations", body))["id"]

    async def run(self, conversation, *messages, status=200, **fields):
        """Run, with each string or list of blocks as a user message."""
        messages = [each if isinstance(each, dict) else user(each) for each in messages]
        path = f"/v1/conversations/{conversation}/runs"
        return await self.post(path, {"messages": messages, **fields}, status=status)

    async def append(self, conversation, *messages, status=200, **fields):
        path = f"/v1/conversations/{conversation}/messages"
        return await self.post(path, {"messages": list(messages), **fields}, status=status)

    async def ended(self, run):
        async def look():
            found = await self.get(f"/v1/runs/{run['id']}")
            return found["ended_at"] and found

        return await eventually(look)

    async def all(self, path, **params):
        page = await self.get(path, limit=1000, **params)
        found = page["data"]
        while page["next_page"]:
            page = await self.get(path, limit=1000, page=page["next_page"], **params)
            found += page["data"]
        return found

    async def messages(self, conversation, **params):
        return await self.all(f"/v1/conversations/{conversation}/messages", **params)

    async def said(self, conversation, **params):
        """The text of each message."""
        return [text_of(each) for each in await self.messages(conversation, **params)]

    async def calls(self, conversation):
        return await self.all(f"/v1/conversations/{conversation}/calls")

    async def rebuilt(self, call):
        """The bytes of a call's request."""
        response = await self.request("GET", f"/v1/calls/{call}/request")
        assert response.status_code == 200, response.text
        return response.content

    async def erase(self, conversation, reason="Request 17", status=200, **fields):
        path = f"/v1/conversations/{conversation}/erase"
        return await self.post(path, {"reason": reason, **fields}, status=status)

    async def erase_user(self, user, reason="Request 17", **fields):
        return await self.post("/v1/users/erase", {"user": user, "reason": reason, **fields})

    async def set_policy(self, **policy):
        return await self.patch("/v1/tenant", {"policy": policy})

    async def mint(self, user="ann", settings=None, **fields):
        """A caller with a user token. `settings` are laid over the usual ones."""
        body = {"user": user, "settings": SETTINGS | (settings or {}), **fields}
        return Api(self.http, (await self.post("/v1/tokens", body))["token"])

    async def adjustments(self, run):
        """Those of the run's last call."""
        call = await self.get(f"/v1/calls/{run['call_ids'][-1]}")
        return {adjustment["type"] for adjustment in call["adjustments"]}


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
        _, key = await self.store.tenants.create_key(COMMAND_LINE, info.id, role)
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
        return [each for each in self.sim.requests if each.path.split("?")[0] == "/v1/messages"]


@pytest.fixture(params=["sqlite", "postgres"])
def backend(request):
    """SQLite with the in-process bus, or PostgreSQL with Redis. Override it to use only one."""
    return request.param


@pytest.fixture
async def new_world(backend, request, tmp_path):
    """`await new_world(sim, with_worker=..., **config)` starts the service."""
    environment = {
        "data_dir": tmp_path / "data",
        "upstream_api_key": "dummy",
        "retry_seconds": 0.005,
        "drain_seconds": 0,
    }
    if backend == "postgres":
        postgres = request.getfixturevalue("postgres")
        environment["database_url"] = await asyncio.to_thread(postgres.create_database)
        environment["redis_url"] = request.getfixturevalue("redis_server").url
    async with AsyncExitStack() as stack:
        yield World(stack, environment).start


@pytest.fixture
async def world(new_world):
    return await new_world()


@pytest.fixture
def quick_changes(monkeypatch):
    """Keys and policies are read afresh each time, so changing one waits for nobody."""
    monkeypatch.setattr(tenants, "TRUSTED_SECONDS", 0)


sqlite_only = pytest.mark.parametrize("backend", ["sqlite"])
