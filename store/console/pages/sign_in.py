"""What needs no session: signing in and the stylesheet. Also signing out, and unknown addresses."""

import logging
import re
from contextlib import suppress

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from store.access import people, refusal_log, sessions
from store.access.keys import ApiKeys
from store.access.openid import OpenIdProvider, SignInAttempt
from store.api.routing import AUDITORS, PUBLIC, check_role
from store.console import cookies, proxy, rendering
from store.console.rendering import link
from store.console.routing import PageContext, page, redirect
from store.errors import Forbidden, NotFound, Unauthenticated, UpstreamError
from store.records.store import Store

logger = logging.getLogger("onrecord.access")

_ASSETS = {"console.css": "text/css", "icon.svg": "image/svg+xml"}
_WITHIN = r"([/?][!-~]*)?"
_MAX_KEPT_ADDRESS = 1200  # A browser drops a cookie of over 4,096 bytes.


class SignInQuery(msgspec.Struct):
    next: str = ""
    ticket: str = ""


class SignIn(msgspec.Struct):
    key: str = ""
    next: str = ""


class ProviderQuery(msgspec.Struct):
    next: str = ""
    tenant: str = ""  # For someone who has a role in several.


class _KeptAttempt(ProviderQuery, kw_only=True):
    attempt: SignInAttempt


@page("GET", "/sign-in", PUBLIC)
async def show_sign_in(request: Request, query: SignInQuery) -> Response:
    if not query.ticket:
        return _form(request, query.next)
    return await _sign_in(request, query.next, ticket=query.ticket)


@page("POST", "/sign-in", PUBLIC)
async def sign_in(request: Request, form: SignIn) -> Response:
    if not sessions.takes_keys(_store(request)):
        return _form(request, form.next, "Keys do not sign in here. Use single sign-on.", 403)
    return await _sign_in(request, form.next, key=form.key)


@page("GET", "/sign-in/provider", PUBLIC)
async def go_to_provider(request: Request, query: ProviderQuery) -> Response:
    store = _store(request)
    if not store.config.oidc_issuer:
        return redirect(link("sign-in"))
    attempt = SignInAttempt(proxy.public_address(request).origin + link("sign-in", "callback"))
    try:
        response = redirect(await store.shared(OpenIdProvider).authorization_url(attempt))
    except UpstreamError as error:
        return _form(request, query.next, str(error), error.status)
    onward = _onward(query.next if len(query.next) <= _MAX_KEPT_ADDRESS else "")
    kept = _KeptAttempt(onward, query.tenant[:100], attempt=attempt)
    cookies.keep_attempt(store, request, response, attempt.state, kept)
    return response


@page("GET", "/sign-in/callback", PUBLIC)
async def return_from_provider(request: Request) -> Response:
    store, state = _store(request), request.query_params.get("state", "")
    kept = cookies.kept_attempt(store, request, state, _KeptAttempt)
    if kept is None:
        with suppress(Unauthenticated):  # After Back or a double click, they are in already.
            await cookies.resume(store, request)
            return redirect(link())
        return _form(request, "", "That sign-in has expired, or began in another browser.", 401)
    try:
        response = await _admit(request, kept)
    except (Forbidden, UpstreamError) as error:
        response = _form(request, kept.next, str(error), error.status)
    cookies.drop_attempt(request, response, state)
    return response


@page("POST", "/sign-out")
async def sign_out(ctx: PageContext) -> Response:
    response = redirect(link("sign-in"))
    await cookies.end(ctx.store, ctx.request, response)
    return response


@page("GET", "/static/{name}", PUBLIC)
async def static(request: Request, name: str) -> Response:
    if name not in _ASSETS:
        raise NotFound("The console has no such file.")
    headers = {"cache-control": "public, max-age=31536000, immutable"}
    return Response(rendering.asset(name), headers=headers, media_type=_ASSETS[name])


@page("GET", "/{rest:path}")
async def not_found(ctx: PageContext, rest: str) -> Response:
    if not rest:
        return redirect(link())
    raise NotFound("The console has no page at this address.")


async def _admit(request: Request, kept: _KeptAttempt) -> Response:
    store, answer = _store(request), request.query_params
    if "code" not in answer:
        raise Forbidden(f"The provider did not sign you in: {answer.get('error', 'no code')[:80]}.")
    identity = await store.shared(OpenIdProvider).identify(kept.attempt, answer["code"])
    rules = await people.rules_met(store, identity)
    roles = people.roles(store, rules).values()
    rule = next((each for each in roles if kept.tenant in ("", each.tenant)), None)
    if rule is None:
        claim, count = store.config.oidc_claim, len(identity.values)
        logger.warning("A sign-in met no role rule. Its claim %r had %d values.", claim, count)
        raise Forbidden(
            f"{identity.name} has no access here. Whoever runs the service can give it, with a rule"
            f" in ONRECORD_OIDC_ROLES for the claim {claim!r} and a tenant"
            " that exists."
        )
    response = redirect(kept.next)
    await cookies.begin(
        store, await people.sign_in(store, identity, rule), request, response, rules
    )
    return response


async def _sign_in(request: Request, onward: str, *, key: str = "", ticket: str = "") -> Response:
    store = _store(request)
    try:
        caller = await (
            cookies.redeem(store, ticket) if ticket else store.shared(ApiKeys).authenticate(key)
        )
    except Unauthenticated as error:
        return _form(request, onward, str(error), error.status)
    try:
        check_role(caller, AUDITORS)
    except Forbidden as error:
        await refusal_log.record(store, caller, error, "POST /console/sign-in", ())
        return _form(request, onward, str(error), error.status)
    response = redirect(_onward(onward))
    await cookies.begin(store, caller, request, response)
    return response


def _store(request: Request) -> Store:
    store: Store = request.app.state.service.store
    return store


def _onward(address: str) -> str:
    """Where to go once signed in, which is never outside the console."""
    return address if re.fullmatch(re.escape(link()) + _WITHIN, address) else link()


def _form(request: Request, onward: str, problem: str = "", status: int = 200) -> Response:
    store = _store(request)
    ways = {
        "has_provider": bool(store.config.oidc_issuer),
        "takes_keys": sessions.takes_keys(store),
    }
    return rendering.render("sign_in.html", {"next": onward, "problem": problem, **ways}, status)
