"""Sessions of Claude Code and the Agent SDK. Each transcript is one conversation."""

import sqlalchemy as sa
from sqlmodel import SQLModel

from store.db.erasure_rules import ErasureRule
from store.db.tables.base import big, encrypted, encrypted_text, hashed, key, partial_index


class AgentSession(SQLModel, table=True):
    """The main transcript of a session, or with a `subpath` that of one sub-agent."""

    __tablename__ = "agent_sessions"
    __erasure__ = ErasureRule(conversation="conversation", plain="tip")
    __table_args__ = (
        sa.Index("agent_sessions_by_project", "tenant", "project_hash", "conversation"),
        sa.Index("agent_sessions_by_session", "tenant", "session_hash"),
        partial_index("agent_sessions_due", "due_at", where="due_at IS NOT NULL"),
    )

    conversation: int = big(key=True)
    tenant: int = big()
    updated_at: int = big()
    due_at: int | None = big(None)  # When to stop waiting for the rest of a reply.
    entries: int = 0
    placed: int = 0  # The entries up to this one have become messages and calls.
    calls_read: int = 0  # The conversation's calls up to this one have their marks.
    summarised: int = 0  # How many entries `summary` covers.
    project: str = encrypted_text()
    project_hash: str = hashed(of="project")
    session: str = encrypted_text()
    session_hash: str = hashed(of="session")
    subpath: str = encrypted_text("")
    summary: bytes = encrypted(b"")  # The SDK's own digest of the entries, for its lists.
    tip: bytes = b""  # The EntryPosition after the last entry that was placed.


class EntryBatch(SQLModel, table=True):
    """A session's entries `first` to `last`, as the lines that they arrived in."""

    __tablename__ = "entry_batches"
    __erasure__ = ErasureRule(conversation="conversation", in_batches=True)

    conversation: int = big(key=True)
    last: int = key()
    first: int
    data: bytes = encrypted()  # Compressed.


class EntryMark(SQLModel, table=True):
    """Says that a session has an entry or a response, and where that stands among its messages."""

    __tablename__ = "entry_marks"
    __erasure__ = ErasureRule(conversation="conversation", in_batches=True, plain="position")

    conversation: int = big(key=True)
    digest: int = big(key=True)  # A keyed hash of its id.
    position: bytes  # Empty until it has been placed.
