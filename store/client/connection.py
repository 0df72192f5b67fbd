"""Requests to the service: built once, and sent until they get an answer that is final.

A write carries an Idempotency-Key that stays the same across its retries, so it takes effect once.
"""

import os
import random
from collections.abc import AsyncGenerator, Collection, Mapping
from contextlib import aclosing, suppress
from typing import IO, Any, TypedDict
from urllib.parse import quote, urlencode

import httpx2
import msgspec

from . import errors
from .errors import ApiError, ConnectionFailed, OnRecordError
from .sync_async import Io

DEFAULT_URL = "http://127.0.0.1:8787"
FIRST_DELAY, MAX_DELAY, MAX_RETRY_AFTER = 0.25, 8.0, 60.0
_CONNECT_SECONDS = 5.0
_NO_KEY = "No key is set. Pass `api_key` or set ONRECORD_API_KEY; `onrecord keys create` makes one."
_NOT_RETRIED = (httpx2.UnsupportedProtocol, httpx2.LocalProtocolError)

Json = dict[str, Any]


class Write(TypedDict, total=False):
    """What every write takes. Give a key of your own to repeat a write from another process."""

    idempotency_key: str


def _dump(value: Any) -> Any:
    """The anthropic SDK's objects, such as the blocks of a reply, as the JSON they came from."""
    if hasattr(value, "to_dict"):
        return value.to_dict(mode="json")
    raise TypeError(f"{type(value).__name__} cannot be sent as JSON.")


encode = msgspec.json.Encoder(enc_hook=_dump).encode
decode = msgspec.json.Decoder().decode


def segment(value: object) -> str:
    """A value as one segment of a path, whatever it holds."""
    return quote(str(value), safe="").replace(".", "%2E")


def service_url(given: str | None) -> str:
    url = (given or os.environ.get("ONRECORD_URL") or DEFAULT_URL).strip().rstrip("/")
    if not url.startswith(("http://", "https://")):
        raise OnRecordError(f"The URL must begin with http:// or https://, unlike {url}.")
    return url


class Connection:
    def __init__(
        self, io: Io, url: str, api_key: str | None, timeout: float, max_retries: int
    ) -> None:
        self.io = io
        self.url = url
        self._timeout = timeout
        self._max_retries = max_retries
        key = (api_key or os.environ.get("ONRECORD_API_KEY", "")).strip()
        if not key:
            raise OnRecordError(_NO_KEY)
        if not (key.isascii() and key.isprintable()):
            raise OnRecordError("The key holds characters that no OnRecord key has.")
        self._headers = {"authorization": f"Bearer {key}", "content-type": "application/json"}

    def build(
        self,
        method: str,
        path: str,
        fields: Mapping[str, object] | None = None,
        *,
        in_query: Collection[str] = (),
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> httpx2.Request:
        """Build a request. `fields` go in the body, or in the query for a GET and `in_query`."""
        # A name that Python reserves, such as `pass`, is given with an underscore after it.
        values = {name.removesuffix("_"): value for name, value in (fields or {}).items()}
        sent, url = {**self._headers, **(headers or {})}, self.url + path
        query = values
        if method != "GET":
            key = values.pop("idempotency_key", None)
            sent["idempotency-key"] = str(key or os.urandom(16).hex())
            query = {name: values.pop(name) for name in in_query if name in values}
            if body is not None and values:  # They would be dropped, a misspelt `dry_run` too.
                raise TypeError(f"Unexpected arguments: {', '.join(values)}.")
            body = encode(values) if body is None else body
        if query:
            url += "?" + urlencode({k: _as_text(v) for k, v in query.items() if v is not None})
        seconds = timeout or self._timeout
        limits = {"connect": _CONNECT_SECONDS, "read": seconds, "write": seconds, "pool": seconds}
        return httpx2.Request(
            method, url, headers=sent, content=body, extensions={"timeout": limits}
        )

    async def send(self, request: httpx2.Request, *, stream: bool = False) -> httpx2.Response:
        """Send with retries, and return a successful response. A streamed one must be released."""
        failures = 0
        while True:
            try:
                response = await self.io.send(request)
                if not (stream and response.is_success):
                    try:
                        await self.io.read(response)
                    finally:
                        await self.io.release(response)
                if response.is_success:
                    return response
                error: OnRecordError = _refusal(response)
            except httpx2.TransportError as cause:
                error = self.lost(cause)
                if isinstance(cause, _NOT_RETRIED):
                    raise error from cause
            failures += 1
            await self.wait_or_raise(error, failures)

    async def wait_or_raise(self, error: OnRecordError, failures: int) -> None:
        asked = error.retry_after if isinstance(error, ApiError) else 0
        if asked is None or asked > MAX_RETRY_AFTER or failures > self._max_retries:
            raise error
        backoff = min(FIRST_DELAY * 2 ** min(failures - 1, 16), MAX_DELAY)
        await self.io.sleep(asked + backoff * random.uniform(0.5, 1))

    def lost(self, cause: Exception | None) -> ConnectionFailed:
        reason = (str(cause) or type(cause).__name__) if cause else "the stream ended early"
        error = ConnectionFailed(f"No answer from OnRecord at {self.url}: {reason}")
        error.__cause__ = cause
        return error

    async def raw(
        self, method: str, path: str, fields: Mapping[str, object] | None = None
    ) -> bytes:
        return (await self.send(self.build(method, path, fields))).content

    async def json(
        self,
        method: str,
        path: str,
        fields: Mapping[str, object] | None = None,
        *,
        in_query: Collection[str] = (),
        body: bytes | None = None,
    ) -> Any:
        response = await self.send(self.build(method, path, fields, in_query=in_query, body=body))
        try:
            return decode(response.content)
        except msgspec.DecodeError:
            raise errors.from_answer(response.content, response.status_code) from None

    async def items(
        self, method: str, path: str, fields: Mapping[str, object]
    ) -> AsyncGenerator[Any, None]:
        """Every item of a list. A page is fetched only when it is reached."""
        while True:
            page = await self.json(method, path, fields)
            for item in page["data"]:
                yield item
            if not page.get("next_page"):
                return
            fields = {**fields, "page": page["next_page"]}

    async def download(
        self, method: str, path: str, fields: Mapping[str, object], *, into: IO[bytes]
    ) -> None:
        response = await self.send(self.build(method, path, fields), stream=True)
        try:
            async with aclosing(self.io.chunks(response)) as chunks:
                async for chunk in chunks:
                    into.write(chunk)
        except httpx2.TransportError as cause:
            raise self.lost(cause) from cause
        finally:
            await self.io.release(response)


class Operations:
    """The base of each group of the client's methods."""

    _connection: Connection


def _as_text(value: object) -> str:
    plain = msgspec.to_builtins(value)
    return plain if isinstance(plain, str) else encode(plain).decode()


def _refusal(response: httpx2.Response) -> ApiError:
    """The error, with `retry_after` set if the same request may succeed later."""
    error = errors.from_answer(response.content, response.status_code)
    is_from_a_proxy = not error.type and error.status in (408, 429, 502, 504)
    if error.status == 503 or is_from_a_proxy:
        error.retry_after = 0
    with suppress(KeyError, ValueError):
        error.retry_after = float(response.headers["retry-after"])
    return error
