"""Measuring a call. A page says that it is under way, and leads on to the result.

The work goes on after the form has been answered. The waiting page asks the database for the new
version of the view, so any process can serve it.
"""

import asyncio
import logging
import time

import msgspec
from starlette.background import BackgroundTask
from starlette.responses import Response

from store.audit.measurement import measuring
from store.calls import call_reports, view_versions
from store.calls.call_reports import StoredCall
from store.calls.views import ViewReport
from store.console.rendering import link
from store.console.routing import PageContext, page, redirect
from store.errors import OnRecordError
from store.records import clock
from store.records.paging import Big, Number

logger = logging.getLogger("onrecord.api")

SILENT_SECONDS = 1.0  # A measurement that ends this soon needs no waiting page.
_POLL_SECONDS = 0.25
_HOLD_SECONDS = 10  # How long one request waits for the result.
_GIVE_UP_SECONDS = 600


class WaitQuery(msgspec.Struct):
    version: Number = 0  # Of the view, when measuring began.
    began: Big = 0
    wait: bool = False


@page("POST", "/calls/{call_id}/measure")
async def measure(ctx: PageContext, call_id: str) -> Response:
    version = await _version(await call_reports.read(ctx.store, ctx.caller, call_id))
    began, probing = clock.now(), asyncio.Event()
    work = asyncio.create_task(
        measuring.measure(ctx.store, ctx.service.upstream, ctx.caller, call_id, probing.set)
    )
    # What ends before the first probe leaves no record for the waiting page to find.
    work.add_done_callback(lambda _: probing.set())
    await probing.wait()
    await asyncio.wait([work], timeout=SILENT_SECONDS)
    if not work.done():
        response = redirect(link("calls", call_id, "measuring", version=version, began=began))
        response.background = BackgroundTask(_finish, work, call_id)
        return response
    view = work.result()
    if view.measured_at:  # It is on record, so the call's own page tells of it.
        return redirect(link("calls", call_id))
    return ctx.render("call/unmeasured.html", call_id=call_id, measurement=view.measurement)


@page("GET", "/calls/{call_id}/measuring")
async def wait_for_measurement(ctx: PageContext, call_id: str, query: WaitQuery) -> Response:
    call = await call_reports.read(ctx.store, ctx.caller, call_id)
    deadline = time.monotonic() + _HOLD_SECONDS * query.wait
    while await _version(call) <= query.version:
        if time.monotonic() >= deadline or ctx.service.is_closing:
            is_lost = clock.now() > clock.after(_GIVE_UP_SECONDS, query.began)
            response = ctx.render("call/measuring.html", call_id=call_id, is_lost=is_lost)
            if not is_lost:
                response.headers["refresh"] = f"1; url={ctx.frame['address'].with_query(wait=True)}"
            return response
        await asyncio.sleep(_POLL_SECONDS)
    return redirect(link("calls", call_id))


async def _version(call: StoredCall) -> int:
    later = await view_versions.of_calls(call.snapshot, [call.row.number])
    return later[-1].version if later else view_versions.FIRST


async def _finish(work: asyncio.Task[ViewReport], call_id: str) -> None:
    try:
        await work
    except OnRecordError as error:
        logger.warning("%s could not be measured: %s", call_id, error)
