"""Compressing what is stored."""

import threading

import zstandard

from store.errors import Corrupt


class _Contexts(threading.local):
    """Each thread's zstd contexts. Making one costs more than compressing a message."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
        self.decompressor = zstandard.ZstdDecompressor()
        self.wrapper = zstandard.ZstdCompressor(level=-100)  # It does little more than copy.
        self.chain_decompressor = zstandard.ZstdDecompressor()


_contexts = _Contexts()


def compress(data: bytes) -> bytes:
    return _contexts.compressor.compress(data)


def decompress(data: bytes) -> bytes:
    try:
        return _contexts.decompressor.decompress(data)
    except zstandard.ZstdError as error:
        raise Corrupt(f"Stored content is damaged ({error}). Run `onrecord verify`.") from None


def decompress_difference(data: bytes, earlier: bytes) -> bytes:
    """Decompress what was compressed with `earlier` as its dictionary.

    A dictionary needs a context of its own, which costs ten times the work. A chain does not.
    """
    first = _contexts.wrapper.compress(earlier)
    try:
        return _contexts.chain_decompressor.decompress_content_dict_chain([first, data])
    except (zstandard.ZstdError, ValueError) as error:
        _contexts.chain_decompressor = zstandard.ZstdDecompressor()  # It may point into `earlier`.
        raise Corrupt(f"A call's record is damaged ({error}). Run `onrecord verify`.") from None
