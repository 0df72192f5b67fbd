"""A chat page that holds nothing but a user token: static files, and no server code of its own."""

from pathlib import Path

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, RedirectResponse
from starlette.staticfiles import StaticFiles

_FILES = Path(__file__).parent / "static"
_POLICY = (
    "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none';"
    " frame-ancestors 'none'; require-trusted-types-for 'script'"
)


def mount(app: Starlette) -> None:
    """Serve the page at /chat. Open it as /chat#token=USER_TOKEN."""
    app.router.add_route("/chat", _page, include_in_schema=False)
    app.router.add_route("/chat/", _to_page, include_in_schema=False)
    app.mount("/chat", StaticFiles(directory=_FILES))


async def _to_page(request: Request) -> RedirectResponse:
    return RedirectResponse("../chat")  # Relative, for a proxy's prefix. The fragment stays.


async def _page(request: Request) -> FileResponse:
    return FileResponse(_FILES / "index.html", headers={"content-security-policy": _POLICY})
