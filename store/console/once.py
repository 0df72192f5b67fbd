"""No form acts twice: a second copy of a form gets the answer to the first.

Each form that is drawn carries a random `form_id`. A double click, a reload or a retry sends the
same id and values again, whereas the same values typed into a fresh form are a new request.
"""

from collections.abc import Awaitable, Callable, Mapping

import msgspec
from starlette.responses import RedirectResponse, Response

from store.access import submissions
from store.api.routing import RequestContext
from store.console import cookies
from store.console.rendering import link


class _StoredResponse(msgspec.Struct):
    body: bytes
    status: int
    headers: dict[str, str]


async def answer(
    ctx: RequestContext, sent: Mapping[str, str], act: Callable[[], Awaitable[Response]]
) -> Response:
    """Answer a posted form with `act`, unless it has been sent before."""
    if not sent.get("form_id"):
        return await act()
    first: Response | None = None

    async def carry_out() -> str:
        nonlocal first
        first = await act()
        # A stream cannot be given twice.
        kept = first if hasattr(first, "body") else RedirectResponse(link(), 303)
        stored = _StoredResponse(bytes(kept.body), kept.status_code, dict(kept.headers))
        return msgspec.json.encode(stored).decode()

    request = ctx.request
    purpose = msgspec.json.encode([request.scope["path"], request.url.query, sorted(sent.items())])
    keys = cookies.browser_keys(ctx.store, request, purpose)
    earlier = msgspec.json.decode(
        await submissions.once(ctx.store, keys, carry_out), type=_StoredResponse
    )
    return first or Response(earlier.body, earlier.status, earlier.headers)
