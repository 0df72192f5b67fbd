"""How a response goes out: its pace, where it waits and where it breaks."""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec
from starlette.types import Receive, Send

from store.simulator.blocks import Json
from store.simulator.events import frame
from store.simulator.log import Received
from store.simulator.steps import Fault

_POLL_SECONDS = 0.005


@dataclass
class ReadyResponse:
    """A response that is ready to go out, as `body` or as a stream of `events`."""

    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)
    events: list[Json] = field(default_factory=list)
    delay: float = 0.0
    hold: threading.Event | None = None
    fault: Fault | None = None
    id_headers: tuple[str, ...] = ("request-id",)
    encode: Callable[[Json], bytes] = frame
    is_replay: bool = False

    @classmethod
    def of(cls, value: object, status: int = 200) -> "ReadyResponse":
        return cls(status, msgspec.json.encode(value))


class _Disconnected(Exception):
    """The client has left, or the server is stopping."""


class Delivery:
    def __init__(self, receive: Receive, send: Send, stopping: threading.Event) -> None:
        self._receive = receive
        self._send = send
        self._stopping = stopping
        self._start: Json | None = None
        self._pending: list[bytes] = []

    async def deliver(self, outcome: ReadyResponse, received: Received) -> None:
        headers = {
            "content-type": "text/event-stream" if outcome.events else "application/json",
            **dict.fromkeys(outcome.id_headers, received.request_id),
            **outcome.headers,
            "onrecord-simulated": "true",
        }
        raw = [(name.encode(), value.encode()) for name, value in headers.items()]
        self._start = {"type": "http.response.start", "status": outcome.status, "headers": raw}
        self._left = asyncio.ensure_future(self._receive())
        try:
            received.completed = await self._play(outcome)
            await self._flush(more=False)
        except _Disconnected:
            await self._hang_up()
        finally:
            self._left.cancel()

    async def _play(self, outcome: ReadyResponse) -> bool:
        """Queue the response piece by piece. False if a fault ends it early."""
        events, fault = outcome.events, outcome.fault
        half = len(outcome.body) // 2
        pieces = list(map(outcome.encode, events)) or [outcome.body[:half], outcome.body[half:]]
        hold_at = _after_first(events, "text_delta") if events else 0
        fault_at = min(_fault_position(fault, events), len(pieces) - 1) if fault else None
        for at, piece in enumerate(pieces):
            if outcome.hold and at == hold_at:
                await self._wait(until=outcome.hold.is_set)
            if fault and at == fault_at and not await self._survives(fault, outcome):
                return False
            if outcome.delay and at:
                await self._wait(outcome.delay)
            self._pending.append(piece)
        return True

    async def _survives(self, fault: Fault, outcome: ReadyResponse) -> bool:
        if fault.kind == "stall":
            await self._wait(math.inf if fault.seconds is None else fault.seconds)
            return True
        if fault.kind == "disconnect":
            await self._wait(0)
            raise _Disconnected
        if fault.kind == "error_event":
            error = {"type": "overloaded_error", "message": fault.message or "Overloaded"}
            self._pending.append(outcome.encode({"type": "error", "error": error}))
        return False

    async def _wait(self, seconds: float = math.inf, until: Callable[[], bool] = bool) -> None:
        if self._pending:
            await self._flush(more=True)
        deadline = time.monotonic() + seconds
        while not until() and (left := deadline - time.monotonic()) > 0:
            await asyncio.sleep(min(left, _POLL_SECONDS))
            if self._left.done() or self._stopping.is_set():
                raise _Disconnected

    async def _flush(self, more: bool) -> None:
        if self._start:
            await self._send(self._start)
        body, self._start, self._pending = b"".join(self._pending), None, []
        await self._send({"type": "http.response.body", "body": body, "more_body": more})

    async def _hang_up(self) -> None:
        # ASGI has no message that drops a connection, so reach for uvicorn's transport.
        transport = getattr(getattr(self._send, "__self__", None), "transport", None)
        if transport is None:
            raise ConnectionResetError("The simulator dropped the connection.")
        transport.close()
        await self._left


def _fault_position(fault: Fault, events: list[Json]) -> int:
    if fault.after is not None:
        return fault.after
    if fault.kind == "disconnect":
        return 0
    return _after_first(events, "text_delta") if events else 1


def _after_first(events: list[Json], delta: str) -> int:
    """The position after the first such delta, or else just before the final report."""
    kinds = [event.get("delta", {}).get("type") for event in events]
    return kinds.index(delta) + 1 if delta in kinds else len(events) - 2
