"""The plain files within folders, archives and compressed files."""

import bz2
import gzip
import lzma
import os
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, BinaryIO, NamedTuple

import zstandard

from store.errors import InvalidInput
from store.records.temporary_files import encrypted_file

_CHUNK_BYTES = 1 << 20
_MAX_DEPTH = 4  # A .tar.gz of .gz files has three layers.
_DAMAGE = (
    *(OSError, EOFError, zlib.error, lzma.LZMAError, zstandard.ZstdError),
    *(tarfile.TarError, zipfile.BadZipFile, InvalidInput),
    RuntimeError,  # A zip with a password, or of an unknown method.
)


class PlainFile(NamedTuple):
    name: str
    content: BinaryIO | None  # Seekable, and open until the next file is asked for.
    fault: str = ""  # Why there is no content.


class Unpacker:
    """Unpacks to temporary files, one at a time, and up to `limit` bytes in all."""

    def __init__(self, limit: int | None = None) -> None:
        self._limit = limit
        self._written = 0

    def path(self, path: Path, above: frozenset[Path] = frozenset()) -> Iterator[PlainFile]:
        """Each file at or below `path`."""
        name = path.as_posix().encode(errors="replace").decode()
        try:
            if not path.is_dir():
                if above and not path.is_file():
                    raise InvalidInput("it is not a regular file")
                with path.open("rb") as file:
                    yield from self.file(file, name)
            elif (real := path.resolve()) not in above:  # Or it links to a folder being read.
                children = sorted(path.iterdir())
                if not (children or above):
                    raise InvalidInput("the folder is empty")
                for child in children:
                    yield from self.path(child, above | {real})
        except (OSError, InvalidInput) as error:
            yield _unreadable(name, error)

    def file(self, file: BinaryIO, name: str, depth: int = 0) -> Iterator[PlainFile]:
        """The file itself, or what it holds."""
        if not file.seekable():
            with encrypted_file() as copy:
                shutil.copyfileobj(file, copy)
                copy.seek(0)
                yield from self.file(copy, name, depth)
            return
        head = file.read(512)
        file.seek(0)
        opener = next(
            (how for magic, how in _DECOMPRESSORS.items() if head.startswith(magic)), None
        )
        is_zip, is_tar = head.startswith(b"PK\x03\x04"), head[257:263] in (b"ustar\0", b"ustar ")
        if not (opener or is_zip or is_tar):
            yield PlainFile(name, file)
            return
        try:
            if depth == _MAX_DEPTH:
                raise InvalidInput(f"it is packed more than {_MAX_DEPTH} times")
            if opener:
                with self._copy(opener(file)) as copy:
                    yield from self.file(copy, name, depth + 1)
                return
            for member, content in _zipped(file) if is_zip else _tarred(file):
                path = f"{name}/{member}".encode(errors="replace").decode() if name else member
                if content is None:
                    yield PlainFile(path, None, "cannot be read: it is not a regular file.")
                    continue
                with content, self._copy(content) as copy:
                    yield from self.file(copy, path, depth + 1)
        except _DAMAGE as error:
            yield _unreadable(name, error)

    @contextmanager
    def _copy(self, source: IO[bytes]) -> Iterator[BinaryIO]:
        with encrypted_file() as copy:
            while chunk := source.read(_CHUNK_BYTES):
                self._written += copy.write(chunk)
                if self._limit and self._written > self._limit:
                    raise InvalidInput(
                        f"it unpacks to more than {self._limit:,} bytes. Use `onrecord import`"
                    )
            copy.seek(0)
            yield copy


class _Zstandard:
    """Reads every frame. The library's own reader takes a file that is cut short for whole."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._frame = zstandard.ZstdDecompressor().decompressobj()

    def read(self, size: int) -> bytes:
        while piece := self._file.read(1024):  # Small, since one piece may grow 30,000 times.
            if self._frame.eof:
                self._frame = zstandard.ZstdDecompressor().decompressobj()
            data = self._frame.decompress(piece)
            self._file.seek(-len(self._frame.unused_data), os.SEEK_CUR)
            if data:
                return data
        if not self._frame.eof:
            raise EOFError("the compressed file is cut short")
        return b""


_DECOMPRESSORS: dict[bytes, Callable[[BinaryIO], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
    b"\x28\xb5\x2f\xfd": _Zstandard,
}


def _zipped(file: BinaryIO) -> Iterator[tuple[str, IO[bytes] | None]]:
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            if not member.is_dir():
                yield member.filename, archive.open(member)


def _tarred(file: BinaryIO) -> Iterator[tuple[str, IO[bytes] | None]]:
    with tarfile.open(fileobj=file, mode="r:", errors="replace") as archive:
        for member in archive:
            if not member.isdir():
                yield member.name, archive.extractfile(member) if member.isfile() else None


def _unreadable(name: str, error: Exception) -> PlainFile:
    return PlainFile(name, None, f"cannot be read: {getattr(error, 'strerror', None) or error}.")
