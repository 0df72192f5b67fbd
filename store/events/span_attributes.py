"""A call in the words of OpenTelemetry's GenAI conventions: ids and figures, and no content."""

import re
from typing import Any

from store.calls.tracing import EndedCall
from store.context.billing.prices import usd
from store.context.headers import request_id
from store.context.lenient import dig
from store.context.requests.request import Request
from store.context.responses.exchange import Exchange
from store.db.tables.conversations import Call
from store.records import ids

_PROVIDERS = {
    "bedrock": "aws.bedrock",
    "bedrock-messages": "aws.bedrock",
    "vertex": "gcp.vertex_ai",
}
_NAME = re.compile(r"[\w.:/@-]{1,200}")


def of_call(call: EndedCall) -> dict[str, Any]:
    row = call.row
    found = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "anthropic",
        "gen_ai.request.model": row.model or None,
        "gen_ai.conversation.id": ids.conversation_id(row.conversation),
        "onrecord.call.id": ids.call_id(row.conversation, row.number),
        "onrecord.run.id": ids.run_id(row.conversation, row.run) if row.run else None,
        "onrecord.call.source": row.source,
        "onrecord.call.status": row.status,
        "onrecord.lower_bound": bool(row.lower_bounds),
        "error.type": None if row.status in ("completed", "cancelled") else row.status,
    }
    if call.request and call.exchange:
        found |= _of_request(call.request) | _of_exchange(row, call.exchange)
        if row.compacted or call.request.recipe.summary:
            found["gen_ai.conversation.compacted"] = True
    return {name: value for name, value in found.items() if value is not None}


def _of_request(request: Request) -> dict[str, Any]:
    settings, address = request.settings, request.recipe.address
    return {
        "gen_ai.provider.name": _PROVIDERS.get(address.platform if address else "", "anthropic"),
        "gen_ai.request.max_tokens": _count(settings.get("max_tokens")),
        "gen_ai.request.reasoning.level": _name(dig(settings, "output_config", "effort")),
    }


def _of_exchange(row: Call, exchange: Exchange) -> dict[str, Any]:
    found: dict[str, Any] = {"anthropic.request.id": _name(request_id(exchange.headers))}
    if row.status == "failed":
        found["error.type"] = _name(exchange.problem()[0]) or "_OTHER"
    if exchange.reply is None:  # Unknown usage is not zero.
        return found
    response, cached = exchange.reply.values, row.cache_read_input_tokens
    written, stop_reason = row.cache_creation_input_tokens, _name(response.get("stop_reason"))
    edits = dig(response, "context_management", "applied_edits")
    cleared = [_count(dig(edit, "cleared_input_tokens")) or 0 for edit in _items(edits)]
    return found | {
        "gen_ai.response.id": _name(response.get("id")),
        "gen_ai.response.model": _name(response.get("model")),
        "gen_ai.response.finish_reasons": [stop_reason] if stop_reason else None,
        "gen_ai.usage.input_tokens": row.input_tokens + cached + written,
        "gen_ai.usage.output_tokens": row.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": cached,
        "gen_ai.usage.cache_write.input_tokens": written,
        "onrecord.cost_usd": float(usd(row.cost)),
        "onrecord.compaction_cost_usd": float(usd(row.compaction_cost)),
        "onrecord.context_tokens": row.context_tokens,
        "onrecord.cleared_blocks": row.cleared,
        "onrecord.cleared_input_tokens": _count(sum(cleared)) if cleared else None,
        "onrecord.uncertain_blocks": row.uncertain,
    }


def _items(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _name(value: object) -> str | None:
    """The value if it looks like an id or a keyword, so that no sentence gets out in its place."""
    return value if isinstance(value, str) and _NAME.fullmatch(value) else None


def _count(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < 2**63 else None
