"""Asking the API how large a request is, which is free and reaches no model."""

import msgspec
from msgspec.structs import replace

from store.context import wire
from store.context.lenient import dig
from store.context.models import traits
from store.context.requests.request import Request
from store.context.view.reading import Sent
from store.errors import UpstreamError
from store.records import offload
from store.upstream import padding, stand_ins
from store.upstream.client import Upstream
from store.upstream.stand_ins import Countable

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
    copy = await offload.for_messages(built.raws, lambda: _countable(built))
    body = counting_body(copy.settings, [message.raw for message in copy.messages])
    counted = read_count(await upstream.count_tokens(tenant, body, built.recipe.all_headers()))
    return replace(counted, estimated=copy.is_altered)


def _countable(built: Request) -> Countable:
    copy = stand_ins.countable(built.settings, [Sent("", m.raw, m.facts) for m in built.sent])
    if not copy.is_altered or traits(built.model).binds_thinking is False:
        return copy
    # Thinking is bound to what was replaced, so text takes its place.
    copier = padding.Copier(copy.messages, built.outline)
    sizes = {each: stand_ins.thinking_tokens(copier.block(each)) for each in built.outline.bound}
    raws = copier.raws({each: padding.filler(size) for each, size in sizes.items()})
    messages = [Sent("", raw, old.facts) for raw, old in zip(raws, copy.messages, strict=True)]
    return copy._replace(messages=messages)


def read_count(answer: wire.Json) -> Count:
    after = answer.get("input_tokens")
    before = dig(answer, "context_management", "original_input_tokens") or after
    if not isinstance(before, int) or not isinstance(after, int):
        raise UpstreamError("The model API's answer holds no token count.")
    return Count(before, after)
