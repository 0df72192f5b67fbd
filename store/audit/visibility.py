"""What became of any message of a conversation in one call, sent or not."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from store.audit.layout import Layout, Shapes
from store.context.ranges import Ranges, contains
from store.context.requests.recipe import Recipe
from store.context.view import MARKS, Caveat, View

BASES = ("reported", "derived", "measured", "inferred", "none")  # The strongest first.


class SummaryBlock(NamedTuple):
    message: int = 0  # 0 for none, or for one in a reply that is not in the transcript.
    block: int = 0


class Fate(NamedTuple):
    """A mark, widened by the states of what a call did not send."""

    state: str
    basis: str = "derived"
    cause: str | None = None
    summary: int = 0  # The message whose summary stands in for it.
    summary_index: int = 0

    @property
    def uncertain(self) -> bool:
        return self.basis in ("inferred", "none")

    @property
    def may_be_seen(self) -> bool:
        return self.state == "seen" or self.uncertain

    @property
    def sightedness(self) -> tuple[int, int]:
        """Orders fates from surely out of view, through the doubtful, to surely seen."""
        doubt = BASES.index(self.basis)
        return (1, -doubt) if self.state == "seen" else (0, doubt)


REPLY = Fate("reply")
NOT_WRITTEN = Fate("not_written")
OTHER_BRANCH = Fate("other_branch")
UNREAD = Fate("unread")
# On the call's branch, yet neither sent nor accounted for: a server-side thread may have held it.
_NOT_SENT = Fate("unknown", "none", "not_sent")
FATES = {number: Fate(*mark) for number, mark in MARKS.items()}


def weakest(*bases: str) -> str:
    return max(bases, key=BASES.index, default="derived")


class CallPosition(NamedTuple):
    """Where a call stands in its conversation."""

    call: int
    parent: int
    reply: int  # 0 if no reply joined the transcript.
    reply_body: int
    newest: int  # The last message that existed when the call began.
    is_complete: bool = True  # It ended normally, and the model did not refuse.


class CallView:
    def __init__(
        self,
        place: CallPosition,
        recipe: Recipe,
        view: View | Fate,
        shapes: Shapes,
        path: Callable[[int], Ranges],
    ) -> None:
        """A call without a view takes the one fate of all that it sent."""
        self.call, self.place, self.recipe = place.call, place, recipe
        self._shapes, self._path = shapes, path
        self.view = view if isinstance(view, View) else View(0, ())
        self._without_passes = _without_passes(view)
        self.is_unread = not self.view.passes and self._without_passes == UNREAD
        self.layout = Layout(recipe, shapes)
        self._summaries: dict[int | None, SummaryBlock] = {}

    @property
    def path(self) -> Ranges:
        """The transcript that the call answered."""
        return self._path(self.place.parent)

    @property
    def has_answered(self) -> bool:
        return self.place.is_complete and any(one.kind == "message" for one in self.view.passes)

    @property
    def only_summarised(self) -> bool:
        return {one.kind for one in self.view.passes} == {"compaction"}

    def summary(self, pass_number: int | None) -> SummaryBlock:
        """The summary from which a pass began to read."""
        if pass_number not in self._summaries:
            self._summaries[pass_number] = self._governing_summary(pass_number)
        return self._summaries[pass_number]

    def fate(self, message: int, index: int = 0, pass_number: int | None = None) -> Fate:
        fates = self.blocks(message, pass_number)
        return fates[min(index, len(fates) - 1)]

    def in_reply(self, message: int, index: int) -> Fate:
        """A block's fate in whichever of the passes that wrote the reply had most of it."""
        fates = [self.fate(message, index, number) for number in reversed(self.readers()[0])]
        return max(fates, key=lambda fate: fate.sightedness)

    def blocks(self, message: int, pass_number: int | None = None) -> list[Fate]:
        """A fate for each stored block, or a single one for a message that was not sent."""
        position = self.layout.position_of(message)
        if position is not None:
            return self.blocks_at(position, pass_number)
        if message == self.place.reply:
            return self.reply_blocks(pass_number)
        return [self._unsent(message, pass_number)]

    def blocks_at(self, position: int, pass_number: int | None) -> list[Fate]:
        """The same for the stored message at a position in the request."""
        mark, withheld, fates = self.layout.start(position), self.layout.withheld(position), []
        for index in range(self._shapes.counts[self.layout.body_at(position)]):
            if index in withheld:
                fates.append(Fate("omitted", cause=withheld[index]))
            else:
                fates.append(self.at(mark, pass_number))
                mark += 1
        return fates or [Fate("hidden")]

    def reply_blocks(self, pass_number: int | None) -> list[Fate]:
        """A pass reads as much of the reply as was written before it."""
        size = self.layout.size
        read = max(len(self.marks(pass_number)) - size, 0)
        return [
            self.at(size + index, pass_number) if index < read else REPLY
            for index in range(self._shapes.counts.get(self.place.reply_body) or 1)
        ]

    def tally(self, first: int, last: int, pass_number: int | None = None) -> Counter[Fate]:
        """The fates of messages `first` to `last`: of blocks where sent, else of messages."""
        found: Counter[Fate] = Counter()
        marks, edges, layout = self.marks(pass_number), self._edges, self.layout
        inner = edges[bisect_right(edges, first) : bisect_right(edges, last)]
        for low, end in pairwise([first, *inner, last + 1]):
            position = layout.position_of(low)
            if position is not None and not layout.withheld(position):
                start, stop = layout.start(position), layout.start(position + end - low)
                part = marks[start:stop]
                for mark in set(part):
                    found[self._widened(mark, pass_number)] += part.count(mark)
                if not marks:
                    found[self._without_passes] += stop - start
            else:
                for fate in self.blocks(low, pass_number):
                    found[fate] += end - low
        return found

    def marks(self, pass_number: int | None) -> bytes:
        number = self.view.resolve(pass_number)
        return b"" if number is None else self.view.passes[number].marks

    def at(self, index: int, pass_number: int | None) -> Fate:
        """The fate of a block by its place among the marks."""
        marks = self.marks(pass_number)
        return self._widened(marks[index], pass_number) if marks else self._without_passes

    def prompt_fate(self, pass_number: int | None) -> Fate:
        """The fate of the system prompt, which no known edit touches."""
        codes = [caveat.code for caveat in self.view.caveats]
        if pass_number is None:
            return self._without_passes
        if "no_response" in codes:
            return Fate("unknown", "none", "no_response")
        return Fate("seen", "inferred" if "unknown_edit" in codes else "derived")

    def body_of(self, message: int) -> int:
        """The body that was sent for a message, or 0."""
        position = self.layout.position_of(message)
        return 0 if position is None else self.layout.body_at(position)

    def readers(self) -> tuple[list[int | None], list[int]]:
        """The passes that wrote the reply, and the others: summarisers and declining models."""
        passes = self.view.passes
        answering: list[int | None] = [n for n, one in enumerate(passes) if one.kind == "message"]
        answering = answering or [self.view.resolve(None)]
        return answering, [n for n in range(len(passes)) if n not in answering]

    def _widened(self, mark: int, pass_number: int | None) -> Fate:
        fate = FATES[mark]
        return self._replaced(fate, pass_number) if fate.state == "compacted" else fate

    def _replaced(self, fate: Fate, pass_number: int | None) -> Fate:
        message, index = self.summary(pass_number)
        return fate._replace(summary=message, summary_index=index)

    def _governing_summary(self, pass_number: int | None) -> SummaryBlock:
        summaries = self._shapes.summaries
        read = len(self.marks(pass_number)) - self.layout.size
        if written := [n for n in summaries.get(self.place.reply_body, ()) if n < read]:
            return SummaryBlock(self.place.reply, written[-1])
        for position, body in self.layout.carrying(sorted(summaries)):
            if sent := set(summaries[body]) - self.layout.withheld(position).keys():
                return SummaryBlock(self.layout.message_at(position), max(sent))
        return SummaryBlock(self.recipe.summary)

    def _unsent(self, message: int, pass_number: int | None) -> Fate:
        for omission in self.recipe.omitted:
            is_within = omission.first <= message <= omission.last
            if is_within and contains(self._path(omission.last), message):
                if omission.reason == "compacted":
                    return self._replaced(Fate("compacted", "derived", "compaction"), pass_number)
                return Fate("omitted", cause=omission.reason)
        if message > self.place.newest:
            return NOT_WRITTEN
        return _NOT_SENT if contains(self.path, message) else OTHER_BRANCH

    @cached_property
    def _edges(self) -> list[int]:
        """The message numbers at which a run of whole messages, or of unsent ones, begins."""
        place = self.place
        bounds = [(place.reply, place.reply), (0, place.newest), *self._path(place.parent)]
        bounds += self.recipe.messages
        bounds += [(cut, cut) for cut in map(self.layout.message_at, self.recipe.cuts)]
        for omission in self.recipe.omitted:
            bounds += [(omission.first, omission.last), *self._path(omission.last)]
        return sorted({edge for first, last in bounds for edge in (first, last + 1)})


def _without_passes(view: View | Fate) -> Fate:
    if isinstance(view, Fate):
        return view
    # A reply with no sign of a pass does not prove that there was none.
    return UNREAD if Caveat("refused") in view.caveats else Fate("unknown", "none", "no_pass")
