"""Following a run. A lost connection is resumed from the last event, with no gap and no repeat."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing
from typing import Any, NamedTuple, Self

import httpx2

from . import errors
from .api import RunReport
from .connection import Connection, Json, decode, segment
from .errors import OnRecordError
from .sync_async import Async, Blocking, iter_sync, iteration, operation, run_sync

RESTARTED = "\n[The answer was interrupted, and starts again.]\n"
SILENCE_SECONDS = 60.0  # The service writes every few seconds, even with nothing to say.
_BETWEEN_REPLIES = "\n\n"
_LAST_ID = "end"  # That of `run_end`, after which the service has nothing to send.


class RunFailed(OnRecordError):
    """The run ended as `failed`. The conversation still takes new input, or a retry."""

    def __init__(self, run: RunReport) -> None:
        super().__init__(run["error"]["message"] if run["error"] else "The run failed.")
        self.run = run


class Event(NamedTuple):
    id: str
    type: str
    data: Json


class BaseRunStream:
    """Reads a run's events once: each way of reading goes on from where the last one stopped."""

    def __init__(
        self,
        connection: Connection,
        run_id: str,
        response: httpx2.Response | None = None,
        after: str | None = None,
    ) -> None:
        self.run_id = run_id
        self.last_event_id = after
        self._connection = connection
        self._response = response
        self._run: RunReport | None = None

    @iteration
    def events(self) -> AsyncGenerator[Event, None]:
        """Every event up to `run_end`. After `reset`, discard what you have of that message."""
        return self._events()

    @iteration
    async def snapshots(self) -> AsyncGenerator[str, None]:
        """The whole text so far, each time that it changes. Raises RunFailed."""
        finished = reply = ""
        async with aclosing(self._events()) as events:
            async for event in events:
                if event.type == "message_stored" and reply:
                    finished, reply = finished + reply + _BETWEEN_REPLIES, ""
                elif event.type == "reset":
                    reply = ""
                    yield finished.removesuffix(_BETWEEN_REPLIES)
                elif piece := _text_in(event):
                    reply += piece
                    yield finished + reply
        succeeded(await self.ended())

    @iteration
    async def text(self, restarted: str = RESTARTED) -> AsyncGenerator[str, None]:
        """The text, piece by piece. Raises RunFailed.

        A reply that is sent again is not repeated. If it comes back different, because the model
        had to be asked again, `restarted` separates the void text from the new.
        """
        given: list[str] = []  # Of the current reply.
        repeated, place, opening = "", 0, ""
        async with aclosing(self._events()) as events:
            async for event in events:
                if event.type == "reset":
                    repeated, place = "".join(given), 0
                elif event.type == "message_stored":
                    if place < len(repeated):
                        yield restarted + repeated[:place]
                    opening = _BETWEEN_REPLIES if given else opening
                    given, repeated, place = [], "", 0
                elif piece := _text_in(event):
                    if known := repeated[place : place + len(piece)]:
                        if piece.startswith(known):
                            piece, place = piece[len(known) :], place + len(known)
                        else:
                            piece, opening = repeated[:place] + piece, restarted
                            given, repeated, place = [], "", 0
                    if piece:
                        given.append(piece)
                        yield opening + piece
                        opening = ""
        succeeded(await self.ended())

    @operation
    async def result(self) -> RunReport:
        """The run once it has ended. Raises RunFailed."""
        return succeeded(await self.ended())

    @operation
    async def close(self) -> None:
        """Stop reading. The run goes on."""
        await self._release()

    async def ended(self) -> RunReport:
        while self._run is None:
            async for _ in self._events():
                pass
        return self._run

    async def _events(self) -> AsyncGenerator[Event, None]:
        connection, failures = self._connection, 0
        if self.last_event_id == _LAST_ID and self._run is None:
            self._run = await connection.json("GET", f"/v1/runs/{segment(self.run_id)}")
        while self._run is None:
            self._response = self._response or await self._reconnect()
            parser, cause = _Parser(), None
            try:
                async with aclosing(connection.io.chunks(self._response)) as chunks:
                    async for chunk in chunks:
                        failures = 0
                        for event in parser.feed(chunk):
                            self.last_event_id = event.id or self.last_event_id
                            if event.type == "run_end":
                                self._run = event.data["run"]
                            yield event
            except httpx2.TransportError as error:
                cause = error
            finally:
                await self._release()
            if self._run is None:
                failures += 1
                await connection.wait_or_raise(connection.lost(cause), failures)

    async def _reconnect(self) -> httpx2.Response:
        headers = {"last-event-id": self.last_event_id} if self.last_event_id else None
        path = f"/v1/runs/{segment(self.run_id)}/events"
        request = self._connection.build("GET", path, headers=headers, timeout=SILENCE_SECONDS)
        return await self._connection.send(request, stream=True)

    async def _release(self) -> None:
        response, self._response = self._response, None
        if response is not None:
            await self._connection.io.release(response)


class RunStream(BaseRunStream, Blocking):
    def __iter__(self) -> Iterator[Event]:
        return iter_sync(self._events())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        run_sync(self._release())


class AsyncRunStream(BaseRunStream, Async):
    def __aiter__(self) -> AsyncIterator[Event]:
        return self._events()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._release()


def succeeded(run: RunReport) -> RunReport:
    if run["status"] == "failed":
        raise RunFailed(run)
    return run


def text_of(run: RunReport) -> str:
    """What the model said in a run."""
    replies = (_text(each["content"]) for each in run["messages"] if each["role"] == "assistant")
    return _BETWEEN_REPLIES.join(filter(None, replies))


class _Parser:
    """Server-sent events as OnRecord writes them. An event that is cut short is never given."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> Iterator[Event]:
        searched = max(len(self._buffer) - 1, 0)
        self._buffer += chunk
        end = self._buffer.rfind(b"\n\n", searched)
        if end < 0:
            return
        whole, self._buffer = bytes(self._buffer[:end]), self._buffer[end + 2 :]
        for block in whole.split(b"\n\n"):
            fields = {b"id": b"", b"event": b"", b"data": b""}
            for line in block.splitlines():
                name, _, value = line.partition(b":")
                if name in fields:
                    fields[name] += value.removeprefix(b" ")
            if fields[b"event"] == b"error":
                raise errors.from_answer(fields[b"data"])
            if data := fields[b"data"]:
                yield Event(fields[b"id"].decode(), fields[b"event"].decode(), decode(data))


def _text_in(event: Event) -> str:
    match event.type:
        case "content_block_delta" if event.data["delta"].get("type") == "text_delta":
            return str(event.data["delta"]["text"])
        case "content_block_start":
            return _text([event.data["content_block"]])
        case "message_start":
            return _text(event.data["message"].get("content", []))
    return ""


def _text(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "".join(block.get("text", "") for block in content if block.get("type") == "text")
