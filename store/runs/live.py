"""Where a call's live events are found on the bus. Each attempt has a log of its own."""

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from store.db import Database

END = b""  # The last frame of a log, written once the call's outcome is on record.


def prefix(conversation: int) -> str:
    return f"{conversation:016x}:"


def attempt(started_at: int) -> int:
    """A number that tells a call from one that had its number before a failover."""
    return started_at % 10**9


def log(conversation: int, call: int, attempt: int) -> str:
    """The name of the log, and of the topic that announces new frames in it."""
    return f"{prefix(conversation)}{call}.{attempt}"


async def cipher(database: Database, conversation: int) -> AESGCM | None:
    """What a conversation's logs are encrypted with: its data key. None if it has been erased.

    Whoever has just read or changed the conversation has the key at hand, so this reads nothing.
    """
    return (await database.encryption.ciphers([conversation])).get(conversation)
