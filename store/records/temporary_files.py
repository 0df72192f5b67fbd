"""Temporary files that are encrypted under a key which only this process's memory holds."""

import io
import os
import tempfile
from typing import Any, BinaryIO, cast

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

_AES_BLOCK_BYTES = 16
_BUFFER_BYTES = 1 << 18


def encrypted_file() -> BinaryIO:
    """A seekable file without a name.

    Overwriting a byte shows how it changed, so overwrite no content. A zip's headers are harmless.
    """
    return cast(BinaryIO, io.BufferedRandom(_EncryptedFile(), _BUFFER_BYTES))


class _EncryptedFile(io.RawIOBase):
    """Uses counter mode, in which any byte can be read without those before it."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._key = algorithms.AES(os.urandom(32))

    def readable(self) -> bool:
        return True

    writable = seekable = readable

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        data = self._crypted(self.tell(), self._file.read(len(buffer)))
        buffer[: len(data)] = data
        return len(data)

    def write(self, data: Any) -> int:
        return self._file.write(self._crypted(self.tell(), data))

    def close(self) -> None:
        super().close()
        self._file.close()

    def _crypted(self, offset: int, data: bytes) -> bytes:
        block, skipped = divmod(offset, _AES_BLOCK_BYTES)
        cipher = Cipher(self._key, modes.CTR(block.to_bytes(_AES_BLOCK_BYTES))).encryptor()
        cipher.update(bytes(skipped))
        return cipher.update(data)
