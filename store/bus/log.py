"""What a process holds of one log: its frames from some number up to the newest."""

from dataclasses import dataclass, field

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_FRAME_OVERHEAD = 41  # What Python spends on holding a frame, beyond its bytes.


@dataclass(slots=True, eq=False)
class Log:
    name: str
    cipher: AESGCM
    first: int = 0
    end: int = 0  # The number of the frame after the last.
    frames: list[bytes] = field(default_factory=list)
    size: int = 0
    expires: float = 0

    def add(self, index: int, frames: list[bytes]) -> None:
        """Add frames numbered from `index`. If they do not join those held, they replace them."""
        if not self.first <= index <= self.end:
            self.first, self.end, self.frames, self.size = index, index, [], 0
        new = frames[self.end - index :]
        self.frames += new
        self.size += sum(map(len, new), _FRAME_OVERHEAD * len(new))
        self.end += len(new)

    def read(self, start: int, limit: int) -> list[bytes] | None:
        """Frames from `start`, or None if that one is no longer held."""
        place = start - self.first
        return self.frames[place : place + limit] if place >= 0 else None

    def trim(self, max_size: int) -> None:
        while self.size > max_size:
            self.size -= len(self.frames.pop(0)) + _FRAME_OVERHEAD
            self.first += 1
