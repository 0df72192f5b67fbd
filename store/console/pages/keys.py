"""Who can get in: the people who have signed in, and the tenant's keys."""

from typing import Annotated

import msgspec
from starlette.responses import Response

from store.access import people, sessions
from store.access.keys import MAX_DAYS, ApiKeys, KeyName, key_report
from store.api.routing import ADMINS
from store.console.rendering import link
from store.console.routing import PageContext, page, redirect
from store.records import clock
from store.records.callers import KeyRole


class KeyForm(msgspec.Struct):
    name: KeyName
    role: KeyRole
    days: Annotated[int, msgspec.Meta(ge=1, le=MAX_DAYS)] | None = None


@page("GET", "/keys")
async def show_keys(ctx: PageContext) -> Response:
    keys = await ctx.store.shared(ApiKeys).of_tenant(ctx.caller.tenant)
    return ctx.render(
        "keys.html",
        keys=[key_report(key) for key in reversed(keys)],
        people=await people.of_tenant(ctx.store, ctx.caller.tenant),
        present=await sessions.signed_in_actors(ctx.store),
        has_provider=bool(ctx.store.config.oidc_issuer),
        now=clock.shown(clock.now()),
        shown=clock.shown,
    )


@page("POST", "/keys", ADMINS)
async def create_key(ctx: PageContext, form: KeyForm) -> Response:
    """The secret is in this answer alone: a redirect would have to carry it in an address."""
    keys, seconds = ctx.store.shared(ApiKeys), form.days and form.days * 86_400
    key, secret = await keys.create(ctx.caller, ctx.caller.tenant, form.role, form.name, seconds)
    return ctx.render("new_key.html", key=key_report(key), secret=secret)


@page("POST", "/keys/{key_id}/revoke", ADMINS)
async def revoke_key(ctx: PageContext, key_id: str) -> Response:
    await ctx.store.shared(ApiKeys).revoke(ctx.caller, key_id)
    return redirect(link("keys"))


@page("POST", "/people/{person_id}/sign-out", ADMINS)
async def sign_person_out(ctx: PageContext, person_id: str) -> Response:
    await sessions.end_all_of(ctx.store, ctx.caller, person_id)
    return redirect(link("keys"))
