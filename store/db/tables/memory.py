"""The memory tool's files.

Each piece of text is stored once, under the conversation that wrote it, and a version only points
at pieces. So erasing a conversation removes its words from every version, and no version moves.
"""

import sqlalchemy as sa
from sqlmodel import SQLModel

from store.db.erasure_rules import ErasureRule
from store.db.tables.base import big, encrypted, encrypted_text, hashed, key, partial_index


class MemoryVersion(SQLModel, table=True):
    """One write to a folder. It holds no content, and outlives its writer's erasure."""

    __tablename__ = "memory_versions"
    __erasure__ = ErasureRule(
        conversation="conversation", user="user", unless_alive="writer", plain="command pieces"
    )
    __table_args__ = (
        sa.Index("memory_versions_by_conversation", "conversation"),
        sa.Index("memory_versions_by_writer", "writer", "number"),
        partial_index("memory_files", "tenant", "user", "conversation", where="is_current = 1"),
    )

    tenant: int = big(key=True)
    user: str = hashed(key=True)  # Empty in a conversation's own folder.
    conversation: int = big(key=True)  # 0 in a user's folder.
    number: int = key()  # Counts the folder's writes. Two writers who take the same one collide.
    writer: int = big()
    created_at: int = big()
    file: int  # The version that created the file, or gave it this path.
    is_current: int = 0
    command: str
    pieces: bytes | None  # None where the file was removed.


class MemoryText(SQLModel, table=True):
    """What the writer of a version typed: the path, and the text that it added."""

    __tablename__ = "memory_texts"
    __erasure__ = ErasureRule(conversation="conversation")
    __table_args__ = (
        sa.Index("memory_texts_by_conversation", "conversation"),
        sa.Index("memory_texts_by_file", "tenant", "user", "owner", "file"),
    )

    tenant: int = big(key=True)
    user: str = hashed(key=True)
    owner: int = big(key=True)  # The version's `conversation`.
    number: int = key()
    conversation: int = big()  # The version's `writer`.
    file: int
    path: str = encrypted_text()
    text: bytes = encrypted()
