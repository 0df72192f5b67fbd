"""A zip file that is handed on while it is being written."""

import asyncio
import time
import zipfile
from collections.abc import AsyncIterable, AsyncIterator

_PIECE = 1 << 20


class _UnsentBytes(list[bytes]):
    """What has been written and not yet handed on. It cannot seek, so `zipfile` never goes back."""

    def write(self, data: bytes) -> int:
        self.append(bytes(data))
        return len(data)

    def flush(self) -> None:
        pass

    def take(self) -> bytes:
        data = b"".join(self)
        self.clear()
        return data


class ZipStream:
    """Until `end` there is no directory, so a stream that breaks off is no zip file at all."""

    def __init__(self) -> None:
        self._unsent = _UnsentBytes()
        self._zip = zipfile.ZipFile(self._unsent, "w")  # type: ignore[call-overload]

    async def add(self, name: str, parts: bytes | AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        """Add a file, and yield the zip's next bytes. Compression runs in a thread."""
        info = zipfile.ZipInfo(name, time.gmtime()[:6])
        info.compress_type, info.external_attr = zipfile.ZIP_DEFLATED, 0o600 << 16
        with self._zip.open(info, "w", force_zip64=not isinstance(parts, bytes)) as file:
            async for part in _pieces(parts) if isinstance(parts, bytes) else parts:
                await asyncio.to_thread(file.write, part)
                yield self._unsent.take()
        yield self._unsent.take()

    async def end(self) -> bytes:
        await asyncio.to_thread(self._zip.close)
        return self._unsent.take()


async def _pieces(data: bytes) -> AsyncIterator[bytes]:
    for start in range(0, len(data), _PIECE):
        yield data[start : start + _PIECE]
