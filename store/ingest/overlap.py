"""What a request has in common with a history, and the usual case: it only adds to the last one."""

from collections.abc import Iterator, Sequence
from itertools import compress, count
from operator import ne

import msgspec

from store.context.blocks import Facts, is_summary
from store.context.message import Message
from store.context.requests.recipe import Recipe, Source
from store.ingest import matching
from store.ingest.incoming import Incoming

OWN = Source()


class Recorded(msgspec.Struct, frozen=True, gc=False):
    """A message as a request carried it."""

    number: int  # In the transcript; 0 if it is the client's own.
    body: int  # 0 if it is not stored in this form yet.
    raw: bytes
    facts: Facts
    sources: tuple[Source, ...] | None = None  # None if it is that message, block for block.

    @property
    def has_own_blocks(self) -> bool:
        return not self.number or OWN in (self.sources or ())


class History(msgspec.Struct, frozen=True):
    """The end of a path as it was said, and as it was last sent, with what was said since."""

    path: Sequence[Message] = ()
    sent: list[Recorded] = []
    recipe: Recipe | None = None


class Overlap(msgspec.Struct, frozen=True):
    history: History = History()
    known: list[Recorded] = []  # The request's first messages. All after them are new.
    parent: int = 0  # The message that the new ones follow.
    new: dict[int, tuple[int, ...]] = {}  # New blocks among the `known`, by position.

    def added(self) -> Iterator[Recorded]:
        """The messages into which the client has put something of its own, since the last time."""
        for position, each in enumerate(self.known):
            if not each.body and each.has_own_blocks and position not in self.new:
                yield each


def numbers_in(messages: Sequence[Recorded]) -> set[int]:
    """The messages of the transcript that these carry, whole or in part."""
    found = {each.number for each in messages}
    found.update(source.message for each in messages if each.sources for source in each.sources)
    return found - {0}


def has_summary(facts: Facts) -> bool:
    return any(map(is_summary, facts.blocks))


def repeated(history: History, incoming: Incoming) -> Overlap:
    """The messages with which both the request and the last one begin."""
    known = history.sent[: len(incoming.raws)]
    for position in compress(count(), map(ne, [each.raw for each in known], incoming.raws)):
        if (same := resent(known[position], incoming, position)) is None:
            del known[position:]
            break
        known[position] = same
    if len(known) == len(history.sent):
        return Overlap(history, known, history.path[-1].number if history.path else 0)
    parent = max(numbers_in(known), default=0)
    if known and not parent:  # Only the client's own text, which stands for all before the next.
        following = min(numbers_in(history.sent), default=0)
        parent = next((each.parent for each in history.path if each.number == following), 0)
    return Overlap(history, known, parent)


def resent(last: Recorded, incoming: Incoming, position: int) -> Recorded | None:
    """The message at this position, if it is the `last` one in any spelling."""
    raw = incoming.raws[position]
    if raw == last.raw:
        return last
    if matching.identity(last.raw) != incoming.identity(position):
        return None
    return Recorded(last.number, 0, raw, incoming.facts(position), last.sources)
