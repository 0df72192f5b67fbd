"""Aegra, the open LangGraph server. Like OnRecord, it keeps conversations and streams runs."""

import json
import secrets
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

from benchmarks import readers
from benchmarks.proxies import PINS, installed
from tests.interop.environments import OFFLINE, python_environment
from tests.support.servers import free_port

_GRAPH = Path(__file__).with_name("aegra_graph.py")


class Aegra:
    def __init__(self, arena, server, has_redis):
        self.name = "Aegra with Redis" if has_redis else "Aegra"
        self.servers = [server, *[arena.redis] * has_redis]
        self._url, self._http = server.url, arena.http
        self._histories = {}

    async def create(self, settings, messages):
        """A thread. Its history goes in with its first turn, which is never timed."""
        thread = self._http.post(f"{self._url}/threads", json={}).json()["thread_id"]
        self._histories[thread] = messages
        return thread

    async def turn(self, thread, message):
        url, body = self._run(thread, message)
        answer = self._http.post(url, json=body).raise_for_status().content
        assert b"event: messages" in answer, answer[-500:]

    @asynccontextmanager
    async def stream(self, delays):
        url, body = self._run(await self.create({}, []), readers.QUESTION)
        connection = await readers.post(url, {}, body | {"on_disconnect": "cancel"}, delays)
        yield
        connection.close()

    def _run(self, thread, message):
        messages = [*self._histories.pop(thread, ()), message]
        body = {"assistant_id": "chat", "input": {"messages": messages}}
        return f"{self._url}/threads/{thread}/runs/stream", body | {"stream_mode": "messages-tuple"}


async def both(arena, upstream, settings, stack):
    """Aegra without Redis and with it, or nothing if it cannot be installed."""
    python = installed("Aegra", lambda: python_environment("aegra", PINS, "3.12"))
    for has_redis in (False, True) if python else ():
        port, folder = free_port(), Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "aegra.json").write_text(json.dumps({"graphs": {"chat": f"{_GRAPH}:graph"}}))
        variables = OFFLINE | {
            "AEGRA_CONFIG": str(folder / "aegra.json"),
            "AEGRA_CHECKPOINT_DURABILITY": "exit",
            "N_JOBS_PER_WORKER": "50",
            "DATABASE_URL": arena.postgres.create_database(),
            "REDIS_BROKER_ENABLED": str(has_redis),
            "REDIS_URL": arena.redis.url,
            "WORKER_QUEUE_KEY": secrets.token_hex(8),
            "LOG_LEVEL": "ERROR",
            "BENCHMARK_SETTINGS": json.dumps(settings),
            "BENCHMARK_UPSTREAM": upstream,
        }
        command = [python, "-m", "uvicorn", "aegra_api.main:app", "--port", str(port)]
        server = arena.server([*command, "--no-access-log"], port, variables, cwd=folder)
        yield Aegra(arena, await stack.enter_async_context(server), has_redis)
