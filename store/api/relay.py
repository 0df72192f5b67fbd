"""Passing a recorded call to the model API and its response back, byte for byte.

For a plain client on another platform, its stream and errors are translated to Anthropic's own.
The end of a response waits until the outcome is committed, so whoever has read it finds the record.
"""

import asyncio
from contextlib import suppress
from itertools import compress, count
from operator import methodcaller

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from store.api import errors
from store.api.routing import Service, json_response
from store.calls.in_flight import CallsInFlight
from store.context.headers import REQUEST_IDS, request_id
from store.context.platforms import PLATFORMS
from store.context.responses import platform_errors
from store.context.responses.exchange import Exchange, error_body
from store.context.responses.sse import frame
from store.errors import Unavailable
from store.ingest import recording
from store.ingest.ingest_request import IngestRequest
from store.ingest.recording import StartedCall
from store.records import ids
from store.records.callers import Caller
from store.upstream import http
from store.upstream.capture import Capture
from store.upstream.client import Outgoing

Headers = list[tuple[bytes, bytes]]

_LINGER_SECONDS = 1  # How long the API gets to close a stream after its last event.
PING_SECONDS = 15  # Bedrock sends none, and a plain client takes a long silence for a failure.
_PING = frame("ping", {"type": "ping"})
_LAST_EVENTS = (b"event: message_stop", b"event:message_stop", b"event: error", b"event:error")
_is_last = methodcaller("startswith", _LAST_EVENTS)
# These describe the connection to the API, not the response.
_NOT_RELAYED = frozenset(
    b"connection keep-alive transfer-encoding content-length content-encoding trailer upgrade"
    b" date server set-cookie alt-svc strict-transport-security".split()
)


class Relay(Response):
    """A response that calls the model API as it is sent, and records the call however it ends."""

    def __init__(
        self,
        service: Service,
        caller: Caller,
        arrival: IngestRequest,
        begun: StartedCall,
        outgoing: Outgoing,
        *,
        translates: bool = False,
    ) -> None:
        super().__init__()
        self._service = service
        self._caller = caller
        self._arrival = arrival
        self._begun = begun
        self._outgoing = outgoing
        self._translates = translates
        self._frames_sent = 0  # In bytes.
        self._pinging: asyncio.Task[None] | None = None
        self._capture = Capture(arrival.incoming.tokens)
        self._response: http.Response | None = None
        self._limit: asyncio.Timeout | None = None
        self._unsent = bytearray()
        self._is_streaming = False
        self._has_ended = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        in_flight = self._service.store.shared(CallsInFlight)
        self._send = send
        work = self._call_and_record(receive)
        exchange = await in_flight.run(self._begun.call.row, work, self._stop)
        if self._is_streaming:
            # A stream that broke off is left unfinished, so that the client sees it break too.
            await _write(send, bytes(self._unsent), more=not self._has_ended)
            return
        if self._response and self._has_ended:
            response = unstreamed(self._response, bytes(self._unsent))
            response = _translated(response, exchange) if self._translates else response
        elif in_flight.is_stopping and exchange.error is None:
            message = "This process stopped before the model had answered. Try again."
            response = json_response(error_body(Unavailable.kind, message), Unavailable.status)
        else:
            response = failure(exchange)
        if not (self._response and self._has_ended):
            response = errors.for_client(scope["path"], response)
        response.raw_headers += self._ids()
        await response(scope, receive, send)

    def _ids(self) -> Headers:
        row = self._begun.call.row
        return [
            (b"onrecord-call-id", ids.call_id(row.conversation, row.number).encode()),
            (b"onrecord-conversation-id", ids.conversation_id(row.conversation).encode()),
        ]

    async def _call_and_record(self, receive: Receive) -> Exchange:
        store, is_stopped = self._service.store, True
        try:
            is_stopped = store.shared(CallsInFlight).is_stopping or await self._call(receive)
        finally:
            exchange = self._capture.exchange(stopped=is_stopped)
            # The answer has been paid for, so it waits for a database that is away.
            async with asyncio.timeout(store.config.gateway_deadline_seconds):
                self._begun = await recording.finish(
                    store, self._caller, self._arrival, self._begun, exchange
                )
        return exchange

    async def _call(self, receive: Receive) -> bool:
        """Make the call. True if a hang-up, the deadline or a shutdown cut it short."""
        with suppress(TimeoutError):
            async with asyncio.timeout(
                self._service.store.config.gateway_deadline_seconds
            ) as limit:
                self._limit = limit
                watch = asyncio.create_task(self._stop_on_hang_up(receive))
                try:
                    tenant, upstream = self._caller.tenant, self._service.upstream
                    await upstream.send(tenant, self._outgoing, self._capture, self)
                finally:
                    self._limit = None
                    watch.cancel()
                    if self._pinging:
                        self._pinging.cancel()
        return limit.expired() and not self._has_ended

    async def on_start(self, response: http.Response) -> None:
        self._response = response
        if self._capture.is_stream:
            self._is_streaming = True
            headers = relayed_headers(response) + self._ids()
            if self._translates:
                headers = [each for each in _with_request_id(headers) if each[0] != b"content-type"]
                headers.append((b"content-type", b"text/event-stream; charset=utf-8"))
                if (address := self._outgoing.address) and not PLATFORMS[address.platform].pings:
                    self._pinging = asyncio.create_task(self._ping())
            await self._send({"type": "http.response.start", "status": 200, "headers": headers})

    async def on_data(self, chunk: bytes, events: list[bytes]) -> None:
        frames = self._capture.frames
        self._unsent += b"".join(events) if frames and self._translates else chunk
        if self._has_ended:
            return
        ready = events[: next(compress(count(), map(_is_last, events)), None)]
        if frames and not self._translates:
            data = bytes(self._unsent[: frames.before_last - self._frames_sent])
            self._frames_sent = frames.before_last
        else:
            data = b"".join(ready)
        if data:
            del self._unsent[: len(data)]
            await _write(self._send, data, more=True)
        if self._limit and len(ready) < len(events):
            self._has_ended = True
            self._limit.reschedule(asyncio.get_running_loop().time() + _LINGER_SECONDS)

    def on_end(self, events: list[bytes]) -> None:
        self._has_ended = True

    async def _ping(self) -> None:
        """Only whole events are written, so a ping can go between any two writes."""
        while True:
            await asyncio.sleep(PING_SECONDS)
            await _write(self._send, _PING, more=True)

    async def _stop_on_hang_up(self, receive: Receive) -> None:
        """Cancel a streamed call when its client leaves. An unstreamed call is seen to its end."""
        if self._begun.call.request.settings.get("stream"):
            while (await receive())["type"] != "http.disconnect":
                pass
            self._stop()

    def _stop(self) -> None:
        if self._limit and not self._limit.expired():
            self._limit.reschedule(0)


def relayed_headers(response: http.Response) -> Headers:
    headers = ((name.lower(), value) for name, value in response.raw_headers)
    return [(name, value) for name, value in headers if name not in _NOT_RELAYED]


def unstreamed(upstream: http.Response, body: bytes) -> Response:
    response = Response(body, upstream.status)
    response.raw_headers += relayed_headers(upstream)
    return response


def _translated(response: Response, exchange: Exchange) -> Response:
    """A platform's whole answer, as Anthropic's own API would have given it."""
    headers = _with_request_id(response.raw_headers)
    status = response.status_code
    if status != 200 and platform_errors.read(bytes(response.body), status):
        response = json_response(error_body(*exchange.problem()[:2]), status)
        response.headers["x-should-retry"] = "true" if exchange.may_succeed_later() else "false"
        own = {name for name, _ in response.raw_headers}
        headers = response.raw_headers + [each for each in headers if each[0] not in own]
    response.raw_headers = headers
    return response


def _with_request_id(headers: Headers) -> Headers:
    given = {name.decode("latin-1"): value.decode("latin-1") for name, value in headers}
    found = None if REQUEST_IDS[0] in given else request_id(given)
    return [*headers, (REQUEST_IDS[0].encode(), found.encode("latin-1"))] if found else headers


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
