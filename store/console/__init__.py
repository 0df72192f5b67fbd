"""The auditor's pages: drawn on the server, with no script and nothing from another host."""

from starlette.applications import Starlette
from starlette.responses import RedirectResponse

from store.console import pages
from store.console.cookies import sign_in_link
from store.console.routing import PAGES

__all__ = ["mount", "sign_in_link"]


def mount(app: Starlette) -> None:
    """Serve the console under /console, from the service in `app.state.service`."""
    pages.load()
    # The page for unknown addresses matches every path, so it goes last.
    for page in sorted(PAGES, key=lambda page: page.path.endswith(":path}")):
        app.router.add_route(page.path, page.respond, methods=[page.method])
    app.router.add_route("/", lambda request: RedirectResponse("/console"))
