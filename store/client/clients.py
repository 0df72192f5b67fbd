"""The two clients: every route of the API, and the ways of running a conversation over them."""

import inspect
from collections.abc import Sequence
from typing import Any, Literal, Self, Unpack

import httpx2

from .api import Api, RunReport
from .connection import Connection, Json, Write, segment, service_url
from .streams import SILENCE_SECONDS, AsyncRunStream, RunStream, succeeded
from .sync_async import Async, AsyncIo, Blocking, BlockingIo, operation, run_sync
from .tool_loop import ToolLoop, Tools

# What the user says, as text or as content blocks; or else whole messages.
UserInput = str | Sequence[Json] | None

TIMEOUT_SECONDS = 600.0
MAX_RETRIES = 6
# Each waiting run holds a connection, so a cap would stall the rest. An idle connection is dropped
# before the server's five seconds are up, or a request could cross with its closing.
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=100, keepalive_expiry=4)


class RunOptions(Write, total=False):
    expected_head: str | None
    parent_id: str | None
    on_busy: Literal["enqueue", "reject", "interrupt"]
    close_tool_calls: bool


class _BaseClient(Api):
    @operation
    async def run(
        self, conversation_id: str, said: UserInput = None, **options: Unpack[RunOptions]
    ) -> RunReport:
        """Say something, and wait for the run to end. Raises RunFailed."""
        body = {"messages": _messages(said), **options}
        return succeeded(await self._connection.json("POST", _runs(conversation_id), body))

    @operation
    async def run_tools(
        self, conversation_id: str, said: UserInput = None, *, tools: Tools, max_rounds: int = 100
    ) -> RunReport:
        """Say something, and run the tools that the model calls until it has finished.

        With nothing to say, go on from wherever the conversation stands, as after a crash. After
        `max_rounds` the run that is returned has the status `requires_action`. Raises RunFailed.
        """
        if isinstance(self, Blocking) and any(map(inspect.iscoroutinefunction, tools.values())):
            raise TypeError("Async tools need AsyncClient.")
        loop = ToolLoop(self._connection, conversation_id, tools, max_rounds)
        return await (loop.resume() if said is None else loop.say(_messages(said)))

    @operation
    async def request(self, method: str, path: str, /, **fields: Any) -> Any:
        """Any JSON route as it answers, such as one page of a list."""
        return await self._connection.json(method, path, fields)

    async def _open(
        self, conversation_id: str, said: UserInput, options: RunOptions
    ) -> tuple[Connection, str, httpx2.Response]:
        connection, body = self._connection, {"messages": _messages(said), "stream": True}
        request = connection.build(
            "POST", _runs(conversation_id), body | options, timeout=SILENCE_SECONDS
        )
        response = await connection.send(request, stream=True)
        return connection, response.headers["onrecord-run-id"], response


class Client(_BaseClient, Blocking):
    """A client whose methods block. Threads may share it."""

    def __init__(
        self,
        base_url: str | None = None,
        api_key: str | None = None,
        *,
        timeout: float = TIMEOUT_SECONDS,
        max_retries: int = MAX_RETRIES,
        transport: httpx2.BaseTransport | None = None,
    ) -> None:
        url = service_url(base_url)
        self._transport = transport or httpx2.HTTPTransport(**_pool(url))
        io = BlockingIo(self._transport)
        self._connection = Connection(io, url, api_key, timeout, max_retries)

    def stream(
        self, conversation_id: str, said: UserInput = None, **options: Unpack[RunOptions]
    ) -> RunStream:
        """Say something, and read the answer as it is written."""
        return RunStream(*run_sync(self._open(conversation_id, said, options)))

    def follow(self, run_id: str, after: str | None = None) -> RunStream:
        """Join any run, from its start or after an event's id."""
        return RunStream(self._connection, run_id, after=after)

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_BaseClient, Async):
    """The same client, for asyncio."""

    def __init__(
        self,
        base_url: str | None = None,
        api_key: str | None = None,
        *,
        timeout: float = TIMEOUT_SECONDS,
        max_retries: int = MAX_RETRIES,
        transport: httpx2.AsyncBaseTransport | None = None,
    ) -> None:
        url = service_url(base_url)
        self._transport = transport or httpx2.AsyncHTTPTransport(**_pool(url))
        io = AsyncIo(self._transport)
        self._connection = Connection(io, url, api_key, timeout, max_retries)

    async def stream(
        self, conversation_id: str, said: UserInput = None, **options: Unpack[RunOptions]
    ) -> AsyncRunStream:
        """Say something, and read the answer as it is written."""
        return AsyncRunStream(*await self._open(conversation_id, said, options))

    def follow(self, run_id: str, after: str | None = None) -> AsyncRunStream:
        """Join any run, from its start or after an event's id."""
        return AsyncRunStream(self._connection, run_id, after=after)

    async def close(self) -> None:
        await self._transport.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _pool(url: str) -> Json:
    # Loading the certificates takes longer than many requests, and plain HTTP never uses them.
    return {"limits": _LIMITS, "verify": not url.startswith("http://")}


def _runs(conversation_id: str) -> str:
    return f"/v1/conversations/{segment(conversation_id)}/runs"


def _messages(said: UserInput) -> list[Json]:
    if said is None:
        return []
    if not isinstance(said, str) and all("role" in each for each in said):
        return list(said)
    return [{"role": "user", "content": said}]
