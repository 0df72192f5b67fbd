"""Who may do what, and how much of it: user tokens, keys, the tenant's policy and users' limits."""

from typing import Annotated

import msgspec
from msgspec import UNSET, Meta, UnsetType

from store.access import administration, tokens
from store.access.administration import TenantReport, UserLimitsReport
from store.access.keys import MAX_DAYS, ApiKeys, KeyName, KeyReport, key_report
from store.access.tokens import Minted
from store.api.routing import ADMINS, AUDITORS, USERS, WRITERS, RequestContext, route
from store.api.schemas import Input, RawSettings
from store.context import wire
from store.context.settings import Options, Settings
from store.context.wire import Json
from store.records import paging
from store.records.callers import KeyRole, User
from store.records.paging import Page, Paging
from store.records.policy import Limits

_POLICY_PATCH = Meta(
    description="Any part of a Policy. Fields left out stay as they are; null restores a default.",
    examples=[{"user_limits": {"budget_usd": "5", "period": "day"}}],
)
_KEEP_SETTINGS = Meta(
    description="Let the token's runs use each conversation's own settings, whatever they are."
    " By default a run first gives its conversation the token's settings."
)


class NewToken(Input):
    user: User
    settings: RawSettings
    options: Options = Options()
    expires_in: Annotated[int, Meta(ge=1, le=86_400, description="Seconds.")] = 3600
    keep_settings: Annotated[bool, _KEEP_SETTINGS] = False


class OneUser(msgspec.Struct):
    user: User


class NewKey(Input):
    role: KeyRole
    name: KeyName = ""
    expires_in: Annotated[int, Meta(ge=1, le=MAX_DAYS * 86_400, description="Seconds.")] | None = (
        None
    )


class CreatedKey(KeyReport):
    key: str


class TenantUpdate(Input):
    policy: Annotated[Json, _POLICY_PATCH] = {}
    upstream_key: Annotated[str, Meta(max_length=4096)] | UnsetType | None = UNSET


class NewUserLimits(Input):
    user: User
    limits: Limits | None


@route("POST", "/v1/tokens", WRITERS, repeatable=False)
async def create_token(ctx: RequestContext, body: NewToken) -> Minted:
    """Mint a token with which a browser reaches one user's conversations.

    The token is not stored, so a repeated request mints another.
    """
    return await tokens.mint(
        ctx.store,
        ctx.caller,
        body.user,
        Settings(bytes(body.settings), body.options),
        body.expires_in,
        keep_settings=body.keep_settings,
    )


@route("GET", "/v1/tokens/current", USERS)
async def get_current_token(ctx: RequestContext) -> OneUser:
    """Read whose token this is, so that a page can keep two people's drafts apart."""
    return OneUser(ctx.caller.user or "")


@route("DELETE", "/v1/tokens", WRITERS, repeatable=False)
async def revoke_tokens(ctx: RequestContext, query: OneUser) -> OneUser:
    """End all of a user's tokens."""
    await tokens.revoke(ctx.store, ctx.caller.tenant, query.user)
    return query


@route("POST", "/v1/keys", ADMINS, repeatable=False)
async def create_key(ctx: RequestContext, body: NewKey) -> CreatedKey:
    """Create a key. It is shown only in this answer, so a repeated request creates another."""
    keys = ctx.store.shared(ApiKeys)
    key, secret = await keys.create(
        ctx.caller, ctx.caller.tenant, body.role, body.name, body.expires_in
    )
    return CreatedKey(**msgspec.structs.asdict(key_report(key)), key=secret)


@route("GET", "/v1/keys", AUDITORS)
async def list_keys(ctx: RequestContext, query: Paging) -> Page[KeyReport]:
    """List the tenant's keys, revoked and expired ones too, oldest first."""
    keys = await ctx.store.shared(ApiKeys).of_tenant(ctx.caller.tenant)
    start = query.position(paging.Number, 0)
    end = start + query.limit
    next_page = paging.token(end) if end < len(keys) else None
    return Page([key_report(key) for key in keys[start:end]], next_page)


@route("DELETE", "/v1/keys/{key_id}", ADMINS)
async def revoke_key(ctx: RequestContext, key_id: str) -> KeyReport:
    """Revoke a key and the tokens that it minted. Once this answers, no process accepts them."""
    return key_report(await ctx.store.shared(ApiKeys).revoke(ctx.caller, key_id))


@route("GET", "/v1/tenant", AUDITORS)
async def get_tenant(ctx: RequestContext) -> TenantReport:
    """Read the tenant's policy."""
    return await administration.report(ctx.store, ctx.caller)


@route("PATCH", "/v1/tenant", ADMINS)
async def update_tenant(ctx: RequestContext, body: TenantUpdate) -> TenantReport:
    """Change the policy field by field, or set the tenant's upstream key (null removes it)."""
    wire.check_depth(body.policy, "policy")
    await administration.configure(ctx.store, ctx.caller, body.policy, body.upstream_key)
    return await administration.report(ctx.store, ctx.caller)


@route("GET", "/v1/user_limits", AUDITORS | WRITERS)
async def get_user_limits(ctx: RequestContext, query: OneUser) -> UserLimitsReport:
    """Read the limits that apply to one user."""
    return await administration.user_limits(ctx.store, ctx.caller, query.user)


@route("POST", "/v1/user_limits", ADMINS, repeatable=False)
async def set_user_limits(ctx: RequestContext, body: NewUserLimits) -> UserLimitsReport:
    """Give one user limits in place of the policy's `user_limits`; null goes back to those."""
    await administration.set_user_limits(ctx.store, ctx.caller, body.user, body.limits)
    return await administration.user_limits(ctx.store, ctx.caller, body.user)
