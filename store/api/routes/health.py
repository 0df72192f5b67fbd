"""Whether the service is up, and whether it should be sent requests."""

import asyncio
from typing import Literal

import msgspec

from store.api.routing import PUBLIC, RequestContext, route
from store.errors import Unavailable

_WAIT_SECONDS = 2


class Readiness(msgspec.Struct):
    status: Literal["ok", "degraded"]


@route("GET", "/healthz", PUBLIC)
async def health(ctx: RequestContext) -> dict[str, str]:
    """Answers as long as the process does."""
    return {"status": "ok"}


@route("GET", "/readyz", PUBLIC)
async def readiness(ctx: RequestContext) -> Readiness:
    """A 503 while nothing can be stored or the process is stopping. Without Redis, degraded."""
    if ctx.service.is_closing:
        raise Unavailable("This process is stopping.")
    wrapper = ctx.store.database.encryption.wrapper
    try:
        async with asyncio.timeout(_WAIT_SECONDS):
            state = await wrapper.read_state()
            is_writable = await ctx.store.database.is_writable()
    except (Unavailable, TimeoutError):
        # Anyone may ask, and the driver's own reason names hosts and accounts.
        raise Unavailable("The database does not answer.") from None
    if not is_writable:
        raise Unavailable("The database takes no writes: it is read-only, or its disk is full.")
    wrapper.check(state)
    try:
        async with asyncio.timeout(_WAIT_SECONDS / 4):
            return Readiness("ok" if await ctx.store.bus.healthy() else "degraded")
    except TimeoutError:
        return Readiness("degraded")
