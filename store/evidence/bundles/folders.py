"""A folder of memory files as its writes left it, for the report. Texts wait in a file."""

import os
from collections.abc import Iterator
from typing import IO

from store.evidence.history.shapes import MemoryWrite
from store.memory import memory

# The conversation that wrote it was exported before it did so.
_ABSENT = "[not in this bundle]"


class FolderReplay:
    """Writes may be added in any order."""

    def __init__(self, scratch: IO[bytes]) -> None:
        self._scratch = scratch
        self.paths: dict[int, str] = {}  # This and `_latest` are by file.
        self._latest: dict[int, tuple[int, list[memory.Stretch] | None]] = {}
        self._texts: dict[int, tuple[int, int] | None] = {}  # By version: place and size.

    def add(self, write: MemoryWrite) -> None:
        if write.version > self._latest.get(write.file, (0,))[0]:
            self._latest[write.file] = (write.version, write.pieces)
        if write.path is not None:
            self.paths[write.file] = write.path
        self._texts[write.version] = None
        if write.text is not None:
            place = self._scratch.seek(0, os.SEEK_END)
            self._texts[write.version] = (place, self._scratch.write(write.text.encode()))

    def files(self) -> Iterator[tuple[str, str]]:
        """Each file's path and text."""
        for file, path in sorted(self.paths.items(), key=lambda pair: pair[1]):
            if (layout := self._latest.get(file, (0, None))[1]) is not None:
                yield path, self._text(layout)

    def _text(self, layout: list[memory.Stretch]) -> str:
        texts = {0: memory.ERASED}
        for version in {version for version, _, _ in layout} - {0}:
            if version not in self._texts:
                return _ABSENT
            if stored := self._texts[version]:
                self._scratch.seek(stored[0])
                texts[version] = self._scratch.read(stored[1]).decode()
        return "".join(piece.text for piece in memory.pieces_of(layout, texts))
