"""The console's session cookie, its sign-in tickets and its checks of posted forms.

The session and the key are checked on every request, so signing out or revoking the key ends every
copy of the cookie, in every process. A ticket is signed text that names a key.
"""

import hmac
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import Response

from store.access import sessions
from store.access.keys import ApiKeys
from store.errors import Forbidden, Unauthenticated
from store.keyring import Keyring
from store.records import clock
from store.records.callers import Caller
from store.records.store import Store

COOKIE = "onrecord_session"
TICKET_SECONDS = 15 * 60

_EXPIRED = "That sign-in has expired. Use an auditor or admin key."


@dataclass(frozen=True, slots=True)
class Session:
    caller: Caller
    form_token: str  # Every form that changes something sends it back.


def sign_in_link(store: Store, key_id: str) -> str:
    """A path that signs its visitor in with that key, for the next quarter of an hour."""
    claim = f"{key_id}.{clock.after(TICKET_SECONDS, clock.now())}"
    return f"/console/sign-in?ticket={claim}.{_signature(store, 'ticket', claim)}"


async def redeem(store: Store, ticket: str) -> Caller:
    claim, _, signature = ticket.rpartition(".")
    if hmac.compare_digest(_signature(store, "ticket", claim).encode(), signature.encode()):
        key_id, expiry = claim.split(".")
        if clock.now() < int(expiry):
            return await store.shared(ApiKeys).caller_of_key(key_id)
    raise Unauthenticated(_EXPIRED)


async def resume(store: Store, request: Request) -> Session:
    cookie = _cookie(request)
    caller = await sessions.caller_of(store, cookie)
    if caller is None:
        raise Unauthenticated(_EXPIRED)
    return Session(caller, _signature(store, "form", cookie))


async def begin(store: Store, caller: Caller, request: Request, response: Response) -> None:
    """Start a session, and end any that the browser had: it could never be signed out of."""
    cookie = await sessions.begin(store, caller, replaced=_cookie(request))
    is_https = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
    response.set_cookie(
        COOKIE,
        cookie,
        path="/console",
        secure=is_https,
        httponly=True,
        samesite="lax",  # With "strict", a shared link would open on the sign-in page.
    )


async def end(store: Store, request: Request, response: Response) -> None:
    await sessions.end(store, _cookie(request))
    response.delete_cookie(COOKIE, path="/console")


def check_origin(request: Request) -> None:
    """Refuse a post that the browser says came from another site, or another port of this one."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if site is not None:
        is_ours = site == "same-origin"
    else:
        is_ours = origin is None or origin.partition("://")[2] == request.headers.get("host")
    if not is_ours:
        raise Forbidden("This form was sent from another site, so nothing was done.")


def check_form(session: Session, token: str) -> None:
    if not hmac.compare_digest(session.form_token.encode(), token.encode()):
        raise Forbidden("This form is out of date, so nothing was done. Reload it and try again.")


def browser_keys(store: Store, request: Request, purpose: bytes) -> Keyring:
    """Keys for one purpose that cannot be worked out without this browser's cookie."""
    message = f"onrecord console key\n{_cookie(request)}\n".encode() + purpose
    return replace(store.keys, encryption=store.keys.authenticate(message))


def _cookie(request: Request) -> str:
    return request.cookies.get(COOKIE, "")


def _signature(store: Store, purpose: Literal["ticket", "form"], claim: str) -> str:
    message = f"onrecord console {purpose}\n{claim}".encode()
    return store.keys.authenticate(message)[:20].hex()
