"""Server-sent events as bytes. A frame is one event, up to and including its blank line."""

import re
from operator import add

from store.context.wire import encode

_FRAME_END = re.compile(rb"(\n\r?\n)")


class Splitter:
    """Cuts a stream into frames, wherever its chunks happen to end, in linear time."""

    def __init__(self) -> None:
        self.rest = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        if self.rest:
            unsearched = max(len(self.rest) - 2, 0)  # A blank line may straddle two chunks.
            self.rest += chunk
            if not _FRAME_END.search(self.rest, unsearched):
                return []
            chunk = bytes(self.rest)
        parts = _FRAME_END.split(chunk)
        self.rest[:] = parts.pop()
        return list(map(add, parts[::2], parts[1::2]))


def frame(name: str, data: object) -> bytes:
    """An event with `data` as JSON. Wrap JSON that is already encoded in `msgspec.Raw`."""
    # In JSON a bare line break is only ever spacing; here it would end the field.
    return b"event: %b\ndata: %b\n\n" % (name.encode(), encode(data).translate(None, b"\r\n"))


def parse_frame(frame: bytes) -> tuple[str, bytes]:
    """A frame's event name and data, each empty if it has none."""
    name = b""
    data = []
    for line in frame.splitlines():
        field, _, value = line.partition(b":")
        if field == b"data":
            data.append(value.removeprefix(b" "))
        elif field == b"event":
            name = value.strip()
    return name.decode(errors="replace"), b"\n".join(data)
