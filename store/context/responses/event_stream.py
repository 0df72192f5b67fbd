"""Bedrock's binary stream, read as the server-sent events that it carries.

A frame is its length, the length of its headers and a CRC-32 of those; headers; a payload; and a
CRC-32 of all that.
"""

import struct
import zlib

import msgspec

from store.context.responses.platform_errors import stream_error
from store.context.responses.sse import frame
from store.context.wire import MAX_BODY_BYTES

MEDIA_TYPE = "application/vnd.amazon.eventstream"

_PRELUDE = struct.Struct(">III")
_CHECKSUM_BYTES = 4
_STRING = 7
_VALUE_BYTES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}  # Other types give their length.
_DAMAGED = stream_error("", "The model API sent a frame that is damaged.")


class _Chunk(msgspec.Struct):
    data: bytes = msgspec.field(name="bytes")


class _EventType(msgspec.Struct):
    type: str = "unknown"


_decode_chunk = msgspec.json.Decoder(_Chunk).decode
_decode_type = msgspec.json.Decoder(_EventType).decode


class EventStream:
    """Turns frames into events, wherever the chunks end. Nothing that upstream sends raises."""

    def __init__(self) -> None:
        self.before_last = 0  # The bytes of the whole frames before the one that ends the stream.
        self._rest = bytearray()
        self._has_ended = False

    def feed(self, chunk: bytes) -> bytes:
        """The events that this chunk finished."""
        if self._has_ended:
            return b""
        self._rest += chunk
        events = []
        while not self._has_ended and len(self._rest) >= _PRELUDE.size:
            try:
                if (found := self._next_frame()) is None:
                    break
                name, data = _event(found)
            except (ValueError, LookupError, RecursionError, msgspec.MsgspecError):
                found, name, data = b"", "error", _DAMAGED
            self._has_ended = name in ("message_stop", "error")
            self.before_last += 0 if self._has_ended else len(found)
            events += [frame(name, msgspec.Raw(data))] if name else []
        return b"".join(events)

    def _next_frame(self) -> bytes | None:
        size, _, checksum = _PRELUDE.unpack_from(self._rest)
        is_possible = _PRELUDE.size + _CHECKSUM_BYTES <= size <= MAX_BODY_BYTES
        if not is_possible or zlib.crc32(self._rest[:8]) != checksum:
            raise ValueError("prelude")
        if len(self._rest) < size:
            return None
        found = bytes(self._rest[:size])
        del self._rest[:size]
        if zlib.crc32(found[:-_CHECKSUM_BYTES]) != int.from_bytes(found[-_CHECKSUM_BYTES:]):
            raise ValueError("checksum")
        return found


def _event(found: bytes) -> tuple[str, bytes]:
    """A frame's event, by name and data. The name is empty for a frame that carries none."""
    end = _PRELUDE.size + _PRELUDE.unpack_from(found)[1]
    headers, payload = _headers(found[_PRELUDE.size : end]), found[end:-_CHECKSUM_BYTES]
    if headers.get(":message-type") != "event":
        kind = headers.get(":exception-type") or headers.get(":error-code", "")
        return "error", stream_error(kind, headers.get(":error-message") or payload)
    if headers.get(":event-type") != "chunk":
        return "", b""
    data = _decode_chunk(payload).data
    name = _decode_type(data).type
    return name if name.isidentifier() else "unknown", data


def _headers(data: bytes) -> dict[str, str]:
    found, at = {}, 0
    while at < len(data):
        start, at = at + 1, at + 1 + data[at]
        name, kind = data[start:at].decode(), data[at]
        size, at = _VALUE_BYTES.get(kind), at + 1
        if size is None:
            size, at = int.from_bytes(data[at : at + 2]), at + 2
        if kind == _STRING:
            found[name] = data[at : at + size].decode()
        at += size
    return found
