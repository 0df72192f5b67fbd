"""What the feed needs beside the ledger, and the webhooks that deliver it."""

from sqlmodel import SQLModel

from store.db.erasure_rules import ErasureRule
from store.db.tables.base import big

_NO_CONTENT = "It holds nothing of a conversation or a user."


class FeedCheckpoint(SQLModel, table=True):
    """A checkpoint as it was first signed. They are kept once a tenant has used its feed."""

    __tablename__ = "feed_checkpoints"
    __erasure__ = ErasureRule(stays=_NO_CONTENT, plain="note")

    tenant: int = big(key=True)
    size: int = big(key=True)
    signed_at: int = big()
    note: str


class Webhook(SQLModel, table=True):
    __tablename__ = "webhooks"
    __erasure__ = ErasureRule(stays=_NO_CONTENT, plain="origin url secret types after last_error")

    tenant: int = big(key=True)
    id: int = big(key=True)
    created_at: int = big()
    next_leaf: int = big(0)  # The ledger's size when it last had nothing left to deliver.
    due_at: int | None = big(0)  # When its back-off ends. None once the receiver has answered 410.
    leased_until: int = big(0)  # Each holder writes a new value, which fences the one before.
    delivered_at: int | None = big(None)
    failing_since: int | None = big(None)
    failures: int = 0  # In a row.
    origin: str
    url: bytes  # Encrypted with the key file, as a path may hold a token.
    secret: bytes  # Likewise.
    types: str  # Separated by commas. Empty for all.
    after: str  # Its cursor in the feed.
    last_error: str = ""
