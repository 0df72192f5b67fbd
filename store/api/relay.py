"""Passing a recorded call to the model API and its response back, byte for byte.

The end of a response waits until the outcome is committed, so whoever has read it finds the record.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from itertools import takewhile

import httpx2
import msgspec
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from store.api.routing import Service, json_response
from store.calls.in_flight import CallsInFlight
from store.context.responses.exchange import Exchange, error_body
from store.errors import Unavailable
from store.ingest import recording
from store.ingest.recording import IngestRequest, StartedCall
from store.records import ids
from store.records.callers import Caller
from store.upstream.capture import Capture

Headers = list[tuple[bytes, bytes]]

_LINGER_SECONDS = 1  # How long the API gets to close a stream after its last event.
_LAST_EVENTS = (b"event: message_stop", b"event:message_stop", b"event: error", b"event:error")
# These describe the connection to the API, not the response.
_NOT_RELAYED = frozenset(
    b"connection keep-alive transfer-encoding content-length content-encoding trailer upgrade"
    b" date server set-cookie alt-svc strict-transport-security".split()
)


class Outgoing(msgspec.Struct, frozen=True):
    path: str
    body: bytes | None
    headers: Mapping[str, str]


class Relay(Response):
    """Makes the call as it is sent, so that every way out passes through its recording."""

    def __init__(
        self,
        service: Service,
        caller: Caller,
        arrival: IngestRequest,
        begun: StartedCall,
        outgoing: Outgoing,
    ) -> None:
        super().__init__()
        self._service = service
        self._caller = caller
        self._arrival = arrival
        self._begun = begun
        self._outgoing = outgoing
        self._capture = Capture()
        self._response: httpx2.Response | None = None
        self._limit: asyncio.Timeout | None = None
        self._unsent = bytearray()
        self._is_streaming = False
        self._has_ended = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        in_flight = self._service.store.shared(CallsInFlight)
        work = self._call_and_record(receive, send)
        exchange = await in_flight.run(self._begun.call.row, work, self._stop)
        if self._is_streaming:
            # A stream that broke off is left unfinished, so that the client sees it break too.
            await _write(send, bytes(self._unsent), more=not self._has_ended)
            return
        if self._response and self._has_ended:
            response = whole(self._response, bytes(self._unsent))
        elif in_flight.is_stopping and exchange.error is None:
            message = "This process stopped before the model had answered. Try again."
            response = json_response(error_body(Unavailable.kind, message), Unavailable.status)
        else:
            response = failure(exchange)
        response.raw_headers += self._ids()
        await response(scope, receive, send)

    def _ids(self) -> Headers:
        row = self._begun.call.row
        return [
            (b"onrecord-call-id", ids.call_id(row.conversation, row.number).encode()),
            (b"onrecord-conversation-id", ids.conversation_id(row.conversation).encode()),
        ]

    async def _call_and_record(self, receive: Receive, send: Send) -> Exchange:
        store, is_stopped = self._service.store, True
        try:
            is_stopped = store.shared(CallsInFlight).is_stopping or await self._call(receive, send)
        finally:
            exchange = self._capture.exchange(stopped=is_stopped)
            # The answer has been paid for, so it waits for a database that is away.
            async with asyncio.timeout(store.config.gateway_deadline_seconds):
                self._begun = await recording.finish(
                    store, self._caller, self._arrival, self._begun, exchange
                )
        return exchange

    async def _call(self, receive: Receive, send: Send) -> bool:
        """True if it was cut short here: the client left, time ran out or the process stops."""
        with suppress(TimeoutError):
            async with asyncio.timeout(
                self._service.store.config.gateway_deadline_seconds
            ) as limit:
                self._limit = limit
                watch = asyncio.create_task(self._stop_on_hang_up(receive))
                try:
                    with self._capture.faults():
                        await self._exchange(send, limit)
                finally:
                    self._limit = None
                    watch.cancel()
                    if self._response:
                        await self._response.aclose()
        return limit.expired() and not self._has_ended

    async def _exchange(self, send: Send, limit: asyncio.Timeout) -> None:
        request, capture, unsent = self._outgoing, self._capture, self._unsent
        is_silent_for_long = not self._begun.call.request.settings.get("stream")
        self._response = response = await self._service.upstream.open(
            self._caller.tenant,
            request.path,
            request.body,
            request.headers,
            self._service.store.config.gateway_deadline_seconds if is_silent_for_long else None,
        )
        capture.begin(response)
        kind = response.headers.get("content-type", "")
        if response.status_code == 200 and "text/event-stream" in kind:
            self._is_streaming = True
            headers = relayed(response) + self._ids()
            await send({"type": "http.response.start", "status": 200, "headers": headers})
        async for chunk in response.aiter_bytes():
            unsent += chunk
            frames = capture.feed(chunk)
            if self._has_ended:
                continue
            ready = list(takewhile(lambda frame: not frame.startswith(_LAST_EVENTS), frames))
            if events := b"".join(ready):
                del unsent[: len(events)]
                await _write(send, events, more=True)
            if len(ready) < len(frames):
                self._has_ended = True
                limit.reschedule(asyncio.get_running_loop().time() + _LINGER_SECONDS)
        self._has_ended = True
        capture.finish()

    async def _stop_on_hang_up(self, receive: Receive) -> None:
        """Leaving a stream is how a client cancels. An unstreamed call is seen to its end."""
        if self._begun.call.request.settings.get("stream"):
            while (await receive())["type"] != "http.disconnect":
                pass
            self._stop()

    def _stop(self) -> None:
        if self._limit and not self._limit.expired():
            self._limit.reschedule(0)


def relayed(response: httpx2.Response) -> Headers:
    headers = ((name.lower(), value) for name, value in response.headers.raw)
    return [(name, value) for name, value in headers if name not in _NOT_RELAYED]


def whole(upstream: httpx2.Response, body: bytes) -> Response:
    response = Response(body, upstream.status_code)
    response.raw_headers += relayed(upstream)
    return response


def failure(exchange: Exchange) -> Response:
    """The answer when the model API gave none, or only part of one."""
    kind, message, _ = exchange.problem()
    if exchange.error is None:
        kind, message = "timeout_error", "The model API did not answer in time."
    headers = {"x-should-retry": "false"} if kind == "authentication_error" else None
    status = 504 if kind == "timeout_error" else 502
    return json_response(error_body(kind, message), status, headers)


async def _write(send: Send, data: bytes, *, more: bool) -> None:
    await send({"type": "http.response.body", "body": data, "more_body": more})
