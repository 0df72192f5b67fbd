"""Where the browser sees the service, which a proxy may have put under HTTPS and a path prefix."""

import re
from typing import NamedTuple
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

# No empty or dotted first letter, so that a link can lead to no other host and no higher folder.
_PREFIX = re.compile(r"(/[\w~-][\w.~-]*)*", re.ASCII)


class PublicAddress(NamedTuple):
    origin: str
    prefix: str

    @property
    def is_https(self) -> bool:
        return self.origin.startswith("https:")


def public_address(request: Request) -> PublicAddress:
    """What ONRECORD_PUBLIC_URL says, or else what the proxy's headers do."""
    if url := request.app.state.service.store.config.public_url:
        parts = urlsplit(url)
        return PublicAddress(f"{parts.scheme}://{parts.netloc.lower()}", parts.path)

    def forwarded(name: str) -> str:
        return request.headers.get(f"x-forwarded-{name}", "").partition(",")[0].strip()

    scheme = "https" if forwarded("proto") == "https" else request.scope["scheme"]
    host, prefix = forwarded("host") or request.headers.get("host"), forwarded("prefix").rstrip("/")
    return PublicAddress(f"{scheme}://{host}", prefix if _PREFIX.fullmatch(prefix) else "")


class StripPrefix:
    """Middleware for a proxy that passes the prefix on."""

    def __init__(self, app: ASGIApp, prefix: str) -> None:
        self._app = app
        self._prefix = prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if f"{scope['path']}/".startswith(f"{self._prefix}/"):
            scope["path"] = scope["path"].removeprefix(self._prefix) or "/"
            scope["raw_path"] = scope["raw_path"].removeprefix(self._prefix.encode()) or b"/"
        await self._app(scope, receive, send)
