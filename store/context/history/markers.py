"""Which cache markers of stored messages a request can carry. Each was placed for one request."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import msgspec

from store.context import wire
from store.context.blocks import NESTED_FIELDS
from store.context.lenient import objects
from store.context.message import BranchState, Message
from store.context.settings import Settings

MAX_CACHE_MARKERS = 4


class Allowance(msgspec.Struct, frozen=True):
    """The room that a request's settings leave for markers in its messages."""

    count: int = MAX_CACHE_MARKERS
    after: int = 0  # Messages up to this one were marked for somebody else's requests.
    takes_long: bool = True  # A one-hour marker cannot follow a five-minute one.
    ends_long: bool | None = None  # Whether the request's own marker, if any, lasts an hour.

    @classmethod
    def of(cls, settings: Settings, state: BranchState) -> Self:
        own = settings.values.get("cache_control")
        prompt = [*settings.tools, *objects(settings.values.get("system"))]
        return cls(
            MAX_CACHE_MARKERS - settings.markers,
            state.relayed_through,
            all(_is_long(each["cache_control"]) for each in prompt if each.get("cache_control")),
            _is_long(own) if own else None,
        )


def count(message: Message) -> int:
    return sum(block.markers for block in message.facts.blocks)


def left_out(sent: Sequence[Message], allowance: Allowance) -> dict[int, str]:
    """The messages that lose their markers, with the adjustment. The newest are the useful ones."""
    found = {}
    room, precedes_long = allowance.count, bool(allowance.ends_long)
    for message in filter(count, reversed(sent)):
        if message.number <= allowance.after:
            found[message.number] = "earlier_cache_marker"
        elif (room := room - count(message)) < 0:
            found[message.number] = "surplus_cache_marker"
        else:
            long = list(_lifetimes(wire.decode(message.raw, dict)["content"]))
            is_at_end = message is sent[-1] and message.facts.blocks[-1].markers
            if (
                long != sorted(long, reverse=True)
                or (precedes_long and not all(long))
                or (any(long) and not allowance.takes_long)
                or (is_at_end and allowance.ends_long is False and all(long))
            ):
                found[message.number] = "clashing_cache_marker"
                room += count(message)
            else:
                precedes_long |= any(long)
    return found


def _lifetimes(value: Any) -> Iterator[bool]:
    """For each marker in some content, in order, whether it is a one-hour one."""
    for block in objects(value if isinstance(value, list) else [value]):
        for name in NESTED_FIELDS:
            yield from _lifetimes(block.get(name))
        if marker := block.get("cache_control"):
            yield _is_long(marker)


def _is_long(marker: Any) -> bool:
    return isinstance(marker, dict) and marker.get("ttl") == "1h"
