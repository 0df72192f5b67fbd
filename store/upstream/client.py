"""The model API's client: exact bytes out and in. No retries: each attempt is one request."""

import asyncio
import hashlib
from collections.abc import Mapping
from functools import partial
from typing import Literal, NamedTuple, Protocol
from urllib.parse import quote

import aiohttp

from store.context import wire
from store.context.headers import WORKSPACE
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
from store.upstream import auth, http, platform_counts
from store.upstream.accounts import Accounts
from store.upstream.auth.base import Authenticator, Unsigned
from store.upstream.capture import PLATFORM_CHANGED, Capture
from store.upstream.http import Content, Response, StreamedBody

_LOOKUP_SECONDS = 5
_SLOWEST_TOKENS_A_SECOND = 20


class Outgoing(NamedTuple):
    path: str
    body: Content
    headers: Mapping[str, str]
    silent_seconds: float | None = None  # In place of ONRECORD_STALL_SECONDS.
    method: Literal["GET", "DELETE"] = "GET"  # Of a request without a body. The others are POSTs.
    address: Address | None = None  # Of a request for a message that is given as bytes.
    max_tokens: object = None  # Likewise.


class _Authentication(NamedTuple):
    headers: Mapping[str, str]  # Those of every request.
    authenticator: Authenticator | None  # None where the headers have the key.


class ResponseListener(Protocol):
    """Receives a response while it arrives, to pass it on."""

    async def on_start(self, response: Response) -> None: ...

    async def on_data(self, chunk: bytes, events: list[bytes]) -> None:
        """Take more of the body, with the events that it completes."""

    def on_end(self, events: list[bytes]) -> None:
        """Take the body's clean end, with the events of a message that came unstreamed."""


class Upstream:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._sender = http.Sender()
        # By endpoint, and by a tenant's id or encrypted key as well as by the key itself.
        self._known: dict[tuple[Endpoint, bytes | int | str], _Authentication] = {}

    async def close(self) -> None:
        await self._sender.close()

    async def open(self, tenant: int, request: Outgoing) -> Response:
        """Send a request. Any status is returned; the caller reads or releases the response.

        Raises aiohttp.ClientError if there is no response.
        """
        path, body, given, timeout, method, address, max_tokens = request
        if isinstance(body, Request):
            address, max_tokens = body.recipe.address, body.settings.get("max_tokens")
        info, config = await self.store.tenants.get(tenant), self.store.config
        endpoint = info.endpoint
        usual, authenticator = await self._credentials(info)
        if address or not endpoint.is_first_party:
            path, given = _routed(endpoint, request, address)
        url, verb = endpoint.url + path, method if body is None else "POST"
        headers = {**usual, **given}
        if authenticator:
            signed = await authenticator.headers(Unsigned(verb, url, given, partial(_sha256, body)))
            headers |= {name.lower(): value for name, value in signed.items()}
        send = partial(self._sender.send, verb, url, headers, body)
        if endpoint.platform.pings or not (address and address.stream):
            return await send(timeout or config.stall_seconds)
        # A stream starts at once. Then a think is silence, for as long as its tokens can take.
        tokens = max_tokens if isinstance(max_tokens, int) and 0 < max_tokens < 10**6 else 10**6
        try:
            async with asyncio.timeout(config.stall_seconds):
                return await send(config.stall_seconds + tokens / _SLOWEST_TOKENS_A_SECOND)
        except aiohttp.ClientError:  # Some of these are timeouts too.
            raise
        except TimeoutError:
            raise aiohttp.SocketTimeoutError from None

    async def send(
        self, tenant: int, request: Outgoing, capture: Capture, listener: ResponseListener
    ) -> None:
        """Make a recorded call. `capture` holds all that arrived, even if this is cancelled."""
        with capture.faults():
            async with await self.open(tenant, request) as response:
                capture.begin(response.status, response.headers)
                await listener.on_start(response)
                while chunk := await response.content.readany():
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
            data = await response.read()
            if response.status == 200:
                return wire.decode_object(data, "response")
        except (aiohttp.ClientError, InvalidInput) as error:
            raise UpstreamError(f"The model API gave no usable answer: {error}") from None
        kind, message, _ = describe_error(data, response.status)
        raise UpstreamRefusal(response.status, kind, message)

    async def _credentials(self, info: TenantInfo) -> _Authentication:
        key = (info.endpoint, info.upstream_key or info.id)
        if key not in self._known:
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
            if shared not in self._known:
                if endpoint.platform.cloud != Platform.cloud:
                    authenticator = await auth.authenticator(endpoint, given)
                if shared not in self._known:  # Or another call has made it meanwhile.
                    headers = _usual_headers(endpoint, None if authenticator else str(secret))
                    self._known[shared] = _Authentication(headers, authenticator)
            self._known[key] = self._known[shared]
        return self._known[key]


def _usual_headers(endpoint: Endpoint, key: str | None) -> Mapping[str, str]:
    # Without a key, the SDK would look for credentials on the machine.
    headers = http.sdk_headers("unused" if key is None else key.strip())
    unwanted = {*endpoint.platform.headers_in_body, *["authorization"] * (key is None)}
    return {name: value for name, value in headers.items() if name not in unwanted}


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
    kind = {} if request.body is None else {"content-type": "application/json"}
    headers = {**kind, **endpoint.usual_headers(), **request.headers}
    return path, {name: headers[name] for name in headers if name not in platform.headers_in_body}


async def _sha256(body: Content) -> str:
    digest = hashlib.sha256()
    if isinstance(body, Request) and body.size <= http.PART_BYTES:
        body = body.body()
    async for part in body.copy if isinstance(body, StreamedBody) else http.in_parts(body or b""):
        digest.update(part)
        await asyncio.sleep(0)
    return digest.hexdigest()
