"""The model API's client: exact bytes out and in. No retries: each attempt is one request."""

import asyncio
import importlib
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing
from functools import cache
from typing import Literal, NamedTuple, Protocol
from urllib.parse import quote

import anthropic
import httpx2

from store.context import wire
from store.context.headers import WORKSPACE
from store.context.lenient import dig
from store.context.models import traits
from store.context.requests.request import Request
from store.context.responses.exchange import describe_error
from store.context.settings import COMPACT
from store.context.wire import Json
from store.errors import Forbidden, InvalidInput, UpstreamError
from store.records.store import Store
from store.upstream.accounts import Accounts
from store.upstream.capture import Capture

MESSAGES = "/v1/messages"
_CONNECT_SECONDS = 10
_LOOKUP_SECONDS = 5
_PART_BYTES = 1 << 20
# The worker's own limit bounds the connections, so the pool has none. aiohttp's pool, unlike the
# SDK's default, costs no more for each request as it grows.
_POOL = httpx2.Limits(max_connections=0)


class StreamedBody(NamedTuple):
    size: int
    parts: AsyncIterator[bytes]


class Outgoing(NamedTuple):
    path: str
    body: bytes | Request | StreamedBody | None
    headers: Mapping[str, str]
    silent_seconds: float | None = None  # In place of ONRECORD_STALL_SECONDS.
    method: Literal["GET", "DELETE"] = "GET"  # Of a request without a body. The others are POSTs.


class ResponseListener(Protocol):
    """Receives a response while it arrives, to pass it on."""

    async def on_start(self, response: httpx2.Response) -> None: ...

    async def on_data(self, chunk: bytes, events: list[bytes]) -> None:
        """Take more of the body, with the events that it completes."""

    def on_end(self, events: list[bytes]) -> None:
        """Take the body's clean end, with the events of a message that came unstreamed."""


class Upstream:
    def __init__(self, store: Store) -> None:
        self.store = store
        # Left to the first call, these would hold up every stream for a quarter of a second.
        importlib.import_module("aiohttp")
        _tls()
        self._url = store.config.upstream_url.rstrip("/")
        self._clients: dict[bytes | None, anthropic.AsyncAnthropic] = {}

    async def close(self) -> None:
        for client in self._clients.values():
            await client.close()

    async def open(self, tenant: int, request: Outgoing) -> httpx2.Response:
        """Send a request. Any status is returned; the caller closes the response.

        Raises anthropic.APIConnectionError if there is no response.
        """
        path, body, headers, timeout, method = request
        client = await self._client(tenant)
        url = self._url + path  # The SDK takes longer to join them.
        limit = httpx2.Timeout(timeout or self.store.config.stall_seconds, connect=_CONNECT_SECONDS)
        options: anthropic.RequestOptions = {"headers": headers, "timeout": limit, "max_retries": 0}
        try:
            if body is None and method == "DELETE":
                return await client.delete(url, cast_to=httpx2.Response, options=options)
            if body is None:
                return await client.get(url, cast_to=httpx2.Response, stream=True, options=options)
            size = len(body) if isinstance(body, bytes) else body.size
            options["headers"] = {**headers, "content-length": str(size)}
            content: bytes | AsyncIterator[bytes]
            if isinstance(body, StreamedBody):
                content = body.parts
            else:
                content = _in_parts(body) if size > _PART_BYTES else _whole(body)
            return await client.post(
                url, cast_to=httpx2.Response, content=content, stream=True, options=options
            )
        except anthropic.APIStatusError as error:
            return error.response

    async def send(
        self, tenant: int, request: Outgoing, capture: Capture, listener: ResponseListener
    ) -> None:
        """Make a recorded call. `capture` holds all that arrived, even if this is cancelled."""
        with capture.faults():
            async with aclosing(await self.open(tenant, request)) as response:
                capture.begin(response.status_code, response.headers)
                await listener.on_start(response)
                async for chunk in response.aiter_bytes():
                    await listener.on_data(chunk, capture.feed(chunk))
                listener.on_end(capture.finish())

    async def count_tokens(self, tenant: int, body: bytes, headers: Mapping[str, str]) -> Json:
        """The API's count of a request. It reaches no model, so it is not a call."""
        try:
            (await self.store.tenants.get(tenant)).policy.check_workspace(headers.get(WORKSPACE))
        except Forbidden as error:
            raise UpstreamError(str(error), code=error.code) from None
        return await self._fetch_json(tenant, f"{MESSAGES}/count_tokens", body, headers)

    async def learn_about(self, tenant: int, model: str) -> None:
        """Ask the Models API whether a model compacts, unless that is known."""
        if not self.store.shared(Accounts).knows(model):
            found = await self._model(tenant, model)
            edit = dig(found, "capabilities", "context_management", COMPACT, "supported")
            self.store.shared(Accounts).learn_model(model, None if found is None else edit is True)

    async def context_tokens(self, tenant: int, model: str) -> int:
        """How much a model can read, from the Models API or else the documentation."""
        limit = dig(await self._model(tenant, model), "max_input_tokens")
        return limit if isinstance(limit, int) else traits(model).context_tokens or 200_000

    async def _model(self, tenant: int, model: str) -> Json | None:
        try:
            async with asyncio.timeout(_LOOKUP_SECONDS):
                return await self._fetch_json(
                    tenant, f"/v1/models/{quote(model, safe='')}", None, {}
                )
        except (UpstreamError, TimeoutError):
            return None

    async def _fetch_json(
        self, tenant: int, path: str, body: bytes | None, headers: Mapping[str, str]
    ) -> Json:
        try:
            response = await self.open(tenant, Outgoing(path, body, headers))
            data = await response.aread()
            if response.status_code == 200:
                return wire.decode_object(data, "response")
        except (anthropic.APIError, httpx2.HTTPError, InvalidInput) as error:
            raise UpstreamError(f"The model API gave no usable answer: {error}") from None
        kind, message, _ = describe_error(data, response.status_code)
        raise UpstreamError(f"The model API answered {response.status_code}: {message}", code=kind)

    async def _client(self, tenant: int) -> anthropic.AsyncAnthropic:
        info = await self.store.tenants.get(tenant)
        if info.upstream_key not in self._clients:
            config = self.store.config
            shared = config.upstream_api_key and config.upstream_api_key.get_secret_value()
            key = self.store.tenants.upstream_key(info) or shared
            if not key:
                message = "No upstream key is set. Set ONRECORD_UPSTREAM_API_KEY."
                raise UpstreamError(message, code="no_upstream_key")
            self._clients[info.upstream_key] = anthropic.AsyncAnthropic(
                api_key=key,
                base_url=config.upstream_url,
                # One for each key, so that no cookie passes between accounts.
                http_client=anthropic.DefaultAioHttpClient(
                    verify=_tls(), limits=_POOL, follow_redirects=False
                ),
                open_telemetry=False,
            )
        return self._clients[info.upstream_key]


@cache
def _tls() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


def _whole(body: bytes | Request) -> bytes:
    return body if isinstance(body, bytes) else body.body()


async def _in_parts(body: bytes | Request) -> AsyncIterator[bytes]:
    """Yield a large body in parts, so that it is never copied whole and other work goes on."""
    if isinstance(body, bytes):
        for start in range(0, len(body), _PART_BYTES):
            yield body[start : start + _PART_BYTES]
    else:
        for part in body.parts(_PART_BYTES // 4):
            yield part
