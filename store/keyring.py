"""The key file. Its signing and encryption keys are never in the database."""

import hashlib
import hmac
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from store.errors import Misconfigured

_NONCE_BYTES = 12


class Keyring(msgspec.Struct, frozen=True, omit_defaults=True):
    signing: bytes  # An Ed25519 seed.
    token: bytes  # Copied into the database as a lookup key, so it must authenticate nothing.
    encryption: bytes
    handovers: list[str] = []  # One for each rotation. Of a retired key, only this remains.
    name: str = ""  # The ledgers' name, if these keys replace lost ones.
    is_recovering: bool = False  # Until `onrecord recover-keys` has finished.

    def __repr__(self) -> str:
        return f"Keyring({self.fingerprint})"

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return msgspec.json.decode(path.read_bytes(), type=cls)
        except (OSError, msgspec.DecodeError) as error:
            raise Misconfigured(f"The key file {path} cannot be read: {error}") from None

    @classmethod
    def generate(cls) -> Self:
        return cls(secrets.token_bytes(32), secrets.token_bytes(32), secrets.token_bytes(32))

    @classmethod
    def create(cls, path: Path, keyring: Self | None = None) -> Self:
        """Make the file, unless another process got there first."""
        with (keyring or cls.generate())._draft(path) as draft, suppress(FileExistsError):
            os.link(draft, path)
        return cls.read(path)

    def overwrite(self, path: Path) -> None:
        with self._draft(path.resolve()) as draft:
            draft.replace(path.resolve())

    @contextmanager
    def _draft(self, path: Path) -> Iterator[Path]:
        """A copy beside `path` with mode 0600, to be put in place whole or not at all."""
        try:
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            descriptor, name = tempfile.mkstemp(dir=path.parent)
            try:
                with os.fdopen(descriptor, "wb") as file:
                    file.write(msgspec.json.encode(self))
                    file.flush()
                    os.fsync(descriptor)
                yield Path(name)
            finally:
                Path(name).unlink(missing_ok=True)
            _sync_folder(path.parent)
        except OSError as error:
            raise Misconfigured(f"The key file {path} cannot be written: {error}") from None

    @property
    def fingerprint(self) -> str:
        """Names the keys that never change, without revealing them."""
        return hashlib.sha256(b"onrecord keyring\n" + self.token + self.encryption).hexdigest()[:32]

    @staticmethod
    def name_for(fingerprint: str) -> str:
        """The name of the ledgers of an installation that began with these keys."""
        return f"onrecord/{fingerprint[:12]}"

    def authenticate(self, message: bytes) -> bytes:
        """A code for `message` that takes the key file to work out."""
        key = hmac.digest(self.encryption, b"onrecord authentication", "sha256")
        return hmac.digest(key, message, "sha256")

    def encrypt(self, secret: str, context: str) -> bytes:
        nonce = secrets.token_bytes(_NONCE_BYTES)
        return nonce + AESGCM(self.encryption).encrypt(nonce, secret.encode(), context.encode())

    def decrypt(self, sealed: bytes, context: str) -> str | None:
        """None if it was encrypted with a key file that has been lost, or is damaged."""
        nonce, text = sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:]
        try:
            return AESGCM(self.encryption).decrypt(nonce, text, context.encode()).decode()
        except InvalidTag:
            return None


def _sync_folder(folder: Path) -> None:
    """Otherwise a power cut could keep a database that needs the keys, and lose their file."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
