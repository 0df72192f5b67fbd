"""The console's cookies, its sign-in tickets and its checks of posted forms.

The session and the key are checked on every request, so signing out or revoking the key ends every
copy of the cookie, in every process. A ticket is signed text that names a key.
"""

import hmac
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, TypeVar

import msgspec
from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import Response

from store.access import sessions
from store.access.keys import ApiKeys
from store.access.sessions import SignedIn
from store.console import proxy
from store.console.rendering import link
from store.errors import Forbidden, Unauthenticated
from store.keyring import Keyring
from store.records import clock
from store.records.callers import Caller
from store.records.store import Store

T = TypeVar("T")

COOKIE = "onrecord_session"
TICKET_SECONDS = 15 * 60

_ATTEMPT = "onrecord_sign_in_"
_EXPIRED = "That sign-in has expired. Sign in again."


@dataclass(frozen=True, slots=True)
class Session:
    signed_in: SignedIn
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
    signed_in = await sessions.resume(store, cookie)
    if signed_in is None:
        raise Unauthenticated(_EXPIRED)
    return Session(signed_in, _signature(store, "form", cookie))


async def begin(
    store: Store, caller: Caller, request: Request, response: Response, rules: Sequence[str] = ()
) -> None:
    """Start a session, and end any that the browser had: it could never be signed out of."""
    _set(request, response, COOKIE, await sessions.begin(store, caller, _cookie(request), rules))


async def end(store: Store, request: Request, response: Response) -> None:
    await sessions.end(store, _cookie(request))
    _set(request, response, COOKIE, "", seconds=0)


def keep_attempt(
    store: Store, request: Request, response: Response, state: str, kept: object
) -> None:
    """Leave a sign-in under way with the browser, encrypted, so that any process can finish it."""
    text = msgspec.json.encode([clock.after(TICKET_SECONDS, clock.now()), kept]).decode()
    name = _ATTEMPT + state  # One each, since several tabs may be signing in.
    value = store.keys.encrypt(text, name).hex()
    _set(request, response, name, value, "sign-in", "callback", seconds=TICKET_SECONDS)


def kept_attempt(store: Store, request: Request, state: str, shape: type[T]) -> T | None:
    """The sign-in with this state, if this browser began it and it has not expired."""
    name = _ATTEMPT + state
    with suppress(ValueError):
        if text := store.keys.decrypt(bytes.fromhex(request.cookies.get(name, "")), name):
            expiry, kept = msgspec.json.decode(text)
            return msgspec.convert(kept, shape) if clock.now() < expiry else None
    return None


def drop_attempt(request: Request, response: Response, state: str) -> None:
    _set(request, response, _ATTEMPT + state, "", "sign-in", "callback", seconds=0)


def check_origin(request: Request) -> None:
    """Refuse a post that the browser says came from another site, or another port of this one."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if site is not None:
        is_ours = site == "same-origin"
    else:
        is_ours = origin is None or origin.partition("://")[2] in (
            request.headers.get("host"),
            proxy.public_address(request).origin.partition("://")[2],
        )
    if not is_ours:
        raise Forbidden("This form was sent from another site, so nothing was done.")


def check_form(session: Session, token: str) -> None:
    if not hmac.compare_digest(session.form_token.encode(), token.encode()):
        raise Forbidden("This form is out of date, so nothing was done. Reload it and try again.")


def browser_keys(store: Store, request: Request, purpose: bytes) -> Keyring:
    """Keys for one purpose that cannot be worked out without this browser's cookie."""
    message = f"onrecord console key\n{_cookie(request)}\n".encode() + purpose
    return replace(store.keys, encryption=store.keys.authenticate(message))


def _set(
    request: Request,
    response: Response,
    name: str,
    value: str,
    *path: str,
    seconds: int | None = None,
) -> None:
    response.set_cookie(
        name,
        value,
        max_age=seconds,
        path=link(*path),
        secure=proxy.public_address(request).is_https,
        httponly=True,
        samesite="lax",  # With "strict", a shared link would open on the sign-in page.
    )


def _cookie(request: Request) -> str:
    return request.cookies.get(COOKIE, "")


def _signature(store: Store, purpose: Literal["ticket", "form"], claim: str) -> str:
    message = f"onrecord console {purpose}\n{claim}".encode()
    return store.keys.authenticate(message)[:20].hex()
