"""Spans, as a collector receives them over OTLP."""

import asyncio
import threading

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from store.calls import calls
from store.calls.tracing import Tracing
from store.db.tables.conversations import Call
from store.records.callers import WORKER
from store.simulator import Reply
from tests.support.api import eventually
from tests.support.messages import SETTINGS, text, tool_result, tool_use, user
from tests.support.webhooks import receiving
from tests.support.world import sqlite_only

pytestmark = sqlite_only

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACED = {"traceparent": f"00-{TRACE}-{PARENT}-01"}


@pytest.fixture
async def collector(monkeypatch):
    async with receiving() as receiver:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "20")
        yield receiver


async def spans(collector, count):
    def look():
        batches = [ExportTraceServiceRequest.FromString(body) for *_, body in collector.requests]
        scopes = [scope for b in batches for each in b.resource_spans for scope in each.scope_spans]
        found = [span for scope in scopes for span in scope.spans]
        return len(found) == count and found

    found = await eventually(look)
    assert not any(b"SECRET" in body for *_, body in collector.requests)
    return found


def attributes(span):
    return {
        each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes
    }


async def test_a_run_is_traced_under_its_caller_by_whichever_worker_makes_it(collector, new_world):
    world = await new_world(with_worker=False)
    edit = {"type": "clear_tool_uses_20250919", "keep": {"type": "tool_uses", "value": 1}}
    settings = {
        "system": "SECRET",
        "tools": [{"name": "look", "input_schema": {"type": "object"}}],
        "betas": ["context-management-2025-06-27"],
        "context_management": {"edits": [edit | {"trigger": {"type": "tool_uses", "value": 1}}]},
    }
    chat, messages = await world.create(settings, user="SECRET"), [user("SECRET")]
    for name in ("t1", "t2", "t3"):
        messages.append({"role": "assistant", "content": [tool_use(name, "look")]})
        messages.append(user([tool_result(name, "SECRET " * 200)]))
    world.sim.script([text("SECRET")])
    body = {"messages": messages, "background": True}
    run = await world.post(f"/v1/conversations/{chat}/runs", body, headers=TRACED)
    await world.another()

    (span,) = await spans(collector, 1)
    (call,) = await world.calls(chat)
    assert (span.trace_id.hex(), span.parent_span_id.hex()) == (TRACE, PARENT)
    assert (span.name, span.kind) == (f"chat {SETTINGS['model']}", span.SPAN_KIND_CLIENT)
    output = call["usage"].pop("output_tokens")
    assert call["cleared_blocks"] > 0
    assert (
        attributes(span).items()
        >= {
            "gen_ai.provider.name": "anthropic",
            "gen_ai.conversation.id": chat,
            "gen_ai.usage.input_tokens": sum(call["usage"].values()),
            "gen_ai.usage.output_tokens": output,
            "onrecord.run.id": run["id"],
            "onrecord.cost_usd": float(call["cost_usd"]),
            "onrecord.cleared_blocks": call["cleared_blocks"],
            "onrecord.cleared_input_tokens": call["applied_edits"][0]["cleared_input_tokens"],
        }.items()
    )


async def test_gateway_calls_follow_their_callers_and_imports_are_no_calls(collector, new_world):
    world = await new_world()
    body = SETTINGS | {"messages": [user("SECRET")]}
    await world.post("/v1/imports", body)
    await world.post("/v1/messages", body, headers={"traceparent": f"00-{TRACE}-{PARENT}-00"})
    await world.post("/v1/messages", body, headers={"traceparent": "SECRET"})
    await world.post(
        "/v1/messages",
        body | {"messages": [user([tool_result("SECRET", "x")])]},
        headers=TRACED,
        status=400,
    )

    alone, refused = await spans(collector, 2)
    assert (alone.parent_span_id, alone.status.code) == (b"", alone.status.STATUS_CODE_UNSET)
    assert refused.parent_span_id.hex() == PARENT
    assert refused.status.code == refused.status.STATUS_CODE_ERROR
    assert attributes(refused)["error.type"] == "invalid_request_error"
    assert "gen_ai.usage.input_tokens" not in attributes(refused)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", ""),
        ("OTEL_SDK_DISABLED", "true"),
        ("OTEL_TRACES_EXPORTER", "none"),
        ("OTEL_TRACES_EXPORTER", "not-installed"),
    ],
)
async def test_it_is_off_unless_asked_for(collector, new_world, monkeypatch, caplog, name, value):
    monkeypatch.setenv(name, value)
    world = await new_world(with_worker=False)
    assert world.store.shared(Tracing).export is None
    assert ("No spans are exported" in caplog.text) == (value == "not-installed")


async def test_a_call_that_is_given_up_claims_no_usage_until_it_reports(collector, new_world):
    world, hold = await new_world(), threading.Event()
    world.sim.script(Reply("Late.", hold=hold))
    asking = asyncio.create_task(world.post("/v1/messages", SETTINGS | {"messages": [user("Hi")]}))
    await eventually(lambda: world.sent)
    (call,) = await world.store.database.find(Call)
    await world.store.change(WORKER, call.conversation, lambda change: calls.give_up(change, 1))
    hold.set()
    await asking

    lost, late = map(attributes, await spans(collector, 2))
    assert (lost["error.type"], "onrecord.cost_usd" in lost) == ("unknown", False)
    first, second = (await world.get("/v1/events", types="call.ended"))["data"]
    assert (first["data"]["status"], first["data"]["usage"]) == ("unknown", None)
    assert float(second["data"]["cost_usd"]) == late["onrecord.cost_usd"] > 0
