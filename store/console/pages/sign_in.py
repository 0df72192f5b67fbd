"""What needs no session: signing in and the stylesheet. Also signing out, and unknown addresses."""

import re

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from store.access import refusal_log
from store.access.keys import ApiKeys
from store.api.routing import AUDITORS, PUBLIC, check_role
from store.console import cookies, rendering
from store.console.rendering import link
from store.console.routing import PageContext, page, redirect
from store.errors import Forbidden, NotFound, Unauthenticated
from store.records.store import Store

_ASSETS = {"console.css": "text/css", "icon.svg": "image/svg+xml"}
_CONSOLE_PATH = re.compile(r"/console([/?][!-~]*)?")


class SignInQuery(msgspec.Struct):
    next: str = ""
    ticket: str = ""


class SignIn(msgspec.Struct):
    key: str = ""
    next: str = ""


@page("GET", "/sign-in", PUBLIC)
async def show_sign_in(request: Request, query: SignInQuery) -> Response:
    if not query.ticket:
        return _form(query.next)
    return await _sign_in(request, query.next, ticket=query.ticket)


@page("POST", "/sign-in", PUBLIC)
async def sign_in(request: Request, form: SignIn) -> Response:
    return await _sign_in(request, form.next, key=form.key)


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


async def _sign_in(request: Request, onward: str, *, key: str = "", ticket: str = "") -> Response:
    store: Store = request.app.state.service.store
    try:
        caller = await (
            cookies.redeem(store, ticket) if ticket else store.shared(ApiKeys).authenticate(key)
        )
    except Unauthenticated as error:
        return _form(onward, str(error), error.status)
    try:
        check_role(caller, AUDITORS)
    except Forbidden as error:
        await refusal_log.record(store, caller, error, "POST /console/sign-in", ())
        return _form(onward, str(error), error.status)
    response = redirect(onward if _CONSOLE_PATH.fullmatch(onward) else link())
    await cookies.begin(store, caller, request, response)
    return response


def _form(onward: str, problem: str = "", status: int = 200) -> Response:
    return rendering.render("sign_in.html", {"next": onward, "problem": problem}, status)
