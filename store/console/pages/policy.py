"""The tenant's limits, rules and upstream. Each form changes only its own part of the policy.

Retention is not among them, since a change to it needs the preview on its own page.
"""

from decimal import Decimal, InvalidOperation
from typing import Annotated, Literal

import msgspec
from msgspec import UNSET, Meta
from starlette.responses import Response

from store.access import administration
from store.api.routing import ADMINS
from store.config import PlatformName
from store.console.rendering import link
from store.console.routing import PageContext, page, redirect
from store.context import wire
from store.context.platforms import PLATFORMS
from store.context.wire import Json
from store.errors import InvalidInput
from store.records.callers import User
from store.records.endpoints import BaseUrl, HostLabel, ModelId, PathSegment
from store.records.policy import Count, Limits, Workspace


class PolicyQuery(msgspec.Struct):
    user: User | None = None
    saved: Literal["limits", "user_limits", "user", "rules", "upstream"] | None = None


class PolicyForm(msgspec.Struct, kw_only=True):
    seen: str = "{}"  # See `ui.seen`.

    def stored_then(self) -> Json:
        return wire.decode(self.seen.encode(), Json)

    def typed(self) -> Json:
        return {name: getattr(self, name) for name in self.__struct_fields__ if name != "seen"}


class LimitsForm(PolicyForm, kw_only=True):
    """A field that is left blank sets no limit."""

    budget_usd: str | None = None
    budget_tokens: Count | None = None
    period: Literal["day", "month"] = "month"
    concurrency: Count | None = None

    def limits(self) -> Limits:
        try:
            usd = None if self.budget_usd is None else Decimal(self.budget_usd.removeprefix("$"))
            return Limits(usd, self.budget_tokens, self.period, self.concurrency)
        except InvalidOperation:
            raise InvalidInput("budget_usd: give an amount such as 25.50.") from None
        except ValueError as error:
            raise InvalidInput(f"budget_usd: {str(error).replace('`budget_usd`', 'it')}.") from None


class UsualLimitsForm(msgspec.Struct):
    user: User


class UserLimitsForm(LimitsForm, kw_only=True):
    user: User


class RulesForm(PolicyForm):
    require_user: bool = False
    measure_in_background: bool = False
    gateway_binding_report: bool = False
    auditors_may_replay: bool = False
    workspaces: str = ""
    pin_tools: str = ""


class UpstreamForm(PolicyForm):
    platform: PlatformName | None = None
    region: HostLabel | None = None
    project: PathSegment | None = None
    workspace: PathSegment | None = None
    resource: HostLabel | None = None
    url: BaseUrl | None = None
    models: str = ""
    upstream_key: Annotated[str, Meta(max_length=4096)] | None = None


@page("GET", "/policy", has_form=True)
async def show_policy(ctx: PageContext, query: PolicyQuery) -> Response:
    store, caller = ctx.store, ctx.caller
    report = await administration.report(store, caller)
    return ctx.render(
        "policy.html",
        report=report,
        rules={name: getattr(report.policy, name) for name in RulesForm().typed()},
        own=query.user and await administration.user_limits(store, caller, query.user),
        saved=None if ctx.refused else query.saved,
        platforms={
            name: platform.title.removeprefix("the ") for name, platform in PLATFORMS.items()
        },
    )


@page("POST", "/policy/limits", ADMINS)
async def set_tenant_limits(ctx: PageContext, form: LimitsForm) -> Response:
    return await _save(ctx, form, "limits", {"limits": msgspec.to_builtins(form.limits())})


@page("POST", "/policy/user-limits", ADMINS)
async def set_default_user_limits(ctx: PageContext, form: LimitsForm) -> Response:
    return await _save(
        ctx, form, "user_limits", {"user_limits": msgspec.to_builtins(form.limits())}
    )


@page("POST", "/policy/user", ADMINS)
async def set_own_limits(ctx: PageContext, form: UserLimitsForm) -> Response:
    await administration.set_user_limits(
        ctx.store, ctx.caller, form.user, form.limits(), seen=form.stored_then()
    )
    return _saved("user", form.user)


@page("POST", "/policy/user/remove", ADMINS)
async def remove_own_limits(ctx: PageContext, form: UsualLimitsForm) -> Response:
    await administration.set_user_limits(ctx.store, ctx.caller, form.user, None)
    return _saved("user", form.user)


@page("POST", "/policy/rules", ADMINS)
async def set_rules(ctx: PageContext, form: RulesForm) -> Response:
    try:
        workspaces = msgspec.convert(form.workspaces.replace(",", " ").split(), list[Workspace])
    except msgspec.ValidationError:
        raise InvalidInput("workspaces: give ids such as wrkspc_01, between spaces.") from None
    lists = {"workspaces": workspaces, "pin_tools": form.pin_tools.replace(",", " ").split()}
    return await _save(ctx, form, "rules", form.typed() | lists)


@page("POST", "/policy/upstream", ADMINS)
async def set_upstream(ctx: PageContext, form: UpstreamForm) -> Response:
    choice = form.typed() | {"models": _models(form.models)}
    del choice["upstream_key"]
    if form.platform is None and any(choice.values()):
        raise InvalidInput("platform: choose one, or empty the fields that say where on it.")
    before = (await administration.report(ctx.store, ctx.caller)).policy.upstream
    if before and before.platform == form.platform:  # A patch keeps what it does not name.
        choice["models"] = dict.fromkeys(before.models) | choice["models"]
    try:
        patch = {"upstream": choice if form.platform else None}
        await administration.configure(
            ctx.store, ctx.caller, patch, form.upstream_key or UNSET, seen=form.stored_then()
        )
    except InvalidInput as error:
        raise InvalidInput(str(error).removeprefix("policy.upstream."), code=error.code) from None
    return _saved("upstream")


@page("POST", "/policy/upstream/remove-key", ADMINS)
async def remove_upstream_key(ctx: PageContext) -> Response:
    await administration.configure(ctx.store, ctx.caller, {}, None)
    return _saved("upstream")


def _models(typed: str) -> dict[str, str]:
    pairs = (pair.rpartition("=") for pair in typed.replace(",", " ").split())
    try:
        return msgspec.convert({name: model for name, _, model in pairs}, dict[ModelId, ModelId])
    except msgspec.ValidationError:
        raise InvalidInput("models: give pairs such as support-chat=claude-sonnet-5-5.") from None


async def _save(ctx: PageContext, form: PolicyForm, part: str, patch: Json) -> Response:
    await administration.configure(ctx.store, ctx.caller, patch, seen=form.stored_then())
    return _saved(part)


def _saved(part: str, user: str | None = None) -> Response:
    return redirect(f"{link('policy', user=user, saved=part)}#{part}")
