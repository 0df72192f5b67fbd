"""What authenticates a request, and how a secret that expires is kept fresh."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Generic, NamedTuple, Protocol, TypeVar

from store.errors import UpstreamError

T = TypeVar("T")

logger = logging.getLogger("onrecord.service")

NO_TOKEN = "no_upstream_token"  # The code of a failure that a later attempt may not meet.
_RENEW_SECONDS = 300  # How long before it expires a secret is renewed.
_SAFE_SECONDS = 30  # A secret has to outlast the request's way to the platform.
_PAUSE_SECONDS = 1  # Between one fetch and the next, while the old secret still serves.
_FETCH_SECONDS = 60


class Unsigned(NamedTuple):
    """A request that is about to leave."""

    method: str
    url: str
    headers: Mapping[str, str]
    sha256: Callable[[], Awaitable[str]]  # Of its body.


class Authenticator(Protocol):
    async def headers(self, request: Unsigned) -> dict[str, str]:
        """The headers that authenticate a request. Raises UpstreamError."""


class Renewed(Generic[T]):
    """A secret that a blocking function fetches, with the time at which it expires.

    It is renewed on a thread, once for all callers, and ahead of time: a call waits only while
    there is no secret that is still valid.
    """

    def __init__(self, fetch: Callable[[], tuple[T, float]]) -> None:
        self._fetch = fetch
        self._current: tuple[T, float] | None = None
        self._renewal: asyncio.Task[T | UpstreamError] | None = None
        self._fetched_at = -math.inf

    async def get(self) -> T:
        if self._current and (left := self._current[1] - time.time()) > _SAFE_SECONDS:
            if left < _RENEW_SECONDS and time.monotonic() > self._fetched_at + _PAUSE_SECONDS:
                self._renew()
            return self._current[0]
        found = await asyncio.shield(self._renew())
        if isinstance(found, UpstreamError):
            raise UpstreamError(str(found), code=found.code)
        return found

    def _renew(self) -> asyncio.Task[T | UpstreamError]:
        self._renewal = self._renewal or asyncio.create_task(self._fetch_once())
        return self._renewal

    async def _fetch_once(self) -> T | UpstreamError:
        try:
            self._current = await asyncio.wait_for(asyncio.to_thread(self._fetch), _FETCH_SECONDS)
            return self._current[0]
        except Exception as error:  # Each library has errors of its own, and lets others through.
            # Its text can quote addresses and accounts, which are for the operator to see.
            logger.warning("The upstream credentials could not be renewed: %s", error)
            message = f"The upstream credentials could not be renewed ({type(error).__name__})."
            return UpstreamError(f"{message} The service's log has the reason.", code=NO_TOKEN)
        finally:
            self._renewal, self._fetched_at = None, time.monotonic()


class FixedHeaders:
    def __init__(self, headers: dict[str, str]) -> None:
        self._headers = headers

    async def headers(self, request: Unsigned) -> dict[str, str]:
        return self._headers


class BearerTokens:
    def __init__(self, fetch: Callable[[], tuple[str, float]]) -> None:
        self._token = Renewed(fetch)

    async def headers(self, request: Unsigned) -> dict[str, str]:
        return {"Authorization": f"Bearer {await self._token.get()}"}
