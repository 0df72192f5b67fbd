"""Reading a zip file that anybody may have made. Nothing is extracted, and reads are bounded."""

import hashlib
import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from store.context import wire
from store.errors import InvalidInput

# A body is at most one request long, and writing it as a JSON string can double that.
MAX_LINE_BYTES = 2 * wire.MAX_BODY_BYTES + (1 << 20)
_MAX_SMALL_FILE = 1 << 20
_MAX_DIRECTORY = 16 << 20  # Enough for about 100,000 files.
_MAX_NAME = 1000
_TOO_MANY = "It lists far more files, or far longer names, than a bundle has."
_CHUNK = 1 << 18


class _BoundedFile(io.FileIO):
    """A file that refuses large reads: `zipfile` reads a zip's directory whole, however large."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size > _MAX_DIRECTORY:
            raise InvalidInput(_TOO_MANY)
        return super().read(size)


class Archive:
    def __init__(self, zipped: zipfile.ZipFile) -> None:
        self._zipped = zipped
        self.names = zipped.namelist()
        if any(len(name) > _MAX_NAME for name in self.names):
            raise InvalidInput(_TOO_MANY)
        self.digests: dict[str, str] = {}  # Of the files that have been read to their end.
        self.size = sum(info.file_size for info in zipped.infolist())
        self.bytes_read = 0

    @classmethod
    @contextmanager
    def open(cls, path: Path) -> Iterator[Self]:
        with _BoundedFile(path) as file, zipfile.ZipFile(file) as zipped:
            yield cls(zipped)

    def text(self, name: str) -> str:
        data = bytearray()
        for piece in self.pieces(name):
            if len(data := data + piece) > _MAX_SMALL_FILE:
                raise InvalidInput(f"It is larger than {_MAX_SMALL_FILE:,} bytes.")
        return data.decode()

    def lines(self, name: str) -> Iterator[bytearray]:
        line = bytearray()
        for piece in self.pieces(name):
            *ends, rest = piece.split(b"\n")
            for end in ends:
                line += end
                yield line
                line = bytearray()
            line += rest
            if len(line) > MAX_LINE_BYTES:
                raise InvalidInput(f"It has a line of over {MAX_LINE_BYTES:,} bytes.")
        if line:
            yield line

    def pieces(self, name: str) -> Iterator[bytes]:
        # The other methods unpack a whole block at once, whatever size is asked for.
        method = self._zipped.getinfo(name).compress_type
        if method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InvalidInput("It is compressed with something other than deflate.")
        digest = hashlib.sha256()
        with self._zipped.open(name) as file:
            while piece := file.read(_CHUNK):
                digest.update(piece)
                self.bytes_read += len(piece)
                yield piece
        self.digests[name] = digest.hexdigest()
