"""Ledger events: one for each change, chained, holding salted commitments and no content.

Without the salt a commitment says nothing of its record, so erasure can delete both and leave
every hash standing.
"""

import hashlib
import hmac
from collections.abc import Sequence

import msgspec

GENESIS = bytes(32)


class Entry(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """A commitment to one record, such as the request of call 12."""

    kind: str
    subject: int
    commitment: bytes


def commit(salt: bytes, kind: str, subject: int, record: bytes) -> Entry:
    message = b"%b %d\n%b" % (kind.encode(), subject, record)
    return Entry(kind, subject, hmac.digest(salt, message, "sha256"))


def event_text(
    chain: int, seq: int, at: int, actor: str, head: int, previous: bytes, entries: Sequence[Entry]
) -> bytes:
    """The bytes that an event's hash is taken over."""
    lines = [
        "onrecord/event/v1",
        f"chain {chain:016x}",
        f"seq {seq}",
        f"at {at}",
        f"actor {actor}",
        f"head {head}",
        f"previous {previous.hex()}",
        *(f"{entry.kind} {entry.subject} {entry.commitment.hex()}" for entry in entries),
    ]
    return "\n".join(lines).encode() + b"\n"


def event_hash(text: bytes) -> bytes:
    return hashlib.sha256(text).digest()
