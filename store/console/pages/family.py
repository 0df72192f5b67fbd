"""Whom a conversation belongs to, and which belong to it: its user and its children."""

import msgspec
from starlette.responses import Response

from store.api.routing import ADMINS
from store.console.rendering import link
from store.console.routing import PageContext, page, redirect
from store.context.billing.prices import usd
from store.conversations import family, listing
from store.conversations.conversations import summary
from store.conversations.listing import ListQuery
from store.ingest import owners
from store.records import ids
from store.records.callers import User
from store.records.paging import Paging
from store.usage import totals


class UserForm(msgspec.Struct):
    user: User


@page("GET", "/conversations/{conversation_id}/children")
async def show_children(ctx: PageContext, conversation_id: str, query: Paging) -> Response:
    parent = ids.parse_conversation(conversation_id)
    row = (await ctx.store.read(ctx.caller, parent, erased_too=True)).row
    wanted = ListQuery(
        parent_conversation_id=conversation_id, hidden=None, limit=query.limit, page=query.page
    )
    found = await listing.page(ctx.store, ctx.caller, wanted)
    partly_priced = await family.ids_where(ctx.store.database, row.id, totals.PARTLY_PRICED)
    return ctx.render(
        "children.html",
        conversation=summary(row),
        found=found,
        total=usd(await family.cost_with_children(ctx.store.database, row)),
        partly_priced=partly_priced,
    )


@page("GET", "/conversations/{conversation_id}/user")
async def show_user_form(ctx: PageContext, conversation_id: str) -> Response:
    snapshot = await ctx.conversation(conversation_id)
    return ctx.render(
        "assign_user.html", conversation=summary(snapshot.row), is_admin=ctx.caller.role in ADMINS
    )


@page("POST", "/conversations/{conversation_id}/user", ADMINS)
async def assign_user(ctx: PageContext, conversation_id: str, form: UserForm) -> Response:
    await owners.assign(ctx.store, ctx.caller, ids.parse_conversation(conversation_id), form.user)
    return redirect(link("conversations", conversation_id, "user"))
