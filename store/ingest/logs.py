"""Splitting a file into its JSON values, one at a time.

Memory follows the largest record, never the file. A record that cannot be read is reported with
its line, and in JSON Lines the rest goes on.
"""

import codecs
import re
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import msgspec

from store.context import wire

MAX_RECORD_BYTES = 2 * wire.MAX_BODY_BYTES  # A request, and its response.
TOO_LARGE = f"a record may have at most {MAX_RECORD_BYTES:,} bytes."

_CHUNK_BYTES = 1 << 20
_MAX_ARRAY_LINE_BYTES = 4 << 20  # A longer array is read item by item.
# A whole string, a string that the buffer cuts short, or a bracket.
_TOKEN = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"|(")|[][{}]', re.DOTALL)
_BETWEEN = re.compile(rb"(?:[\s,]|\xef\xbb\xbf)*+")
# A HAR file and the body of a batch are one object, with their records in a list within it.
_WRAPPER = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{\s*"(?:(log)"\s*:\s*\{|requests"\s*:\s*(?=\[))')
_ENTRIES = re.compile(rb'"entries"\s*:\s*(?=\[)')


class JsonValue(NamedTuple):
    line: int
    data: bytes
    array: int = 0  # The items of one array share this number.
    fault: str = ""


def records(file: BinaryIO) -> Iterator[JsonValue]:
    """Each JSON value of a file, or of an array at its top level. `file` must be seekable."""
    is_wrapped = _WRAPPER.match(file.read(_CHUNK_BYTES))
    file.seek(0)
    has_lines = not is_wrapped and _is_json_lines(file)
    file.seek(0)
    yield from _lines(file) if has_lines else _Document(file).records()


def _is_json_lines(file: BinaryIO) -> bool:
    """Whether the first line is a value by itself, or a bad line with a good one after it."""
    lines = filter(None, map(_trimmed, iter(lambda: file.readline(_MAX_ARRAY_LINE_BYTES), b"")))
    first = next(lines, b"")
    if _is_json(first):
        return True
    if first.startswith(b"["):
        return False
    if len(first) > _CHUNK_BYTES or not first.startswith(b"{"):
        return True
    second = next(lines, b"")
    return second.startswith(b"{") and _is_json(second)


def _lines(file: BinaryIO) -> Iterator[JsonValue]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_RECORD_BYTES), b""), 1):
        if len(line) == MAX_RECORD_BYTES:
            rest = line
            while rest and not rest.endswith(b"\n"):
                rest = file.readline(_CHUNK_BYTES)
            yield JsonValue(number, b"", fault=TOO_LARGE)
        elif (data := _trimmed(line)).startswith(b"[") and _is_json(data):
            yield from (JsonValue(number, bytes(item), number) for item in wire.items(data))
        elif data:
            yield JsonValue(number, data)


class _Document:
    """Splits a JSON document into records by counting brackets. The decoder checks the rest."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._buffer = b""
        self._start = 0
        self._line = 1

    def records(self) -> Iterator[JsonValue]:
        arrays, array, wrappers = 0, 0, 0
        while first := self._next_byte():
            if not array and (depth := self._unwrap()):
                wrappers = depth
            elif first == b"[" and not array:
                array = arrays = arrays + 1
                self._take(self._start + 1)
            elif first == b"]" and array:
                array = 0
                self._take(self._start + 1)
                if wrappers:
                    self._take(self._value_end(wrappers) or len(self._buffer))
                    wrappers = 0
            elif first not in b"[{":
                yield JsonValue(self._line, b"", fault="expected a JSON object.")
                return
            elif end := self._value_end():
                yield JsonValue(self._line, self._take(end), array)
            else:
                is_large = len(self._buffer) - self._start >= MAX_RECORD_BYTES
                fault = TOO_LARGE if is_large else "the JSON that starts here is never closed."
                yield JsonValue(self._line, b"", array, fault)
                return
        if array:
            yield JsonValue(self._line, b"", array, "the file ends before its array is closed.")

    def _next_byte(self) -> bytes:
        while True:
            between = _BETWEEN.match(self._buffer, self._start)
            self._take(between.end() if between else self._start)
            if self._start < len(self._buffer) or not self._read_more():
                return self._buffer[self._start : self._start + 1]

    def _unwrap(self) -> int:
        """Go on to the list of records in a wrapper. Returns how many objects that lies within."""
        wrapper = _WRAPPER.match(self._buffer, self._start)
        if wrapper is None:
            return 0
        found = wrapper
        if wrapper[1]:
            while not (entries := _ENTRIES.search(self._buffer, self._start)):
                if not self._read_more():
                    return 0
            found = entries
        self._take(found.end())
        return 2 if wrapper[1] else 1

    def _value_end(self, within: int = 0) -> int:
        """Where the value at the start ends, or the objects that it lies `within` do; or else 0."""
        while True:
            depth = within
            for token in _TOKEN.finditer(self._buffer, self._start):
                if token[1]:
                    break
                first = self._buffer[token.start()]
                depth += (first in b"[{") - (first in b"]}")
                if not depth:
                    return token.end()
            if not self._read_more():
                return 0

    def _read_more(self) -> bool:
        """Double the buffer, so that rescanning a value stays linear. False if nothing was read."""
        rest = self._buffer[self._start :]
        size = min(max(len(rest), _CHUNK_BYTES), MAX_RECORD_BYTES - len(rest))
        more = self._file.read(size)
        self._buffer, self._start = rest + more, 0
        return bool(more)

    def _take(self, end: int) -> bytes:
        taken = self._buffer[self._start : end]
        self._line += taken.count(b"\n")
        self._start = end
        return taken


def _trimmed(line: bytes) -> bytes:
    return line.removeprefix(codecs.BOM_UTF8).strip()


def _is_json(data: bytes) -> bool:
    try:
        msgspec.json.decode(data, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True
