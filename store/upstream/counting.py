"""Asking the API how large a request is, which is free and reaches no model."""

import msgspec

from store.context import wire
from store.context.history import summaries
from store.context.lenient import dig
from store.context.sending import request
from store.context.sending.envelope import SUMMARY_MAX_TOKENS
from store.context.sending.request import Request
from store.errors import UpstreamError
from store.records import clock
from store.records.running.steps import FindFit
from store.upstream.client import Upstream

# count_tokens refuses the fields that only concern the reply.
_COUNTED = (
    "model",
    "system",
    "tools",
    "tool_choice",
    "thinking",
    "context_management",
    "mcp_servers",
    "output_config",
    "cache_control",
    "speed",
)


class Count(msgspec.Struct):
    before_edits: int
    after_edits: int


def counting_body(settings: wire.Json, raws: list[bytes]) -> bytes:
    fields = {name: settings[name] for name in _COUNTED if name in settings}
    return wire.encode({"messages": list(map(msgspec.Raw, raws)), **fields})


async def count(upstream: Upstream, tenant: int, built: Request) -> Count:
    body = counting_body(built.settings, built.raws)
    return read_count(await upstream.count_tokens(tenant, body, built.recipe.all_headers()))


def read_count(answer: wire.Json) -> Count:
    after = answer.get("input_tokens")
    before = dig(answer, "context_management", "original_input_tokens") or after
    if not isinstance(before, int) or not isinstance(after, int):
        raise UpstreamError("The model API's answer holds no token count.")
    return Count(before, after)


async def longest_fit(upstream: Upstream, step: FindFit) -> int | None:
    """The message that follows the longest prefix that a summariser can read, if any fits."""
    limit = await upstream.context_tokens(step.tenant, step.settings.model)
    points = [message.number for message in summaries.cut_points(step.window)]
    low, high = 0, len(points)
    while low < high:
        middle = (low + high) // 2
        if await _fits(upstream, step, points[middle], limit):
            low = middle + 1
        else:
            high = middle
    return points[low - 1] if low else None


async def _fits(upstream: Upstream, step: FindFit, keep_from: int, limit: int) -> bool:
    window = summaries.before(step.window, keep_from)
    now = clock.now() / clock.SECOND
    built = request.build(window, step.settings, step.account, now, summarise=True)
    if built.size > wire.MAX_BODY_BYTES:
        return False
    counted = await count(upstream, step.tenant, built)
    return counted.before_edits + min(SUMMARY_MAX_TOKENS, limit // 5) <= limit
