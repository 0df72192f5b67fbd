"""Hashes that match a gateway request to its conversation, and an import to an earlier one.

Each value is a hash of content under a secret of the tenant's, so it is erased like content.
"""

import sqlalchemy as sa
from sqlmodel import SQLModel

from store.db.erasure_rules import ErasureRule
from store.db.tables.base import big, key, partial_index


class ReplyMark(SQLModel, table=True):
    """A reply by which a later request can be recognised."""

    __tablename__ = "replies"
    __erasure__ = ErasureRule(conversation="conversation")
    __table_args__ = (
        sa.Index("replies_by_content", "gist", "prompt", "signature"),
        partial_index("replies_by_thread", "thread", where="thread IS NOT NULL"),
    )

    conversation: int = big(key=True)
    gist: int = big()
    prompt: int = big()  # Of the message before it.
    signature: int = big()
    thread: int | None = big(None)  # Of the response's id, where the API holds a thread under it.
    call: int = key()


class Imported(SQLModel, table=True):
    __tablename__ = "imported"
    __erasure__ = ErasureRule(conversation="conversation", plain="fingerprint")
    __table_args__ = (sa.Index("imported_by_conversation", "conversation"),)

    conversation: int = big()
    fingerprint: bytes = key()
