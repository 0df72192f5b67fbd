"""Ledger events: one for each change, chained, holding salted commitments and no content.

Without the salt a commitment says nothing of its record, so erasure can delete both and leave
every hash standing.
"""

import hashlib
import hmac
from collections.abc import Sequence

import msgspec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.hmac import HMAC

GENESIS = bytes(32)


class Entry(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """A commitment to one record, such as the request of call 12."""

    kind: str
    subject: int
    commitment: bytes


def commit(salt: bytes, kind: str, subject: int, record: bytes) -> Entry:
    return Entry(kind, subject, hmac.digest(salt, _message(kind, subject, record), "sha256"))


class Committer:
    """Makes many commitments under one salt, at half the cost of `commit`."""

    def __init__(self, salt: bytes) -> None:
        self._keyed = HMAC(salt, SHA256())

    def commitment(self, kind: str, subject: int, record: bytes) -> bytes:
        state = self._keyed.copy()
        state.update(_message(kind, subject, record))
        return state.finalize()


def _message(kind: str, subject: int, record: bytes) -> bytes:
    return b"%b %d\n%b" % (kind.encode(), subject, record)


def event_text(
    chain: int, seq: int, at: int, actor: str, head: int, previous: bytes, entries: Sequence[Entry]
) -> bytes:
    """The bytes that an event's hash is taken over."""
    lines = [f"{entry.kind} {entry.subject} {entry.commitment.hex()}\n" for entry in entries]
    return text_of(f"{chain:016x}", seq, at, actor, head, previous.hex(), lines)


def text_of(
    chain: str, seq: int, at: int, actor: str, head: int, previous: str, lines: Sequence[str]
) -> bytes:
    """Like `event_text`, from fields that are in hex already, and a line for each entry."""
    return (
        f"onrecord/event/v1\nchain {chain}\nseq {seq}\nat {at}\nactor {actor}\nhead {head}\n"
        f"previous {previous}\n{''.join(lines)}"
    ).encode()


def event_hash(text: bytes) -> bytes:
    return hashlib.sha256(text).digest()
