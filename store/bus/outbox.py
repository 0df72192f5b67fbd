"""What a process has yet to send to Redis. It is bounded: when full, the oldest goes first."""

from collections import deque
from dataclasses import dataclass

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_MAX_SIGNALS = 10_000
_WRITE_OVERHEAD = 300  # Roughly what Python spends on holding a write, beyond its frames.

Chunk = tuple[str, int, list[bytes]]  # A log, and consecutive frames with the number of the first.


@dataclass(slots=True)
class LogAppend:
    """Frames for a log, and how long the log lives from then on."""

    log: str
    index: int
    frames: list[bytes]
    topic: str | None
    seconds: int
    cipher: AESGCM | None = None  # Needed if there are frames.

    @property
    def size(self) -> int:
        return _WRITE_OVERHEAD + sum(map(len, self.frames))


class Outbox:
    def __init__(self, max_bytes: int) -> None:
        self.writes: deque[LogAppend] = deque()
        self.signals: deque[tuple[str, str]] = deque(maxlen=_MAX_SIGNALS)
        self._max_bytes = max_bytes
        self._size = 0

    def __bool__(self) -> bool:
        return bool(self.writes or self.signals)

    def add(self, write: LogAppend) -> None:
        self.writes.append(write)
        self._size += write.size
        while self._size > self._max_bytes:
            self._size -= self.writes.popleft().size

    def extend(self, later: "Outbox") -> None:
        self.signals += later.signals
        for write in later.writes:
            self.add(write)

    def drop(self, prefix: str) -> None:
        self.writes = deque(write for write in self.writes if not write.log.startswith(prefix))
        self._size = sum(write.size for write in self.writes)

    def chunks(self, max_frames: int) -> list[Chunk]:
        """The writes, with those that are consecutive joined to save commands."""
        chunks = []
        latest: dict[str, tuple[int, list[bytes]]] = {}
        for write in self.writes:
            first, frames = latest.get(write.log, (0, []))
            for index, frame in enumerate(write.frames, write.index):
                if not 0 < len(frames) < max_frames or index != first + len(frames):
                    first, frames = latest[write.log] = index, []
                    chunks.append((write.log, first, frames))
                frames.append(frame)
        return chunks
