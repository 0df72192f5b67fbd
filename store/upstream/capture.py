"""Turning a response, however it ends, into what is recorded of it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import aiohttp

from store.context.credentials import MASK
from store.context.headers import REQUEST_IDS
from store.context.platforms.bedrock import SERVICE_TIER
from store.context.responses import event_stream
from store.context.responses.event_stream import EventStream
from store.context.responses.exchange import CallStatus, Exchange, Reply, error_body
from store.context.responses.replay import unfold
from store.context.responses.stream import Fold
from store.errors import InvalidInput, Unavailable, UpstreamError
from store.upstream.auth.base import NO_TOKEN

_KEPT_HEADERS = (
    *REQUEST_IDS,
    "x-amzn-errortype",
    SERVICE_TIER,
    "retry-after",
    "x-should-retry",
    "anthropic-organization-id",
    "anthropic-workspace-id",
    "onrecord-simulated",
)
# AWS answers a wrong signature with all that was signed.
_SESSION_TOKEN = re.compile(rb"(?<=x-amz-security-token:)[\w+/=-]+")
PLATFORM_CHANGED = "platform_changed"
_PASSING = (NO_TOKEN, PLATFORM_CHANGED)  # Failures before sending that a retry may not meet.
_NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.InvalidURL)


class Capture:
    def __init__(self, tokens: Sequence[str] = ()) -> None:
        self._tokens = tokens  # The request's MCP tokens, which an error may repeat.
        self._http_status: int | None = None
        self._headers: dict[str, str] = {}
        self._fold: Fold | None = None
        self.frames: EventStream | None = None  # Of a stream that comes in Bedrock's binary form.
        self._chunks: list[bytes] = []
        self._is_whole = False
        self._fault: bytes | None = None
        self._was_sent = True

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        self._http_status = status
        self._headers = {name: headers[name] for name in _KEPT_HEADERS if name in headers}
        kind = headers.get("content-type", "") if status == 200 else ""
        if "text/event-stream" in kind:
            self._fold = Fold()
        elif event_stream.MEDIA_TYPE in kind:
            self._fold, self.frames = Fold(reopens=True), EventStream()

    @property
    def is_stream(self) -> bool:
        return self._fold is not None

    def feed(self, chunk: bytes) -> list[bytes]:
        """The events that this chunk completed."""
        if self._fold:
            return self._fold.feed(self.frames.feed(chunk) if self.frames else chunk)
        self._chunks.append(chunk)
        return []

    def finish(self) -> list[bytes]:
        """Note that the body ended cleanly. Gives the events of a message that came unstreamed."""
        self._is_whole = True
        reply = None if self._fold else self.exchange().reply
        return unfold(b"".join(self._chunks)) if reply else []

    def time_out(self) -> None:
        self._fault = error_body("timeout_error", "The model API did not finish in time.")

    @contextmanager
    def faults(self) -> Iterator[None]:
        """Record a failure of the connection, instead of raising it."""
        try:
            yield
        except Unavailable as error:  # The tenant's key could not be read.
            self._fault, self._was_sent = error_body(error.kind, str(error)), False
        except UpstreamError as error:
            kind = "api_error" if error.code in _PASSING else "authentication_error"
            self._fault, self._was_sent = error_body(kind, str(error)), False
        except aiohttp.ClientError as error:
            self._was_sent = not isinstance(error, _NEVER_SENT)
            is_timeout = isinstance(error, aiohttp.ServerTimeoutError)
            message = f"The connection to the model API failed ({type(error).__name__})."
            self._fault = error_body("timeout_error" if is_timeout else "api_error", message)

    def exchange(self, *, stopped: bool = False) -> Exchange:
        """What has arrived so far. `stopped` says that OnRecord itself ended the call."""
        broken: CallStatus = "cancelled" if stopped else "failed"
        if self._http_status is None:
            if not self._was_sent:
                return Exchange("failed", "refused", error=self._fault)
            return Exchange("cancelled" if stopped else "unknown", "silent", error=self._fault)
        result = Exchange(broken, "silent", self._http_status, self._headers)
        fold = self._fold
        message = fold.message() if fold else b"".join(self._chunks)
        if self._http_status != 200:
            result.status, result.outcome, result.error = "failed", "refused", self._masked(message)
            return result
        result.fragments = fold.fragments if fold else []
        result.error = self._masked(fold.error if fold else None) or self._fault
        try:
            result.reply = Reply.of(message, fold.cut_blocks if fold else []) if message else None
        except InvalidInput as error:
            text = (message or b"").decode(errors="replace")
            result.fragments.append({"type": "malformed_response", "text": text})
            result.error = result.error or error_body("api_error", str(error))
        if result.reply and (fold.complete if fold else self._is_whole):
            result.status, result.outcome, result.error = "completed", "complete", None
            return result
        result.outcome = "partial" if result.reply else "silent"
        if result.error is None and not stopped:
            result.error = error_body("api_error", "The response ended before it was complete.")
        return result

    def _masked(self, error: bytes | None) -> bytes:
        error = _SESSION_TOKEN.sub(MASK.encode(), error) if error else b""
        for token in self._tokens:
            error = error.replace(token.encode(), MASK.encode())
        return error
