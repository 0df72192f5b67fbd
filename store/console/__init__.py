"""The auditor's pages: drawn on the server, with no script and nothing from another host."""

from urllib.parse import urlsplit

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from store.console import pages, proxy
from store.console.cookies import sign_in_link
from store.console.routing import PAGES

__all__ = ["mount", "sign_in_link"]


def mount(app: Starlette) -> None:
    """Serve the console under /console, from the service in `app.state.service`."""
    pages.load()
    # The page for unknown addresses matches every path, so it goes last.
    for page in sorted(PAGES, key=lambda page: page.path.endswith(":path}")):
        app.router.add_route(page.path, page.respond, methods=[page.method])
    app.router.add_route("/", _to_console)
    prefix = urlsplit(app.state.service.store.config.public_url or "").path
    # One such as /console cannot be told from the service's own paths, so the proxy must strip it.
    if prefix and not any(
        f"{getattr(each, 'path', '')}/".startswith(f"{prefix}/") for each in app.routes
    ):
        app.add_middleware(proxy.StripPrefix, prefix=prefix)


async def _to_console(request: Request) -> Response:
    return RedirectResponse(f"{proxy.public_address(request).prefix}/console")
