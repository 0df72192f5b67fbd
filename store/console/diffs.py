"""A unified diff as a person reads it, with the words that changed marked within their lines."""

import operator
import re
from collections.abc import Iterator
from itertools import groupby, pairwise, takewhile
from typing import NamedTuple

from store.console.content import visible

_WORDS = re.compile(r"\w+|\W")


class DiffLine(NamedTuple):
    sign: str  # `+`, `-`, a space, or `@` where lines are left out.
    parts: list[str]  # Every second one is what changed.


def lines(diff: list[str]) -> Iterator[DiffLine]:
    runs = [(sign, [line[1:] for line in run]) for sign, run in groupby(diff, lambda line: line[0])]
    others: dict[int, list[str]] = {}  # For a run of lines, those that replace it one for one.
    for place, ((sign, old), (following, new)) in enumerate(pairwise(runs)):
        if (sign, following) == ("-", "+") and len(old) == len(new):
            others[place], others[place + 1] = new, old
    for place, (sign, run) in enumerate(runs):
        if sign == "@":
            yield from [DiffLine(sign, ["…"])] * bool(place)
            continue
        for at, line in enumerate(run):
            parts = _split(line, others[place][at]) if place in others else [line]
            yield DiffLine(sign, list(map(visible, parts)))


def _split(line: str, other: str) -> list[str]:
    """What begins both lines, what differs, and what ends both."""
    own, theirs = _WORDS.findall(line), _WORDS.findall(other)
    start = _shared(own, theirs)
    end = len(own) - _shared(own[start:][::-1], theirs[start:][::-1])
    if not start and end == len(own):
        return [line]
    return ["".join(part) for part in (own[:start], own[start:end], own[end:])]


def _shared(one: list[str], other: list[str]) -> int:
    """How many words both begin with."""
    return sum(takewhile(bool, map(operator.eq, one, other)))
