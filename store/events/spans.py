"""Exporting each call as an OpenTelemetry span, where the standard `OTEL_*` settings ask for it.

The SDK is an optional extra, and is imported only then. It sends from a thread of its own.
"""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import entry_points
from typing import TYPE_CHECKING

from store.calls.tracing import EndedCall, Tracing
from store.events import span_attributes
from store.records import clock
from store.records.store import Store

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.trace import Tracer

logger = logging.getLogger("onrecord.spans")

_OTLP_EXPORTERS = {"grpc": "otlp_proto_grpc", "http/protobuf": "otlp_proto_http"}


@asynccontextmanager
async def exporting(store: Store) -> AsyncIterator[None]:
    """Export the calls that end in this process until the block ends, then send what is left."""
    provider = _provider(_exporter_names())
    if provider is None:
        yield
        return
    tracer = provider.get_tracer("onrecord")

    def export(call: EndedCall) -> None:
        try:
            _export(tracer, call)
        except Exception:  # The call is on record by now, and its caller waits for the reply.
            logger.exception("A span could not be made.")

    store.shared(Tracing).export = export
    try:
        yield
    finally:
        store.shared(Tracing).export = None
        await asyncio.to_thread(provider.shutdown)


def _exporter_names() -> list[str]:
    """The exporters that the environment asks for. An endpoint alone asks for OTLP."""
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return []
    named = os.environ.get("OTEL_TRACES_EXPORTER") or ("otlp" if _otlp("ENDPOINT") else "")
    protocol = _otlp("PROTOCOL") or "http/protobuf"
    otlp = _OTLP_EXPORTERS.get(protocol, f"otlp over {protocol}")
    names = named.replace(",", " ").split()
    return [otlp if name == "otlp" else name for name in names if name != "none"]


def _otlp(setting: str) -> str | None:
    own, general = f"OTEL_EXPORTER_OTLP_TRACES_{setting}", f"OTEL_EXPORTER_OTLP_{setting}"
    return os.environ.get(own) or os.environ.get(general)


def _provider(names: list[str]) -> "TracerProvider | None":
    if not names:
        return None
    installed = entry_points(group="opentelemetry_traces_exporter")
    if missing := set(names) - installed.names:
        # These settings are often a whole cluster's, so they must not stop the service.
        logger.warning(
            "No spans are exported: OTEL_* asks for %s, which is not installed. `onrecord[otel]`"
            " has OTLP over http/protobuf, and `opentelemetry-exporter-otlp` adds grpc.",
            ", ".join(sorted(missing)),
        )
        return None
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    resource = Resource.create()
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": "onrecord"}))
    # It is not made the global one, through which other libraries could send content.
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    for name in names:
        provider.add_span_processor(BatchSpanProcessor(installed[name].load()()))
    return provider


def _export(tracer: "Tracer", call: EndedCall) -> None:
    from opentelemetry.trace import SpanKind, StatusCode
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    row, attributes = call.row, span_attributes.of_call(call)
    parent = TraceContextTextMapPropagator().extract({"traceparent": call.traceparent})
    name = f"chat {row.model}".strip()
    span = tracer.start_span(
        name, parent, SpanKind.CLIENT, attributes, start_time=row.started_at * 1000
    )
    if "error.type" in attributes:
        span.set_status(StatusCode.ERROR)
    span.end(max(row.ended_at or clock.now(), row.started_at) * 1000)
