"""Sending a request's exact bytes with aiohttp, the transport that the SDK has for this load.

The SDK's own request path costs an eighth of a short turn, and its retries and parsing are of no
use where each attempt is recorded. So the SDK says which headers a request has, and this sends it.
"""

import urllib.request
from collections.abc import AsyncIterator, Mapping
from functools import cache, lru_cache
from typing import NamedTuple

import aiohttp
import anthropic
import httpx2
from yarl import URL

from store.context.requests.request import Request
from store.errors import UpstreamError

Response = aiohttp.ClientResponse

PART_BYTES = 1 << 20
_CONNECT_SECONDS = 10
_IDLE_SECONDS = 5  # Shorter than any server keeps a connection, so that none closes under a call.


class StreamedBody(NamedTuple):
    size: int
    parts: AsyncIterator[bytes]
    copy: AsyncIterator[bytes]  # The same again. It is read only where a signature covers the body.


Content = bytes | Request | StreamedBody | None


class Sender:
    def __init__(self) -> None:
        # The worker's own limit bounds the connections, so the pool has none.
        pool = aiohttp.TCPConnector(limit=0, ssl=_tls(), keepalive_timeout=_IDLE_SECONDS)
        # Without cookies, nothing passes between the accounts that share it.
        self._session = aiohttp.ClientSession(connector=pool, cookie_jar=aiohttp.DummyCookieJar())

    async def close(self) -> None:
        await self._session.close()

    async def send(
        self, method: str, url: str, headers: dict[str, str], body: Content, silent_seconds: float
    ) -> Response:
        """Any status is returned. Raises aiohttp.ClientError if there is no response."""
        data: bytes | AsyncIterator[bytes] | None = None
        if body is not None:
            size = len(body) if isinstance(body, bytes) else body.size
            headers["content-length"] = str(size)
            if isinstance(body, StreamedBody):
                data = body.parts
            elif size > PART_BYTES:
                data = in_parts(body)
            else:
                data = body if isinstance(body, bytes) else body.body()
        try:
            address = URL(url, encoded=True)  # A signature covers the path as it is written.
            proxy = _proxy(address.scheme, address.host_port_subcomponent or "")
        except ValueError as error:
            raise aiohttp.InvalidURL(url) from error
        return await self._session.request(
            method,
            address,
            headers=headers,
            data=data,
            allow_redirects=False,
            proxy=proxy,
            timeout=_timeout(silent_seconds),
        )


def sdk_headers(key: str) -> Mapping[str, str]:
    """The headers that the SDK gives each request under this key, in lower case."""
    if not (key.isascii() and key.isprintable()):
        message = "The upstream key holds characters that no key has."
        raise UpstreamError(message, code="no_upstream_key")
    client = anthropic.AsyncAnthropic(
        api_key=key,
        base_url="http://localhost",
        http_client=httpx2.AsyncClient(transport=httpx2.AsyncBaseTransport()),
        open_telemetry=False,
    )
    given = client.default_headers.items()
    return {name.lower(): value for name, value in given if isinstance(value, str)}


def is_success(response: Response) -> bool:
    return 200 <= response.status < 300


async def in_parts(body: bytes | Request) -> AsyncIterator[bytes]:
    """Yield a large body in parts, so that it is never copied whole and other work goes on."""
    if isinstance(body, bytes):
        for start in range(0, len(body), PART_BYTES):
            yield body[start : start + PART_BYTES]
    else:
        for part in body.parts(PART_BYTES // 4):
            yield part


_tls = cache(httpx2.create_ssl_context)


@lru_cache
def _timeout(silent_seconds: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=silent_seconds)


@lru_cache
def _proxy(scheme: str, host: str) -> str | None:
    """The environment's proxy. aiohttp would look it up on each call, and read ~/.netrc too."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(host):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
