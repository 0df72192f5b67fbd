"""Compressing what is stored."""

import threading

import zstandard

from store.errors import Corrupt


class _Contexts(threading.local):
    """Each thread's zstd contexts. Making one costs more than compressing a message."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
        self.decompressor = zstandard.ZstdDecompressor()


_contexts = _Contexts()


def compress(data: bytes) -> bytes:
    return _contexts.compressor.compress(data)


def decompress(data: bytes) -> bytes:
    try:
        return _contexts.decompressor.decompress(data)
    except zstandard.ZstdError as error:
        raise Corrupt(f"Stored content is damaged ({error}). Run `onrecord verify`.") from None
