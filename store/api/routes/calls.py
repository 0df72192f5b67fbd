"""Calls: what was sent, what came back, what the model saw and what it cost.

Each read of a call is in the access log before it is answered.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec
from starlette.responses import Response

from store.access import access_log
from store.api.routing import READERS, RequestContext, json_response, route
from store.audit import usage_report
from store.calls import call_reports, views
from store.calls.call_reports import CallReport, StoredCall
from store.calls.views import ClearedReport, ViewReport
from store.context.wire import Json
from store.records.paging import Number, Page, Paging
from store.usage.totals import UsageQuery, UsageReport


class PassQuery(msgspec.Struct, rename={"number": "pass"}):
    number: Number | None = None
    version: Number | None = None


@route("GET", "/v1/conversations/{conversation_id}/calls", READERS)
async def list_calls(ctx: RequestContext, conversation_id: str, query: Paging) -> Page[CallReport]:
    """List every attempt, failed ones too, oldest first."""
    snapshot = await ctx.conversation(conversation_id)
    found = await call_reports.page(snapshot, query)
    await access_log.record(
        ctx.store, ctx.caller, "read_call", {"part": "list"}, conversation=snapshot.id
    )
    return found


@route("GET", "/v1/calls/{call_id}", READERS)
async def get_call(ctx: RequestContext, call_id: str) -> CallReport:
    """Read a call's reports, usage, cost and adjustments."""
    async with _logged_read(ctx, call_id, "read_call", "report") as call:
        return (await call_reports.with_feedback(call.snapshot, [call]))[0]


@route("GET", "/v1/calls/{call_id}/request", READERS, answer=Json)
async def get_request(ctx: RequestContext, call_id: str) -> Response:
    """Read the exact bytes that were sent."""
    async with _logged_read(ctx, call_id, "read_call", "request") as call:
        return json_response(await call.request())


@route("GET", "/v1/calls/{call_id}/response", READERS, answer=Json)
async def get_response(ctx: RequestContext, call_id: str) -> Response:
    """Read the response as one JSON message, or the error."""
    async with _logged_read(ctx, call_id, "read_call", "response") as call:
        return json_response(await call.response())


@route("GET", "/v1/calls/{call_id}/view", READERS)
async def get_view(ctx: RequestContext, call_id: str, query: PassQuery) -> ViewReport:
    """Read what the model saw in one pass, by default the last."""
    async with _logged_read(ctx, call_id, "read_view", "view") as call:
        return await views.report(call, query.number, query.version)


@route("GET", "/v1/calls/{call_id}/cleared", READERS)
async def get_cleared(ctx: RequestContext, call_id: str, query: PassQuery) -> ClearedReport:
    """Read each block that was sent and removed, with what removed it."""
    async with _logged_read(ctx, call_id, "read_view", "cleared") as call:
        return await views.cleared(call, query.number, query.version)


@route("GET", "/v1/usage", READERS)
async def get_usage(ctx: RequestContext, query: UsageQuery) -> UsageReport:
    """Read true usage and cost by day, user, model or conversation."""
    return await usage_report.report(ctx.store, ctx.caller, query)


@asynccontextmanager
async def _logged_read(
    ctx: RequestContext, call_id: str, kind: str, part: str
) -> AsyncIterator[StoredCall]:
    """Yield the call, and log the read once the block has succeeded."""
    call = await call_reports.read(ctx.store, ctx.caller, call_id)
    yield call
    detail = {"call": call.public_id, "part": part}
    await access_log.record(ctx.store, ctx.caller, kind, detail, conversation=call.snapshot.id)
