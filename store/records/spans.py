"""The tree of messages at rest: spans of nodes, and the paths through them."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate

import msgspec
import sqlalchemy as sa

from store.context.message import NO_ENDING, Body, BranchState, Ending, Message
from store.context.ranges import Ranges
from store.db import Database
from store.db.statements import Query, columns, overlapping_ranges, param
from store.db.tables.conversations import Span

MAX_MESSAGES = 256  # In a span. It bounds the index scan for a range of messages.

_span = columns(Span)
_FORKS = Query(
    sa.select(_span.first, _span.parent)
    .where(_span.conversation == param("conversation"), sa.text("parent + 1 <> first"))
    .order_by(_span.first)
)


class Note(msgspec.Struct, array_like=True, frozen=True, omit_defaults=True):
    """What holds for every message of a span."""

    branch_state: BranchState
    ending: Ending = NO_ENDING
    covers: int = 0  # For a summary: the last message that it stands in for.
    steps: tuple[int, ...] = ()  # From each body's number to the next, unless they are consecutive.
    unsaid: tuple[int, ...] = ()  # Blocks that a repair made of what end users were not shown.


encode_note = msgspec.msgpack.Encoder().encode
decode_note = msgspec.msgpack.Decoder(Note).decode


@lru_cache(maxsize=64)
def _offsets(note: bytes) -> tuple[int, ...]:
    steps = decode_note(note).steps
    return tuple(accumulate(steps, initial=0)) if steps else ()


def bodies(first_body: int, count: int, note: bytes) -> list[int]:
    """The body of each of a span's messages."""
    count = min(count, MAX_MESSAGES)
    if count > 1 and (offsets := _offsets(note)):
        return [first_body + offsets[place] for place in range(count)]
    return list(range(first_body, first_body + count))


class Node(msgspec.Struct, frozen=True):
    """One message of a span."""

    number: int
    span: Span

    @property
    def parent(self) -> int:
        return self.span.parent if self.number == self.span.first else self.number - 1

    @property
    def depth(self) -> int:
        return self.span.depth + self.number - self.span.first

    @property
    def body(self) -> int:
        place = self.number - self.span.first
        offsets = _offsets(self.span.note) if place else ()
        return self.span.body + (offsets[place] if offsets else place)

    @property
    def unsaid(self) -> tuple[int, ...]:
        return decode_note(self.span.note).unsaid if self.span.origin == "repair" else ()

    def message(self, bodies: Mapping[int, Body]) -> Message:
        number = self.body
        body = bodies[number]
        ending = decode_note(self.span.note).ending if self.span.origin != "caller" else NO_ENDING
        return Message(self.number, self.parent, self.depth, number, body.raw, body.facts, ending)


async def overlapping(database: Database, conversation: int, low: int, high: int) -> list[Span]:
    """The spans, of any branch, that hold a message from `low` to `high`, in order."""
    bounds = {"low": low, "high": high, "limit": high + MAX_MESSAGES}
    return await database.rows(Span, overlapping_ranges(Span), conversation=conversation, **bounds)


def said_at(span: Span) -> int:
    """When its messages were said: by their log, if they were imported from one that tells."""
    return span.logged_at or span.created_at


def imported_at(span: Span) -> int | None:
    return span.created_at if span.logged_at or span.origin == "import" else None


def node(spans: Sequence[Span], number: int) -> Node | None:
    position = bisect_left(spans, number, key=lambda span: span.last)
    if position < len(spans) and spans[position].first <= number:
        return Node(number, spans[position])
    return None


def ancestry(spans: Sequence[Span], head: int, low: int) -> list[Node]:
    """The path that ends at `head`, oldest first, as far back as message `low`."""
    path: list[Node] = []
    number = head
    for span in reversed(spans):
        if span.first <= number <= span.last:
            path += [Node(each, span) for each in range(number, max(span.first, low) - 1, -1)]
            number = span.parent
    return path[::-1]


async def forks(database: Database, conversation: int) -> list[tuple[int, int]]:
    """Each message whose parent is not the message numbered just before it, with that parent."""
    return [(row[0], row[1]) for row in await database.fetch(_FORKS, conversation=conversation)]


def path(forks: Sequence[tuple[int, int]], head: int) -> Ranges:
    """The whole transcript that ends at `head`, worked out from the forks alone."""
    return tuple(stretches(forks, head))[::-1]


def stretches(forks: Sequence[tuple[int, int]], number: int) -> Iterator[tuple[int, int]]:
    while number:
        position = bisect_right(forks, number, key=lambda fork: fork[0])
        first, parent = forks[position - 1] if position else (1, 0)
        yield first, number
        number = parent
