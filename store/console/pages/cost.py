"""True cost beside what top-level usage shows, and what each clearing did to the cache."""

import re
from collections.abc import AsyncIterator
from contextlib import aclosing
from datetime import date, timedelta
from decimal import Decimal
from functools import partial

import msgspec
from msgspec.structs import replace
from starlette.responses import Response

from store.access import access_log
from store.audit import usage_report
from store.console import charts, clearings, formats, spreadsheet
from store.console.charts import Bar, Chart
from store.console.rendering import link
from store.console.routing import PageContext, page
from store.console.spreadsheet import Cell
from store.context.billing.prices import PICODOLLARS, dollars
from store.conversations import listing
from store.records import clock, ids, paging
from store.records.periods import Period
from store.usage.totals import Total, Usage, UsageQuery

_CHARTED_DAYS = 60
_FEWEST_DAYS = 14
_TOTALS_HEADER = (
    "calls",
    *Usage.__struct_fields__,
    "cost_usd",
    "top_level_cost_usd",
    "left_out_of_top_level_usd",
    "compaction_cost_usd",
    "lower_bound",
    "simulated_calls",
)
_CLEARINGS_HEADER = (
    "conversation_id",
    "call_id",
    "started_at",
    "freed_tokens",
    "cache_write_tokens",
    "estimated_rewritten_tokens",
    "calls_since",
    "estimated_extra_cost_usd",
    "estimated_saving_usd",
    "estimated_net_saving_usd",
    "cache_may_have_expired",
    "simulated",
)


@page("GET", "/cost", has_form=True)
async def show_totals(ctx: PageContext, query: UsageQuery) -> Response:
    report = await usage_report.report(ctx.store, ctx.caller, query)
    titles = {}
    if query.group_by == "conversation":
        keys = [row.key for row in report.data if row.key]
        titles = {c.id: c.title for c in await listing.named(ctx.store, ctx.caller, keys)}
    days = []
    if query.group_by == "day":  # A reader wants the newest first, and the report has it last.
        used = [row async for row in _totals(ctx, query)]
        days, start = _days(used, query.period()), query.position(paging.Number, 0)
        end = start + query.limit
        report.data = used[::-1][start:end]
        report.next_page = paging.token(end) if end < len(used) else None
    return ctx.render(
        "cost/totals.html",
        conversation=await ctx.scope(query.conversation),
        query=query,
        months=_months(),
        report=report,
        titles=titles,
        dearest=max((Decimal(row.cost_usd) for row in report.data), default=0),
        days=[day for day, _ in days],
        chart=Chart([_bar(query, *day) for day in days], charts.dollar_tick),
    )


@page("GET", "/cost/clearings", has_form=True)
async def show_clearings(ctx: PageContext, query: UsageQuery) -> Response:
    start, next_page = query.position(paging.Number, 0), None
    found: list[clearings.Clearing] = []
    async with aclosing(clearings.find(ctx.store, ctx.caller, query, start)) as all_found:
        async for clearing in all_found:
            if len(found) == query.limit:
                next_page = paging.token(start + query.limit)
                break
            found.append(clearing)
    return ctx.render(
        "cost/clearings.html",
        conversation=await ctx.scope(query.conversation),
        query=query,
        report=await usage_report.report(ctx.store, ctx.caller, replace(query, limit=1, page=None)),
        months=_months(),
        clearings=found,
        next_page=next_page,
    )


@page("GET", "/cost.csv")
async def export_totals(ctx: PageContext, query: UsageQuery) -> Response:
    async def rows() -> AsyncIterator[list[Cell]]:
        async for row in _totals(ctx, query):
            left_out = row.left_out_of_top_level.cost_usd
            amounts = (row.cost_usd, row.top_level_cost_usd, left_out, row.compaction_cost_usd)
            counts = [row.calls, *msgspec.structs.astuple(row.usage)]
            yield [row.key, *counts, *map(Decimal, amounts), row.lower_bound, row.simulated_calls]

    await _log_export(ctx, query, f"cost by {query.group_by}")
    header = (query.group_by, *_TOTALS_HEADER)
    return await spreadsheet.download(
        _file_name(f"cost-by-{query.group_by}", query), header, rows()
    )


@page("GET", "/cost/clearings.csv")
async def export_clearings(ctx: PageContext, query: UsageQuery) -> Response:
    async def rows() -> AsyncIterator[list[Cell]]:
        async for each in clearings.find(ctx.store, ctx.caller, query):
            amounts: list[Cell] = [None] * 3
            if estimate := each.estimate:
                amounts = list(map(dollars, (estimate.extra_cost, estimate.saving, estimate.net)))
            names = (each.conversation_id, each.call_id, each.at.isoformat())
            counts = (each.freed_tokens, each.cache_write_tokens, each.rewritten_tokens, each.calls)
            yield [*names, *counts, *amounts, each.was_cold, each.simulated]

    await _log_export(ctx, query, "clearings")
    return await spreadsheet.download(_file_name("clearings", query), _CLEARINGS_HEADER, rows())


async def _totals(ctx: PageContext, query: UsageQuery) -> AsyncIterator[Total]:
    fetch = partial(usage_report.report, ctx.store, ctx.caller)
    async for report in paging.pages(fetch, replace(query, limit=1000, page=None)):
        for row in report.data:
            yield row


def _months() -> dict[str, tuple[date | None, date | None]]:
    """The periods that are one click away."""
    first = clock.shown(clock.now()).date().replace(day=1)
    before, following = first - timedelta(1), (first + timedelta(31)).replace(day=1)
    return {
        "All time": (None, None),
        "This month": (first, following - timedelta(1)),
        "Last month": (before.replace(day=1), before),
    }


def _file_name(table: str, query: UsageQuery) -> str:
    """A name that says which period the file covers. An open period ends today."""
    until = query.until or clock.shown(clock.now()).date()
    period = f"{query.since}-to-{until}" if query.since else f"up-to-{until}"
    return f"{table}-{re.sub(r'[^0-9A-Za-z+-]', '', period.replace(' ', 'T'))}"


def _days(rows: list[Total], period: Period) -> list[tuple[date, Total | None]]:
    """The days that lead up to the last with a call, idle ones included."""
    used = {date.fromisoformat(row.key or ""): row for row in rows}
    if not used:
        return []
    count = min(max((max(used) - min(used)).days + 1, _FEWEST_DAYS), _CHARTED_DAYS)
    days = [max(used) - timedelta(back) for back in reversed(range(count))]
    return [(day, used.get(day)) for day in days if period.days().overlaps(clock.day_number(day))]


def _bar(query: UsageQuery, day: date, total: Total | None) -> Bar:
    if total is None:
        return Bar(f"{day}: no calls", "", {})
    amounts = {"compacted": total.cost_usd, "spent": total.top_level_cost_usd}
    true, shown = map(formats.dollars, amounts.values())
    scope = {"user": query.user, "model": query.model, "conversation": query.conversation}
    return Bar(
        f"{day}: {'at least ' * total.lower_bound}{true}; top-level usage shows {shown}",
        link("cost", group_by="conversation", since=day, until=day, **scope),
        {layer: int(Decimal(amount) * PICODOLLARS) for layer, amount in amounts.items()},
        total.lower_bound,
    )


async def _log_export(ctx: PageContext, query: UsageQuery, table: str) -> None:
    scope = await ctx.scope(query.conversation)
    await access_log.record(
        ctx.store,
        ctx.caller,
        "export",
        {"table": table, "since": query.since, "until": query.until},
        conversation=ids.parse_conversation(scope.id) if scope else 0,
        user=query.user or "",
    )
