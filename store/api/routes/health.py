"""Whether the service is up, and whether it should be sent requests."""

import asyncio
from typing import Literal

import msgspec

from store.api.routing import PUBLIC, Asking, route
from store.errors import Unavailable

_WAIT_SECONDS = 2


class Readiness(msgspec.Struct):
    status: Literal["ok", "degraded"]


@route("GET", "/healthz", PUBLIC)
async def health(asking: Asking) -> dict[str, str]:
    """Answers as long as the process does."""
    return {"status": "ok"}


@route("GET", "/readyz", PUBLIC)
async def readiness(asking: Asking) -> Readiness:
    """A 503 while nothing can be stored or the process is stopping. Without Redis, degraded."""
    if asking.service.is_closing:
        raise Unavailable("This process is stopping.")
    try:
        async with asyncio.timeout(_WAIT_SECONDS):
            is_writable = await asking.store.database.is_writable()
    except (Unavailable, TimeoutError):
        # Anyone may ask, and the driver's own reason names hosts and accounts.
        raise Unavailable("The database does not answer.") from None
    if not is_writable:
        raise Unavailable("The database takes no writes: it is read-only, or its disk is full.")
    try:
        async with asyncio.timeout(_WAIT_SECONDS / 4):
            return Readiness("ok" if await asking.store.bus.healthy() else "degraded")
    except TimeoutError:
        return Readiness("degraded")
