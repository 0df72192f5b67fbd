"""Which calls and messages a map shows. Every range is counted from 1, and none is empty."""

import msgspec

from store.records.paging import Number


class Zoom(msgspec.Struct):
    """The calls and messages to show. Both ends are included, and 0 leaves an end open."""

    first_call: Number = 0
    last_call: Number = 0
    first_message: Number = 0
    last_message: Number = 0


def named(noun: str, numbers: range) -> str:
    if len(numbers) == 1:
        return f"{noun} {numbers[0]:,}"
    return f"{noun}s {numbers[0]:,} to {numbers[-1]:,}"


def within(first: int, last: int, total: int) -> range:
    low, high = sorted(min(max(end, 1), total) for end in (first, last or total))
    return range(low, high + 1)


def split(numbers: range, most: int) -> list[range]:
    size = -(-len(numbers) // most)
    return [numbers[start : start + size] for start in range(0, len(numbers), size)]


def widened(numbers: range, size: int, bounds: range) -> range:
    """At least `size` numbers around these, moved to lie within the bounds."""
    size = min(max(size, len(numbers)), len(bounds))
    first = numbers[0] - (size - len(numbers)) // 2
    first = min(max(first, bounds[0]), bounds[-1] - size + 1)
    return range(first, first + size)
