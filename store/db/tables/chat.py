"""Claims on tool calls, and what people answer to replies."""

import sqlalchemy as sa
from sqlmodel import SQLModel

from store.db.erasure_rules import ErasureRule
from store.db.tables.base import big, encrypted, key


class ClaimRow(SQLModel, table=True):
    """Who may run a message's tool calls. A row that has lapsed says that somebody may have."""

    __tablename__ = "tool_claims"
    __erasure__ = ErasureRule(conversation="conversation")

    conversation: int = big(key=True)
    token: int = big()
    expires_at: int = big()
    message: int = key()
    tip: int  # The message that the next result follows.
    seconds: int


class Reaction(SQLModel, table=True):
    """Feedback on a reply, or the decision on one of its tool calls. Rows are only ever added."""

    __tablename__ = "reactions"
    __erasure__ = ErasureRule(conversation="conversation", plain="kind verdict")
    __table_args__ = (
        sa.Index("reactions_by_time", "created_at", "conversation", "number", "kind", "verdict"),
    )

    conversation: int = big(key=True)
    created_at: int = big()
    number: int = key()
    message: int
    call: int  # The call that wrote the message, or 0.
    kind: str
    verdict: str  # Empty where feedback is taken back.
    data: bytes = encrypted()
