"""Measuring a view on request."""

from store.api.routing import READERS, Asking, route
from store.evidence import measuring
from store.records.calling.views import ViewReport


@route("POST", "/v1/calls/{call_id}/measure", READERS)
async def measure_call(asking: Asking, call_id: str) -> ViewReport:
    """Find out by token counts which tool results were cleared, then give the view."""
    return await measuring.measure(asking.store, asking.service.upstream, asking.caller, call_id)
