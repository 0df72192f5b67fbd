"""The master key that ONRECORD_MASTER_KEY names: a file, a key in AWS KMS, or none."""

import base64
import hashlib
import os
from contextlib import closing
from pathlib import Path
from typing import Any, Protocol

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from store.errors import Misconfigured, Unavailable

NONE = "none"

_PURPOSE = "onrecord wrapping key"
_NONCE_BYTES = 12
_OTHER_KMS_KEY = ("IncorrectKeyException", "InvalidCiphertextException")
_KMS_FAULTS = ("ThrottlingException", "KMSInternalException", "DependencyTimeoutException")


class MasterKey(Protocol):
    """Both methods can block, so call them in a thread."""

    name: str  # For messages. It gives nothing away.

    def encrypt(self, secret: bytes) -> bytes: ...

    def decrypt(self, encrypted: bytes) -> bytes | None:
        """None if another master key encrypted it."""


def load(setting: str | None) -> MasterKey | None:
    if setting is None or setting == NONE:
        return None
    kind, _, place = setting.partition(":")
    return FileMasterKey(Path(place)) if kind == "file" else KmsMasterKey(place)


class AesMasterKey:
    def __init__(self, key: bytes, name: str) -> None:
        self._cipher = AESGCM(key)
        self.name = name

    def encrypt(self, secret: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, secret, _PURPOSE.encode())

    def decrypt(self, encrypted: bytes) -> bytes | None:
        nonce, data = encrypted[:_NONCE_BYTES], encrypted[_NONCE_BYTES:]
        try:
            return self._cipher.decrypt(nonce, data, _PURPOSE.encode())
        except InvalidTag:
            return None


class FileMasterKey(AesMasterKey):
    def __init__(self, path: Path) -> None:
        try:
            key = base64.b64decode(path.expanduser().read_bytes().strip(), validate=True)
        except OSError as error:  # Without the path, in case the key was put in its place.
            reason = error.strerror
            raise Misconfigured(
                f"A master key's file cannot be read: {reason}. Check the path in"
                " ONRECORD_MASTER_KEY, and in ONRECORD_PREVIOUS_MASTER_KEY if that is set."
            ) from None
        except ValueError:
            key = b""
        if len(key) != 32:
            raise Misconfigured(
                f"{path} is no master key: it must hold 32 random bytes in base64."
                " `openssl rand -base64 32` makes one."
            )
        fingerprint = hashlib.sha256(b"onrecord master key\n" + key).hexdigest()[:8]
        super().__init__(key, f"file:{path} (fingerprint {fingerprint})")


class KmsMasterKey:
    """Credentials and the endpoint are boto3's to find. So is the region, unless an ARN has it."""

    def __init__(self, key: str) -> None:
        self._key = key
        self.name = f"aws-kms:{key}"

    def encrypt(self, secret: bytes) -> bytes:
        return bytes(self._call("encrypt", Plaintext=secret)["CiphertextBlob"])

    def decrypt(self, encrypted: bytes) -> bytes | None:
        return self._call("decrypt", CiphertextBlob=encrypted).get("Plaintext")

    def _call(self, operation: str, **arguments: bytes) -> dict[str, Any]:
        try:
            import boto3
            from botocore import config, exceptions
        except ImportError:
            raise Misconfigured(
                "A master key in AWS KMS needs boto3. Run `pip install '.[aws]'` in a clone."
            ) from None
        arn = self._key.split(":")
        region = arn[3] if len(arn) > 5 else os.environ.get("AWS_REGION")
        limits = config.Config(connect_timeout=5, read_timeout=10, retries={"mode": "standard"})
        try:
            with closing(boto3.Session().client("kms", region, config=limits)) as client:
                call, context = getattr(client, operation), {"purpose": _PURPOSE}
                return dict(call(KeyId=self._key, EncryptionContext=context, **arguments))
        except exceptions.ClientError as error:
            code = error.response["Error"].get("Code")
            if operation == "decrypt" and code in _OTHER_KMS_KEY:
                return {}
            kind = Unavailable if code in _KMS_FAULTS else Misconfigured
            raise kind(f"The master key {self.name} cannot be used: {error}") from None
        except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
            raise Unavailable(f"AWS KMS is not available ({error}). Try again.") from None
        except (exceptions.BotoCoreError, ValueError) as error:
            raise Misconfigured(f"The master key {self.name} cannot be used: {error}") from None
