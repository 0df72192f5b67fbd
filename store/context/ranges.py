"""Lists of numbers kept as inclusive ranges, so that a long unbroken history costs two integers."""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import chain

Ranges = tuple[tuple[int, int], ...]


def extend(ranges: Ranges, numbers: Iterable[int]) -> Ranges:
    """Append numbers in the order given."""
    result = list(ranges)
    for number in numbers:
        if result and result[-1][1] == number - 1:
            result[-1] = (result[-1][0], number)
        else:
            result.append((number, number))
    return tuple(result)


def expand(ranges: Ranges) -> list[int]:
    return list(chain.from_iterable(range(first, last + 1) for first, last in ranges))


def beyond(ranges: Ranges, start: Ranges) -> list[int] | None:
    """The numbers that follow `start`, or None if the ranges do not begin with it."""
    if not start:
        return expand(ranges)
    place, (first, last) = len(start) - 1, start[-1]
    if len(ranges) <= place or ranges[:place] != start[:place]:
        return None
    if ranges[place][0] != first or ranges[place][1] < last:
        return None
    return expand(((last + 1, ranges[place][1]), *ranges[place + 1 :]))


def contains(ranges: Ranges, number: int) -> bool:
    """Whether a number is in ranges that rise, as those of a path through the messages do."""
    place = bisect_left(ranges, (number + 1,))
    return place > 0 and number <= ranges[place - 1][1]
