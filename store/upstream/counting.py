"""Asking the API how large a request is, which is free and reaches no model."""

import msgspec
from msgspec.structs import replace

from store.context import wire
from store.context.blocks import HAS_MEDIA, HAS_REMOTE
from store.context.history import summaries
from store.context.lenient import dig
from store.context.models import traits
from store.context.sending import request
from store.context.sending.envelope import SUMMARY_MAX_TOKENS
from store.context.sending.request import Request
from store.context.view import padding, stand_ins
from store.context.view.reading import Sent
from store.context.view.stand_ins import Countable
from store.errors import UpstreamError
from store.records import clock, heavy
from store.records.running.steps import FindFit
from store.upstream.client import Upstream

# count_tokens refuses the fields that only concern the reply, and `mcp_servers`.
_COUNTED = (
    "model",
    "system",
    "tools",
    "tool_choice",
    "thinking",
    "context_management",
    "output_config",
    "cache_control",
    "speed",
)


class Count(msgspec.Struct):
    before_edits: int
    after_edits: int
    estimated: bool = False  # Stand-ins were counted in the place of what the API does not count.


def counting_body(settings: wire.Json, raws: list[bytes]) -> bytes:
    fields = {name: settings[name] for name in _COUNTED if name in settings}
    return wire.encode({"messages": list(map(msgspec.Raw, raws)), **fields})


async def count(upstream: Upstream, tenant: int, built: Request) -> Count:
    """Count a request, with stand-ins for whatever the API does not count."""
    copy = await heavy.do(built.raws, lambda: _countable(built))
    body = counting_body(copy.settings, [message.raw for message in copy.messages])
    counted = read_count(await upstream.count_tokens(tenant, body, built.recipe.all_headers()))
    return replace(counted, estimated=copy.is_altered)


def _countable(built: Request) -> Countable:
    copy = stand_ins.countable(built.settings, [Sent("", m.raw, m.facts) for m in built.sent])
    if not copy.is_altered or traits(built.settings["model"]).binds_thinking is False:
        return copy
    # Thinking is bound to what was replaced, so text takes its place.
    copier = padding.Copier(copy.messages, built.outline)
    sizes = {each: stand_ins.thinking_tokens(copier.block(each)) for each in built.outline.bound}
    raws = copier.raws({each: padding.filler(size) for each, size in sizes.items()})
    messages = [Sent("", raw, old.facts) for raw, old in zip(raws, copy.messages, strict=True)]
    return copy._replace(messages=messages)


def _estimate(built: Request) -> int:
    """A request's size without asking the API."""
    media = [b for m in built.sent for b in m.facts.blocks if b.flags & (HAS_MEDIA | HAS_REMOTE)]
    words = built.size - sum(block.size for block in media)
    return words // summaries.BYTES_PER_TOKEN + len(media) * stand_ins.MEDIA_TOKENS


def read_count(answer: wire.Json) -> Count:
    after = answer.get("input_tokens")
    before = dig(answer, "context_management", "original_input_tokens") or after
    if not isinstance(before, int) or not isinstance(after, int):
        raise UpstreamError("The model API's answer holds no token count.")
    return Count(before, after)


async def longest_fit(upstream: Upstream, step: FindFit) -> int | None:
    """The message that follows the longest prefix that a summariser can read, if any fits.

    An estimate may be too low. The run then shortens the prefix when the API refuses it.
    """
    limit = await upstream.context_tokens(step.tenant, step.settings.model)
    points = [message.number for message in summaries.cut_points(step.window)]
    low, high = 0, len(points)
    room = limit - min(SUMMARY_MAX_TOKENS, limit // 5)
    can_count, is_estimate = True, False
    while low < high:
        middle = (low + high) // 2
        window = summaries.before(step.window, points[middle])
        now = clock.now() / clock.SECOND
        built = request.build(window, step.settings, step.account, now, summarise=True)
        can_send, tokens, is_estimate = built.size <= wire.MAX_BODY_BYTES, _estimate(built), True
        if can_send and can_count:
            try:
                counted = await count(upstream, step.tenant, built)
                tokens, is_estimate = counted.before_edits, counted.estimated
            except UpstreamError:
                can_count = False
        is_estimate &= can_send
        if can_send and tokens <= room:
            low = middle + 1
        else:
            high = middle
    # An estimate may also be too high, so the shortest prefix is still worth a try.
    return points[max(low - 1, 0)] if low or is_estimate else None
