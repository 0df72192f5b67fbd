"""The two clients: every route of the API, and the ways of running a conversation over them."""

from collections.abc import Sequence
from typing import Any, Literal, Self, TypedDict, TypeVar, Unpack

import httpx2

from .api import Api, RunReport
from .connection import Connection, Json, Write, segment, service_url
from .streams import SILENCE_SECONDS, AsyncRunStream, RunStream, succeeded
from .sync_async import Async, AsyncIo, Blocking, BlockingIo, operation, run_sync
from .tool_calls import LEASE_SECONDS, ToolRunner, Tools
from .tool_loop import AsyncToolStream, ToolLoop, ToolStream
from .tool_worker import StopSignal, ToolWorker

# What the user says, as text or as content blocks; or else whole messages.
UserInput = str | Sequence[Json] | None
Loop = TypeVar("Loop", bound=ToolLoop)

TIMEOUT_SECONDS = 600.0
MAX_RETRIES = 6
MAX_ROUNDS = 100
# Each waiting run holds a connection, so a cap would stall the rest. An idle connection is dropped
# before the server's five seconds are up, or a request could cross with its closing.
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=100, keepalive_expiry=4)


class RunOptions(Write, total=False):
    expected_head: str | None
    parent_id: str | None
    on_busy: Literal["enqueue", "reject", "interrupt"]
    close_tool_calls: bool


class ToolOptions(TypedDict, total=False):
    max_rounds: int
    lease_seconds: int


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
        self,
        conversation_id: str,
        said: UserInput = None,
        *,
        tools: Tools,
        **options: Unpack[ToolOptions],
    ) -> RunReport:
        """Say something, and run the tools that the model calls until it has finished.

        With nothing to say, go on from wherever the conversation stands, as after a crash. After
        `max_rounds`, or at a call that needs approval, the run has the status `requires_action`.
        Raises RunFailed, and Conflict if another process has claimed the calls.
        """
        loop = self._loop(ToolLoop, conversation_id, said, tools, **options)
        return succeeded(await loop.ended())

    @operation
    async def serve_tools(
        self,
        tools: Tools,
        *,
        metadata: Json | None = None,
        concurrency: int = 8,
        poll_seconds: float = 0.5,
        max_rounds: int = MAX_ROUNDS,
        lease_seconds: int = LEASE_SECONDS,
        stop: StopSignal | None = None,
    ) -> None:
        """Run the tool calls of all the tenant's conversations, or of those with this `metadata`.

        Any number of processes can do so at once. Once `stop` is set, it finishes the calls that
        are under way, and returns.
        """
        runner = ToolRunner(self._connection, tools, lease_seconds)
        worker = ToolWorker(self._connection, runner, concurrency, max_rounds)
        await worker.serve({"metadata": metadata}, poll_seconds, stop)

    @operation
    async def request(self, method: str, path: str, /, **fields: Any) -> Any:
        """Any JSON route as it answers, such as one page of a list."""
        return await self._connection.json(method, path, fields)

    def _loop(
        self,
        kind: type[Loop],
        conversation_id: str,
        said: UserInput,
        tools: Tools,
        max_rounds: int = MAX_ROUNDS,
        lease_seconds: int = LEASE_SECONDS,
    ) -> Loop:
        runner = ToolRunner(self._connection, tools, lease_seconds)
        messages, streams = None if said is None else _messages(said), kind is not ToolLoop
        return kind(
            self._connection, conversation_id, messages, runner, max_rounds, streams=streams
        )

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

    def stream_tools(
        self,
        conversation_id: str,
        said: UserInput = None,
        *,
        tools: Tools,
        **options: Unpack[ToolOptions],
    ) -> RunStream:
        """Like `run_tools`, as one stream of all its runs. It goes on only while it is read."""
        return self._loop(ToolStream, conversation_id, said, tools, **options)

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

    async def stream_tools(
        self,
        conversation_id: str,
        said: UserInput = None,
        *,
        tools: Tools,
        **options: Unpack[ToolOptions],
    ) -> AsyncRunStream:
        """Like `run_tools`, as one stream of all its runs. It goes on only while it is read."""
        return self._loop(AsyncToolStream, conversation_id, said, tools, **options)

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
