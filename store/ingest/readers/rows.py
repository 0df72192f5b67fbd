"""Messages, one to a record: a Messages array, or the rows of a table of chats."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

import msgspec

from store.context import wire
from store.context.blocks import read_facts
from store.errors import InvalidInput
from store.ingest.readers import values
from store.ingest.readers.reader import (
    BadRecord,
    IgnoredFields,
    Item,
    LeftOut,
    LoggedRequest,
    Reader,
    Record,
)

_OF_A_MESSAGE = ("role", "content", "clear_at", "output_config")
_POSITION = ("position", "index", "seq", "sequence")


class _MessageRow(NamedTuple):
    message: bytes
    role: str
    user: str
    conversation: str
    at: datetime | None
    position: int | None
    id: str
    rest: values.Fields


def _parse(data: bytes | msgspec.Raw) -> _MessageRow:
    """Split a message from what a log has put beside it."""
    data = bytes(data)
    role, rest = read_facts(data).role, wire.fields(data)
    own = {name: rest.pop(name) for name in list(rest) if name in _OF_A_MESSAGE}
    message = values.as_sent(wire.encode(own) if rest else data)
    user = values.take_id(rest, values.USER)
    conversation = values.take_conversation(rest)
    at, position = values.take_time(rest), values.take_id(rest, _POSITION)
    if position and not _is_count(position):
        raise InvalidInput(f"a message's position must be a whole number, not {position!r:.40}.")
    own_id = values.take_id(rest, ["id"])
    return _MessageRow(
        message, role, user, conversation, at, int(position) if position else None, own_id, rest
    )


def _group(record: Record) -> str:
    name = values.take_conversation(dict(record.fields))
    return f"named {name}" if name else f"stretch {record.stretch}"


def _read(records: Iterable[Record]) -> Iterator[Item]:
    """One history for each user. One bad message rejects them all, as a gap would be false."""
    files: dict[str, list[tuple[int, _MessageRow]]] = {}
    notes: list[IgnoredFields] = []
    size, is_whole = 0, True
    users = {user for record in records if (user := _user(record))}
    for record in records:
        try:
            row = _parse(record.data)
            notes += values.ignored(row.rest, next(iter(users), ""))
            if len(users) > 1 and not row.user:
                raise InvalidInput("this message has no user, and its conversation has several.")
            if is_whole and (size := size + len(record.data)) > wire.MAX_BODY_BYTES:
                raise InvalidInput(f"more than {wire.MAX_BODY_BYTES:,} bytes of history.")
        except InvalidInput as error:
            is_whole = False
            yield BadRecord(record.file, record.line, str(error))
        if is_whole:
            files.setdefault(record.file, []).append((record.line, row._replace(rest={})))
    if not is_whole:
        yield LeftOut("incomplete_history")
        return
    yield from notes
    file, line = next((name, rows[0][0]) for name, rows in files.items())
    merged = _merged([[row for _, row in rows] for rows in files.values()])
    by_user: dict[str, list[_MessageRow]] = {}
    for row in merged:
        by_user.setdefault(row.user or next(iter(users), ""), []).append(row)
    for user, own in by_user.items():
        rows = _in_order(own)
        yield LoggedRequest(
            file=file,
            line=line,
            body=wire.encode({"messages": wire.array(row.message for row in rows)}),
            is_partial=True,
            user=user,
            conversation=rows[0].conversation,
            started_at=max((row.at for row in rows if row.at), default=None),
            message_times=tuple(row.at for row in rows),
        )


def _is_count(text: str) -> bool:
    return text.isdecimal() and len(text) < 20


def _user(record: Record) -> str:
    try:
        return values.take_id(dict(record.fields), values.USER)
    except InvalidInput:
        return ""  # `_parse` names it.


def _merged(files: list[list[_MessageRow]]) -> list[_MessageRow]:
    """The rows of several files. Exports overlap, so a row that an earlier file has is left out."""
    found: list[_MessageRow] = []
    for rows in files:
        known = {row[:-1] for row in found if row.at or row.id or row.position is not None}
        is_copy = rows[: len(found)] == found[: len(rows)]
        found += rows[len(found) :] if is_copy else [row for row in rows if row[:-1] not in known]
    return found


def _in_order(rows: list[_MessageRow]) -> list[_MessageRow]:
    """Sort by what every row has: a position, else a time, else a serial id. Or keep the order."""
    if all(row.position is not None for row in rows):
        return sorted(rows, key=lambda row: row.position or 0)
    is_serial = all(_is_count(row.id) for row in rows)
    rows = sorted(rows, key=lambda row: int(row.id)) if is_serial else rows
    times = [row.at for row in rows if row.at]
    if len(times) < len(rows):
        return rows
    if not is_serial and times[0] > times[-1]:
        rows = rows[::-1]
    found: list[_MessageRow] = []
    for _, group in groupby(sorted(rows, key=lambda row: row.at or times[0]), lambda row: row.at):
        tied, last = list(group), found[-1].role if found else "assistant"
        # A prompt and its reply are often saved at one instant.
        is_swapped = not is_serial and len(tied) == 2 and tied[0].role == last != tied[1].role
        found += tied[::-1] if is_swapped else tied
    return found


READER = Reader(
    "messages, as an array or as rows",
    lambda record: record.has("role"),
    _read,
    _group,
    needs_every_line=True,
)
