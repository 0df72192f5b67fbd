"""Reading files into a spool: each record goes to the reader of its format, or is refused."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import count
from typing import NamedTuple

import msgspec

from store.context.responses.exchange import Exchange, Reply
from store.errors import InvalidInput, OnRecordError
from store.ingest import logs, lookup, matching
from store.ingest.destination import response_names
from store.ingest.incoming import Incoming
from store.ingest.logs import JsonValue
from store.ingest.readers.formats import READERS
from store.ingest.readers.reader import (
    BadRecord,
    IgnoredFields,
    LeftOut,
    LoggedRequest,
    LoggedResponse,
    Reader,
    Record,
)
from store.ingest.spool import Links, Spool, digest
from store.ingest.unpacking import PlainFile
from store.upstream.capture import Capture

ACCEPTED = f"Import takes JSON or JSON Lines with: {'; '.join(each.name for each in READERS)}."


class Position(NamedTuple):
    bytes_read: int
    size: int  # Of the files opened so far.


Note = LeftOut | IgnoredFields | BadRecord | Position


class Collector:
    """Fills a spool. Its methods block, and give notes on what did not go in as they proceed."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._stretches = count(1)

    def collect(self, files: Iterable[PlainFile]) -> Iterator[Note]:
        done = 0
        for name, file, fault in files:
            if file is None:
                yield BadRecord(name, 1, fault)
                continue
            size = file.seek(0, os.SEEK_END)
            file.seek(0)
            # A first look, so that a file of another kind gets one error, and not one a line.
            refusal = _refusal(name, logs.records(file))
            file.seek(0)
            for notes in [[refusal]] if refusal else self._file(name, logs.records(file)):
                yield from notes
                yield Position(done + file.tell(), done + size)
            done += size
        for number, reader in enumerate(READERS):
            for group in self._spool.groups(number) if reader.read else ():
                if reader.needs_every_line and group.has_gap:
                    yield LeftOut("incomplete_history")
                else:
                    yield from self._read(reader, group)
                yield Position(done, done)

    def _file(self, name: str, pieces: Iterable[JsonValue]) -> Iterator[list[Note]]:
        stretch, array, last, follows_gap = next(self._stretches), 0, None, False
        for piece in pieces:
            if piece.array != array:
                stretch, array, last, follows_gap = next(self._stretches), piece.array, None, False
            record = _record(name, piece, stretch)
            reader = None if piece.fault else _reader_of(record)
            if reader and last and reader is not last:
                stretch = next(self._stretches)
                record = _record(name, piece, stretch)
            if follows_gap:
                self._spool.add_gap(stretch)
            try:
                if reader is None:
                    raise InvalidInput(_fault(piece, record))
                last, follows_gap = reader, False
                if (key := reader.group(record)) or reader.write:
                    key = key or f"{stretch} {piece.line}"
                    self._spool.add_record(READERS.index(reader), key, record)
                    yield []
                else:
                    yield list(self._read(reader, [record]))
            except InvalidInput as error:
                self._spool.add_gap(stretch)
                follows_gap = True
                yield [BadRecord(name, piece.line, str(error))]

    def _read(self, reader: Reader, records: Iterable[Record]) -> Iterator[Note]:
        try:
            for item in reader.read(records) if reader.read else ():
                if isinstance(item, LoggedRequest):
                    self._add(item)
                else:
                    yield item
        except InvalidInput as error:
            first = next(iter(records))
            yield BadRecord(first.file, first.line, str(error))

    def _add(self, entry: LoggedRequest) -> None:
        links, names = Links(), []
        with suppress(OnRecordError):  # Storing it will name the cause.
            incoming, reply = Incoming.of(entry.body, {}), exchange(entry.answer).reply
            names = response_names(reply, prompt_of(incoming), entry.other_ids)
            links = _links(entry, incoming, reply)
        self._spool.add_entry(entry, links, names)


def exchange(answer: LoggedResponse | None) -> Exchange:
    capture = Capture()
    if answer:
        capture.begin(answer.status, answer.headers)
        capture.feed(answer.body)
        capture.feed(b"\n\n" if "content-type" in answer.headers else b"")  # Loggers trim the end.
        capture.finish()
    return capture.exchange()


def prompt_of(incoming: Incoming) -> bytes | None:
    """The last message of a request, if it can be read."""
    with suppress(InvalidInput):
        if incoming.raws and incoming.facts(len(incoming.raws) - 1):
            return incoming.raws[-1]
    return None


def _links(entry: LoggedRequest, incoming: Incoming, reply: Reply | None) -> Links:
    def turn(position: int, raw: bytes) -> bytes:
        prompt = incoming.identity(position - 1) if position else b""
        return digest(entry.user, entry.conversation, prompt, matching.reply_key(raw).digest)

    newest, end, needs = lookup.newest_reply(incoming), len(incoming.raws), b""
    if newest >= 0 and incoming.facts(newest):
        needs = turn(newest, incoming.raws[newest])
    gives = turn(end, reply.body.raw) if reply else b""
    return Links(needs, newest, gives, end, incoming.thread_parent or "")


def _refusal(name: str, pieces: Iterable[JsonValue]) -> BadRecord | None:
    """The one error for a file in which no record is of a known format."""
    first = None
    for piece in pieces:
        record = _record(name, piece)
        if _reader_of(record):
            return None
        first = first or BadRecord(name, piece.line, f"{_fault(piece, record)} {ACCEPTED}")
    return first or BadRecord(name, 1, f"the file is empty. {ACCEPTED}")


def _record(name: str, piece: JsonValue, stretch: int = 0) -> Record:
    """An array within an array is a history, so it is wrapped as a request body."""
    is_history = piece.array and piece.data.startswith(b"[")
    data = b'{"messages":%b}' % piece.data if is_history else piece.data
    return Record(name, piece.line, data, stretch)


def _reader_of(record: Record) -> Reader | None:
    return next((reader for reader in READERS if reader.accepts(record)), None)


def _fault(piece: JsonValue, record: Record) -> str:
    if piece.fault:
        return piece.fault
    if b"\x00" in record.data[:8]:
        return "JSON must be encoded as UTF-8, and this looks like UTF-16 or binary."
    try:
        record.decode(dict[str, msgspec.Raw])
    except InvalidInput as error:
        return f"{str(error).rstrip('.')}."
    return "this is no record of a known format."
