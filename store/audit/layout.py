"""Where each message that a call sent stands among the marks of its view.

A view has one mark for each block sent, in order. Knowing how many blocks each body has is enough
to find a message's marks, so nothing here reads what a message says. A much-branched conversation
sends hundreds of ranges in every call, so they are only summed and searched, never walked.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate, pairwise

from store.context.blocks import Facts, is_summary, read_facts
from store.context.ranges import Ranges
from store.context.requests.recipe import Recipe


class BlockCounts:
    """How many blocks each body has, and which of them are summaries."""

    def __init__(self) -> None:
        self.by_body: dict[int, int] = {}
        self.summaries: dict[int, list[int]] = {}

    def add(self, body: int, facts: Facts) -> None:
        self.by_body[body] = len(facts.blocks)
        if found := [block.index for block in facts.blocks if is_summary(block)]:
            self.summaries[body] = found
        self.__dict__.pop("before", None)

    @cached_property
    def before(self) -> list[int]:
        """Running totals by body number. Only a difference over known bodies means anything."""
        numbers = range(max(self.by_body, default=0) + 1)
        return list(accumulate((self.by_body.get(number, 0) for number in numbers), initial=0))


class Layout:
    """Maps a request's messages to its view's marks. A position counts the messages from 0."""

    def __init__(self, recipe: Recipe, counts: BlockCounts) -> None:
        self._recipe, self._counts = recipe, counts
        self._messages, self._bodies = _Numbers(recipe.messages), _Numbers(recipe.bodies)

    @property
    def size(self) -> int:
        """How many blocks were sent."""
        return self._marks[-1] + self._corrections[1][-1]

    def position_of(self, message: int) -> int | None:
        return self._messages.position_of(message) if message else None

    def message_at(self, position: int) -> int:
        """The number of the message at this position, or 0 for a filler that is not stored."""
        return self._messages.locate(position)[1]

    def body_at(self, position: int) -> int:
        return self._bodies.locate(position)[1]

    def start(self, position: int) -> int:
        """The index of this message's first mark. After the last message, that of the reply."""
        if position == self._bodies.starts[-1]:
            return self.size
        place, body = self._bodies.locate(position)
        before, (positions, totals) = self._counts.before, self._corrections
        stored = self._marks[place] + before[body] - before[self._recipe.bodies[place][0]]
        return stored + totals[bisect_left(positions, position)]

    def withheld(self, position: int) -> dict[int, str]:
        """The blocks that were left out of a message, and why."""
        cut = self._recipe.cuts.get(position)
        return dict(zip(cut.blocks, cut.reasons, strict=True)) if cut else {}

    def carrying(self, bodies: list[int]) -> Iterator[tuple[int, int]]:
        """(position, body) wherever one of these sorted bodies was sent, the last sent first."""
        sent, starts = self._recipe.bodies, self._bodies.starts
        least, greatest = (bodies[0], bodies[-1]) if bodies else (0, -1)
        places = [n for n, (first, last) in enumerate(sent) if first <= greatest and last >= least]
        for place in reversed(places):
            first, last = sent[place]
            for index in reversed(range(bisect_left(bodies, first), bisect_right(bodies, last))):
                yield starts[place] + bodies[index] - first, bodies[index]

    def jumps(self) -> Iterator[tuple[int, int, int]]:
        """(position, the body before it, its body) wherever the two are not numbered in a row."""
        pairs = zip(self._bodies.starts[1:], pairwise(self._recipe.bodies), strict=False)
        return ((position, one[1], other[0]) for position, (one, other) in pairs)

    @cached_property
    def _marks(self) -> list[int]:
        """How many stored blocks come before each range of bodies."""
        before = self._counts.before
        counts = [before[last + 1] - before[first] for first, last in self._recipe.bodies]
        return list(accumulate(counts, initial=0))

    @cached_property
    def _corrections(self) -> tuple[list[int], list[int]]:
        """Where what was sent has other blocks than a stored body, and the running difference."""
        recipe = self._recipe
        changes = {position: -len(cut.blocks) for position, cut in recipe.cuts.items()}
        for position, literal in recipe.literals.items():
            changes[position] = len(read_facts(literal.encode()).blocks)
        positions = sorted(changes)
        return positions, list(accumulate(map(changes.__getitem__, positions), initial=0))


class _Numbers:
    """A list of numbers that is kept as ranges."""

    def __init__(self, ranges: Ranges) -> None:
        self._ranges = ranges

    @cached_property
    def starts(self) -> list[int]:
        return list(accumulate([last - first + 1 for first, last in self._ranges], initial=0))

    def locate(self, position: int) -> tuple[int, int]:
        """Which range holds this position, and the number there."""
        place = bisect_right(self.starts, position) - 1
        return place, self._ranges[place][0] + position - self.starts[place]

    def position_of(self, number: int) -> int | None:
        rank = bisect_left(self._order, (number + 1, 0), key=self._ranges.__getitem__)
        if not rank:
            return None
        place = self._order[rank - 1]
        first, last = self._ranges[place]
        return self.starts[place] + number - first if number <= last else None

    @cached_property
    def _order(self) -> list[int]:
        return sorted(range(len(self._ranges)), key=self._ranges.__getitem__)
