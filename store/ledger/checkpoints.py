"""A tree's size and root as signed text that can be kept anywhere.

The format is C2SP's tlog-checkpoint inside a signed-note, with Ed25519, so that other transparency
tools can check it. A checkpoint is trusted only as `verify` returns it.
"""

import re
from base64 import b64decode, b64encode
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import sha256
from typing import Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from store.errors import InvalidInput

_ED25519 = b"\x01"
MAX_NOTE_LENGTH = 1_100_000  # The format demands room for 16 signatures, which may be 50 KB each.
_NAME = r"[^\s+\x00-\x1f]+"
_LINE = r"[^\x00-\x1f]+"
_BASE64 = r"[A-Za-z0-9+/]"
_KEY = re.compile(rf"({_NAME})\+[0-9a-f]{{8}}\+({_BASE64}{{44}})")
_BODY = re.compile(rf"({_LINE})\n(0|[1-9][0-9]{{0,18}})\n({_BASE64}{{43}}=)\n(?:{_LINE}\n)*")
_SIGNATURE = re.compile(rf"— ({_NAME}) ((?:{_BASE64}{{4}})+(?:{_BASE64}{{2}}==|{_BASE64}{{3}}=)?)")


@dataclass(frozen=True, slots=True)
class Checkpoint:
    origin: str  # Names the log.
    size: int
    root: bytes


@dataclass(frozen=True, slots=True)
class VerifierKey:
    """A named public key. `str` gives its `name+id+key` form."""

    name: str
    public: bytes

    @classmethod
    def of(cls, name: str, key: Ed25519PrivateKey) -> Self:
        if not re.fullmatch(_NAME, name):
            raise InvalidInput(f"A key's name cannot be empty or hold spaces or '+': {name!r}.")
        return cls(name, key.public_key().public_bytes_raw())

    @classmethod
    def parse(cls, text: str) -> Self:
        text = _normalize(text)
        if match := _KEY.fullmatch(text):
            key = cls(match[1], b64decode(match[2])[1:])
            if str(key) == text:
                return key
        raise InvalidInput(
            "This is not an Ed25519 verifier key (name+id+key). Copy it again, whole."
        )

    @property
    def id(self) -> bytes:
        return sha256(self.name.encode() + b"\n" + _ED25519 + self.public).digest()[:4]

    def __str__(self) -> str:
        return f"{self.name}+{self.id.hex()}+{b64encode(_ED25519 + self.public).decode()}"


def sign(checkpoint: Checkpoint, key: Ed25519PrivateKey, name: str | None = None) -> str:
    """The checkpoint as a signed note. The key's name is the origin unless another is given."""
    body = f"{checkpoint.origin}\n{checkpoint.size}\n{b64encode(checkpoint.root).decode()}\n"
    if _parse_body(body) != checkpoint:
        raise InvalidInput("A checkpoint's origin must be one line.")
    return sign_text(body, name or checkpoint.origin, key)


def sign_text(text: str, name: str, *keys: Ed25519PrivateKey) -> str:
    """Sign any text as a note. Only a checkpoint's second line may be a number."""
    signatures = (VerifierKey.of(name, key).id + key.sign(text.encode()) for key in keys)
    return f"{text}\n" + "".join(f"— {name} {b64encode(each).decode()}\n" for each in signatures)


def text_of(note: str) -> str:
    """A note's text, without checking its signatures."""
    return _split(note)[0]


def parse(note: str) -> Checkpoint:
    """The checkpoint in a note, without checking its signatures."""
    return _parse_body(text_of(note))


def verify(note: str, keys: Iterable[VerifierKey]) -> Checkpoint | None:
    """The checkpoint, if one of these keys signed it. Its origin is the caller's to check."""
    checkpoint = parse(note)
    return checkpoint if signed_by(note, keys) else None


def signed_by(note: str, keys: Iterable[VerifierKey]) -> list[VerifierKey]:
    """Those of the keys that signed a note; none if a signature in one's name is false."""
    body, signatures = _split(note)
    known = {(key.name, key.id): key for key in keys}
    signers = []
    for name, signature in signatures:
        if key := known.get((name, signature[:4])):
            try:
                Ed25519PublicKey.from_public_bytes(key.public).verify(signature[4:], body.encode())
            except InvalidSignature:
                return []
            signers.append(key)
    return signers


def _normalize(text: str) -> str:
    """Undo what editors and mail do to a saved text. A note can hold none of these itself."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n").strip()


def _split(note: str) -> tuple[str, list[tuple[str, bytes]]]:
    if len(note) > MAX_NOTE_LENGTH:
        raise InvalidInput(f"This is no checkpoint: it is over {MAX_NOTE_LENGTH:,} characters.")
    body, blank_line, lines = _normalize(note).rpartition("\n\n")
    matches = [_SIGNATURE.fullmatch(line) for line in lines.split("\n")]
    if not blank_line or not all(matches):
        raise InvalidInput(
            "A checkpoint ends with a blank line and then '— name signature' lines, in UTF-8."
            " This one does not: copy it again, whole."
        )
    return body + "\n", [(match[1], b64decode(match[2])) for match in matches if match]


def _parse_body(body: str) -> Checkpoint:
    match = _BODY.fullmatch(body)
    if not match:
        raise InvalidInput("A checkpoint starts with three lines: origin, size and base64 root.")
    return Checkpoint(match[1], int(match[2]), b64decode(match[3]))
