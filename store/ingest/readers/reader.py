"""What a reader of one log format is given, and what it gives back.

The importer unpacks the files, splits them into records, collects those that belong together, and
afterwards puts all entries in order of time.
"""

from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Literal, TypeVar

import msgspec

from store.context import wire
from store.context.platforms.base import Address
from store.errors import InvalidInput
from store.ingest.destination import Destination
from store.records.change import Change

T = TypeVar("T")

Reason = Literal[
    "no_request",
    "not_a_message_call",
    "not_a_conversation",
    "unknown_thread",
    "incomplete_history",
    "unfinished_reply",
]


@dataclass(frozen=True)
class Record:
    """One JSON value of a file: a line, an item of a top-level array, or the whole document."""

    file: str  # With its folders, joined by "/". Empty for an upload that is no archive.
    line: int
    data: bytes
    stretch: int = 0  # Consecutive records of one format, and in one array, share this number.

    @cached_property
    def fields(self) -> dict[str, msgspec.Raw]:
        """Its top-level fields. Empty unless it is a JSON object."""
        try:
            return self.decode(dict[str, msgspec.Raw])
        except InvalidInput:
            return {}

    def has(self, *names: str) -> bool:
        return all(name in self.fields for name in names)

    def decode(self, shape: type[T]) -> T:
        try:
            self.data.decode()  # What stays raw would not be checked.
        except UnicodeDecodeError as error:
            raise InvalidInput(f"JSON must be UTF-8, and byte {error.start} is not.") from None
        return wire.decode(self.data, shape, "record")


class LoggedResponse(msgspec.Struct, frozen=True):
    status: int
    headers: dict[str, str]  # With a `content-type` only if the body is an event stream.
    body: bytes


class LoggedRequest(msgspec.Struct, frozen=True, kw_only=True):
    """A request from a file. Without `is_call`, only its messages and settings are imported."""

    file: str
    line: int
    body: bytes
    is_call: bool = False
    is_in_recording: bool = False
    is_partial: bool = False  # Its messages need not start where the conversation does.
    is_rebuilt: bool = False  # The log does not hold what was sent, so the view is unknown.
    headers: dict[str, str] = {}
    address: Address | None = None  # Where it went, if that was a cloud's platform.
    answer: LoggedResponse | None = None
    other_ids: tuple[str, ...] = ()  # What other logs may call its response.
    user: str = ""
    conversation: str = ""
    title: str = ""
    started_at: datetime | None = None
    ended_at: datetime | None = None
    message_times: tuple[datetime | None, ...] = ()  # By position. The default is `started_at`.


class LeftOut(msgspec.Struct, frozen=True):
    reason: Reason


class IgnoredFields(msgspec.Struct, frozen=True):
    """Fields of a record that have no place in the store."""

    names: list[str]


class AlreadyImported(msgspec.Struct, frozen=True):
    """The store has the entry already."""


class BadRecord(msgspec.Struct, frozen=True):
    file: str
    line: int
    message: str


Item = LoggedRequest | LeftOut | IgnoredFields | BadRecord
Written = Change | AlreadyImported | LeftOut | IgnoredFields | BadRecord


@dataclass(frozen=True)
class Reader:
    """A format. InvalidInput from `group` or `read` refuses the record, or the group's first.

    `accepts` tells the format by a record's fields or file. It is also asked about what is not
    JSON. Records for which `group` gives the same key are read together, from whichever files, in
    the order of the files and lines; they come from disk, and can be iterated more than once.
    With an empty key, `read` gets the one record alone.

    A format that holds no requests has `write` in place of `read`. That stores a group itself,
    after all other entries, and gives each change once it is committed.
    """

    name: str  # As the list of accepted formats shows it.
    accepts: Callable[[Record], bool]
    read: Callable[[Iterable[Record]], Iterable[Item]] | None = None
    group: Callable[[Record], str] = field(default=lambda record: "")
    write: Callable[[Destination, Iterable[Record]], AsyncIterator[Written]] | None = None
    needs_every_line: bool = False  # A line that cannot be read may belong to any group near it.
