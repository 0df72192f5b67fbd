"""Retention periods: what is in force, the preview of a change, and taking one back."""

import msgspec
from starlette.responses import Response

from store.api.routing import ADMINS, check_role
from store.console.rendering import link
from store.console.routing import PageContext, page, redirect
from store.context import wire
from store.context.wire import Json
from store.records.policy import Days
from store.retention import retention_periods
from store.retention.retention_periods import RetentionChange


class PeriodsForm(msgspec.Struct):
    """A field that is left blank removes its period."""

    minimum_days: Days | None = None
    expire_after_days: Days | None = None


class ConfirmedPeriods(PeriodsForm):
    seen: str = "{}"


class RetentionQuery(PeriodsForm):
    preview: bool = False


@page("GET", "/retention", has_form=True)
async def show_retention(ctx: PageContext, query: RetentionQuery) -> Response:
    foreseen = None
    if query.preview and not (ctx.refused and ctx.refused.method == "GET"):
        check_role(ctx.caller, ADMINS)
        asked = RetentionChange(query.minimum_days, query.expire_after_days, dry_run=True)
        foreseen = await retention_periods.change(ctx.store, ctx.caller, asked)
    report = await retention_periods.report(ctx.store, ctx.caller)
    return ctx.render("retention.html", report=report, foreseen=foreseen)


@page("POST", "/retention", ADMINS)
async def set_retention(ctx: PageContext, form: ConfirmedPeriods) -> Response:
    asked = RetentionChange(form.minimum_days, form.expire_after_days)
    await retention_periods.change(
        ctx.store, ctx.caller, asked, seen=wire.decode(form.seen.encode(), Json)
    )
    return redirect(link("retention"))


@page("POST", "/retention/take-back", ADMINS)
async def take_back(ctx: PageContext) -> Response:
    await retention_periods.take_back(ctx.store, ctx.caller)
    return redirect(link("retention"))
