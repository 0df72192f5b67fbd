"""What became of any message of a conversation in one call, sent or not."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from store.audit.layout import BlockCounts, Layout
from store.context.ranges import Ranges, contains, expand
from store.context.requests.recipe import CLIENT, Recipe
from store.context.view import MARKS, Caveat, View

BASES = ("reported", "derived", "measured", "inferred", "none")  # The strongest first.


class SummaryBlock(NamedTuple):
    message: int = 0  # 0 for none, or for one in a reply that is not in the transcript.
    block: int = 0


class Visibility(NamedTuple):
    """Whether a call saw a block: a mark, with extra states for what the call did not send."""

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
    def rank(self) -> tuple[int, int]:
        """A sort key, from surely out of view, through the doubtful, to surely seen."""
        doubt = BASES.index(self.basis)
        return (1, -doubt) if self.state == "seen" else (0, doubt)


REPLY = Visibility("reply")
NOT_WRITTEN = Visibility("not_written")
OTHER_BRANCH = Visibility("other_branch")
UNREAD = Visibility("unread")
CLEARED_BY_CLIENT = Visibility("cleared", "derived", CLIENT)
_COMPACTED = Visibility("compacted", "derived", "compaction")
# On the call's branch, yet neither sent nor accounted for: a server-side thread may have held it.
_NOT_SENT = Visibility("unknown", "none", "not_sent")
BY_MARK = {number: Visibility(*mark) for number, mark in MARKS.items()}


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
        view: View | Visibility,
        counts: BlockCounts,
        path: Callable[[int], Ranges],
    ) -> None:
        """For a call without a view, `view` is the visibility of all that it sent."""
        self.call, self.place, self.recipe = place.call, place, recipe
        self._counts, self._path = counts, path
        self.stored = view if isinstance(view, View) else View(0, ())
        self.passes = self.stored.passes
        self._without_passes = _without_passes(view)
        self.is_unread = not self.passes and self._without_passes == UNREAD
        self.layout = Layout(recipe, counts)
        self._summaries: dict[int | None, SummaryBlock] = {}
        self.only_pass: int | None = None  # Set to ask about this pass, as if it were the call.

    @property
    def path(self) -> Ranges:
        """The transcript that the call answered."""
        return self._path(self.place.parent)

    @property
    def has_answered(self) -> bool:
        return self.place.is_complete and any(one.kind == "message" for one in self.passes)

    @property
    def only_summarised(self) -> bool:
        return {one.kind for one in self.passes} == {"compaction"}

    def summary(self, pass_number: int | None) -> SummaryBlock:
        """The summary from which a pass began to read."""
        if pass_number not in self._summaries:
            self._summaries[pass_number] = self._governing_summary(pass_number)
        return self._summaries[pass_number]

    def block(self, message: int, index: int = 0, pass_number: int | None = None) -> Visibility:
        visibilities = self.blocks(message, pass_number)
        return visibilities[min(index, len(visibilities) - 1)]

    def in_reply(self, message: int, index: int) -> Visibility:
        """A block's best visibility among the passes that wrote the reply."""
        found = [self.block(message, index, number) for number in reversed(self.readers()[0])]
        return max(found, key=lambda each: each.rank)

    def blocks(self, message: int, pass_number: int | None = None) -> list[Visibility]:
        """The visibility of each stored block, or a single one for a message that was not sent."""
        if message in self.recipe.rewritten:
            return self._rewritten(message, pass_number)
        position = self.layout.position_of(message)
        if position is not None:
            return self.blocks_at(position, pass_number)
        if message == self.place.reply:
            return self.reply_blocks(pass_number)
        return [self._unsent(message, pass_number)]

    def blocks_at(self, position: int, pass_number: int | None) -> list[Visibility]:
        """The visibility of each block of the stored message at this position in the request."""
        mark, withheld = self.layout.start(position), self.layout.withheld(position)
        visibilities = []
        for index in range(self._counts.by_body[self.layout.body_at(position)]):
            if index in withheld:
                visibilities.append(Visibility("omitted", cause=withheld[index]))
            else:
                visibilities.append(self.at(mark, pass_number))
                mark += 1
        return visibilities or [Visibility("hidden")]

    def reply_blocks(self, pass_number: int | None) -> list[Visibility]:
        """The visibility of the reply's blocks. A pass reads those written before it."""
        size = self.layout.size
        read = max(len(self.marks(pass_number)) - size, 0)
        return [
            self.at(size + index, pass_number) if index < read else REPLY
            for index in range(self._counts.by_body.get(self.place.reply_body) or 1)
        ]

    def tally(self, first: int, last: int, pass_number: int | None = None) -> Counter[Visibility]:
        """Count visibilities in messages `first` to `last`: by block if sent, else by message."""
        found: Counter[Visibility] = Counter()
        marks, edges, layout = self.marks(pass_number), self._edges, self.layout
        inner = edges[bisect_right(edges, first) : bisect_right(edges, last)]
        for low, end in pairwise([first, *inner, last + 1]):
            position = layout.position_of(low)
            is_whole = low not in self.recipe.rewritten
            if position is not None and is_whole and not layout.withheld(position):
                start, stop = layout.start(position), layout.start(position + end - low)
                part = marks[start:stop]
                for mark in set(part):
                    found[self._from_mark(mark, pass_number)] += part.count(mark)
                if not marks:
                    found[self._without_passes] += stop - start
            else:
                for visibility in self.blocks(low, pass_number):
                    found[visibility] += end - low
        return found

    def marks(self, pass_number: int | None) -> bytes:
        number = self.stored.resolve(pass_number)
        return b"" if number is None else self.passes[number].marks

    def at(self, index: int, pass_number: int | None) -> Visibility:
        """The visibility of the block at this index among the marks."""
        marks = self.marks(pass_number)
        return self._from_mark(marks[index], pass_number) if marks else self._without_passes

    def system_prompt(self, pass_number: int | None) -> Visibility:
        """The visibility of the system prompt, which no known edit touches."""
        codes = [caveat.code for caveat in self.stored.caveats]
        if pass_number is None:
            return self._without_passes
        for cause in ("no_response", "request_unrecorded", "guardrail"):
            if cause in codes:
                return Visibility("unknown", "none", cause)
        return Visibility("seen", "inferred" if "unknown_edit" in codes else "derived")

    def body_of(self, message: int) -> int:
        """The body that was sent for a message, or 0."""
        position = self.layout.position_of(message)
        return 0 if position is None else self.layout.body_at(position)

    def readers(self) -> tuple[list[int | None], list[int]]:
        """The passes that wrote the reply, and the others: summarisers and declining models."""
        if self.only_pass is not None:
            return [self.only_pass], []
        passes = self.passes
        answering: list[int | None] = [n for n, one in enumerate(passes) if one.kind == "message"]
        answering = answering or [self.stored.resolve(None)]
        return answering, [n for n in range(len(passes)) if n not in answering]

    def _rewritten(self, message: int, pass_number: int | None) -> list[Visibility]:
        """The visibility of each block as it was said, wherever the client has put it."""
        found = {
            index: CLEARED_BY_CLIENT._replace(cause=self.recipe.remover(message, index))
            for index in self.recipe.rewritten[message]
        }
        for position, body in self._parts.get(message, ()):
            sent = self.blocks_at(position, pass_number)
            for source, visibility in zip(self.recipe.sources[body], sent, strict=False):
                if source.message == message and not source.changed:
                    found |= dict.fromkeys(source.blocks, visibility)
        count = max(found, default=-1) + 1
        return [found.get(n, CLEARED_BY_CLIENT) for n in range(count)] or [Visibility("hidden")]

    @cached_property
    def _parts(self) -> dict[int, dict[tuple[int, int], None]]:
        """For each rewritten message, the position and body of whatever carries some of it."""
        found: dict[int, dict[tuple[int, int], None]] = {}
        for position, body in enumerate(expand(self.recipe.bodies)):
            for source in self.recipe.sources.get(body, ()):
                found.setdefault(source.message, {})[position, body] = None
        return found

    def _from_mark(self, mark: int, pass_number: int | None) -> Visibility:
        found = BY_MARK[mark]
        return self._replaced(found, pass_number) if found.state == "compacted" else found

    def _replaced(self, visibility: Visibility, pass_number: int | None) -> Visibility:
        message, index = self.summary(pass_number)
        return visibility._replace(summary=message, summary_index=index)

    def _governing_summary(self, pass_number: int | None) -> SummaryBlock:
        summaries = self._counts.summaries
        read = len(self.marks(pass_number)) - self.layout.size
        if written := [n for n in summaries.get(self.place.reply_body, ()) if n < read]:
            return SummaryBlock(self.place.reply, written[-1])
        for position, body in self.layout.carrying(sorted(summaries)):
            if sent := set(summaries[body]) - self.layout.withheld(position).keys():
                return SummaryBlock(self.layout.message_at(position), max(sent))
        return SummaryBlock(self.recipe.summary)

    def _unsent(self, message: int, pass_number: int | None) -> Visibility:
        for omission in self.recipe.omitted:
            is_within = omission.first <= message <= omission.last
            if is_within and contains(self._path(omission.last), message):
                if omission.reason == "compacted":
                    return self._replaced(_COMPACTED, pass_number)
                return Visibility("omitted", cause=omission.reason)
        if message > self.place.newest:
            return NOT_WRITTEN
        return _NOT_SENT if contains(self.path, message) else OTHER_BRANCH

    @cached_property
    def _edges(self) -> list[int]:
        """The message numbers at which a run of whole messages, or of unsent ones, begins."""
        place = self.place
        bounds = [(place.reply, place.reply), (0, place.newest), *self._path(place.parent)]
        bounds += self.recipe.messages
        bounds += [(number, number) for number in self.recipe.rewritten]
        bounds += [(cut, cut) for cut in map(self.layout.message_at, self.recipe.cuts)]
        for omission in self.recipe.omitted:
            bounds += [(omission.first, omission.last), *self._path(omission.last)]
        return sorted({edge for first, last in bounds for edge in (first, last + 1)})


def _without_passes(view: View | Visibility) -> Visibility:
    if isinstance(view, Visibility):
        return view
    # A reply with no sign of a pass does not prove that there was none.
    return UNREAD if Caveat("refused") in view.caveats else Visibility("unknown", "none", "no_pass")
