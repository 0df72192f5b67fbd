"""The model API's client: exact bytes out and in. No retries: each attempt is one request."""

import asyncio
import hashlib
import importlib
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing
from functools import cache, partial
from typing import Literal, NamedTuple, Protocol
from urllib.parse import quote

import anthropic
import httpx2

from store.context import wire
from store.context.headers import VERSION, WORKSPACE
from store.context.lenient import dig
from store.context.models import traits
from store.context.platforms.base import COUNT_TOKENS, Address, Platform
from store.context.platforms.base import MESSAGES as MESSAGES
from store.context.platforms.endpoint import Endpoint
from store.context.requests.request import Request
from store.context.responses.exchange import describe_error
from store.context.settings import COMPACT
from store.context.wire import Json
from store.errors import Forbidden, InvalidInput, UpstreamError, UpstreamRefusal
from store.records.store import Store
from store.records.tenants import TenantInfo
from store.upstream import auth, platform_counts
from store.upstream.accounts import Accounts
from store.upstream.auth.base import Authenticator, Unsigned
from store.upstream.capture import PLATFORM_CHANGED, Capture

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
    address: Address | None = None  # Of a request for a message that is given as bytes.


class _Connection(NamedTuple):
    client: anthropic.AsyncAnthropic
    authenticator: Authenticator | None  # None where the client has the key.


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
        # By endpoint, and by a tenant's id or encrypted key as well as by the key itself.
        self._connections: dict[tuple[Endpoint, bytes | int | str], _Connection] = {}

    async def close(self) -> None:
        for client in {each.client for each in self._connections.values()}:
            await client.close()

    async def open(self, tenant: int, request: Outgoing) -> httpx2.Response:
        """Send a request. Any status is returned; the caller closes the response.

        Raises anthropic.APIConnectionError if there is no response.
        """
        path, body, given, timeout, method, address = request
        address = body.recipe.address if isinstance(body, Request) else address
        info, config = await self.store.tenants.get(tenant), self.store.config
        endpoint = info.endpoint
        client, authenticator = await self._connection(info)
        if address or not endpoint.is_first_party:
            path, given = _routed(endpoint, request, address)
            if address and not endpoint.platform.pings:
                timeout = config.gateway_deadline_seconds
        url = endpoint.url + path  # The SDK takes longer to join them.
        headers: Mapping[str, str | anthropic.Omit] = given
        if authenticator:
            verb = method if body is None else "POST"
            signed = await authenticator.headers(Unsigned(verb, url, given, partial(_sha256, body)))
            unwanted = ("Authorization", *{VERSION}.intersection(endpoint.platform.headers_in_body))
            headers = {**dict.fromkeys(unwanted, anthropic.omit), **given, **signed}
        limit = httpx2.Timeout(timeout or config.stall_seconds, connect=_CONNECT_SECONDS)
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
        info = await self.store.tenants.get(tenant)
        try:
            info.check_workspace(headers.get(WORKSPACE))
        except Forbidden as error:
            raise UpstreamError(str(error), code=error.code) from None
        fetch = partial(self._fetch_json, tenant)
        if info.endpoint.is_first_party:
            return await fetch(COUNT_TOKENS, body, headers)
        return await platform_counts.count(info.endpoint, body, headers, fetch)

    async def learn_about(self, tenant: int, model: str) -> None:
        """Ask the Models API whether a model compacts, unless that is known."""
        accounts = self.store.shared(Accounts)
        endpoint = (await self.store.tenants.get(tenant)).endpoint
        if not accounts.knows(endpoint, model):
            found = await self._model(tenant, model)
            edit = dig(found, "capabilities", "context_management", COMPACT, "supported")
            accounts.learn_model(endpoint, model, None if found is None else edit is True)

    async def context_tokens(self, tenant: int, model: str) -> int:
        """How much a model can read, from the Models API or else the documentation."""
        endpoint = (await self.store.tenants.get(tenant)).endpoint
        found = await self._model(tenant, model) if endpoint.platform.has("models") else None
        if isinstance(limit := dig(found, "max_input_tokens"), int):
            return limit
        return traits(endpoint.known_as(model)).context_tokens or 200_000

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
        raise UpstreamRefusal(response.status_code, kind, message)

    async def _connection(self, info: TenantInfo) -> _Connection:
        key = (info.endpoint, info.upstream_key or info.id)
        if key not in self._connections:
            endpoint, tenants = info.endpoint, self.store.tenants
            secret, authenticator = tenants.credential(info), None
            try:
                tenants.endpoints.check(info.policy.upstream)  # The operator may have changed.
                given = secret and tenants.endpoints.read_credential(
                    endpoint.platform, secret, is_tenants=bool(info.upstream_key)
                )
            except InvalidInput as error:
                raise UpstreamError(str(error), code="no_upstream_key") from None
            shared = (endpoint, secret or "")
            if shared not in self._connections:
                if endpoint.platform.cloud != Platform.cloud:
                    authenticator = await auth.authenticator(endpoint, given)
                if shared not in self._connections:  # Or another call has made it meanwhile.
                    client = _sdk_client(endpoint, "" if authenticator else str(secret))
                    self._connections[shared] = _Connection(client, authenticator)
            self._connections[key] = self._connections[shared]
        return self._connections[key]


def _sdk_client(endpoint: Endpoint, key: str) -> anthropic.AsyncAnthropic:
    """The plain client serves every platform: the SDK's cloud clients would rewrite the body."""
    return anthropic.AsyncAnthropic(
        api_key=key or "unused",  # Without one, it would look for credentials on the machine.
        base_url=endpoint.url,
        # One for each key, so that no cookie passes between accounts.
        http_client=anthropic.DefaultAioHttpClient(
            verify=_tls(), limits=_POOL, follow_redirects=False
        ),
        open_telemetry=False,
    )


def _routed(
    endpoint: Endpoint, request: Outgoing, address: Address | None
) -> tuple[str, dict[str, str]]:
    """The path and the headers that a request has on its platform."""
    platform, path = endpoint.platform, request.path
    if path.partition("?")[0] == MESSAGES:
        if address is None or (address.platform, address.region) != (
            platform.name,
            endpoint.region,
        ):
            message = "The tenant's platform changed before the request was sent. Try again."
            raise UpstreamError(message, code=PLATFORM_CHANGED)
        own = platform.messages_path(address, endpoint.project)
        path = path if own == MESSAGES else own
    headers = {"content-type": "application/json", **endpoint.usual_headers(), **request.headers}
    return path, {name: headers[name] for name in headers if name not in platform.headers_in_body}


async def _sha256(body: bytes | Request | StreamedBody | None) -> str | None:
    if isinstance(body, StreamedBody):
        return None
    digest = hashlib.sha256()
    if isinstance(body, Request) and body.size <= _PART_BYTES:
        body = body.body()
    async for part in _in_parts(body or b""):
        digest.update(part)
        await asyncio.sleep(0)
    return digest.hexdigest()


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
