"""Files of the model API's Files API, and the conversations that refer to them."""

import sqlalchemy as sa
from sqlmodel import SQLModel

from store.db.erasure_rules import ErasureRule
from store.db.tables.base import big, encrypted, encrypted_text, hashed, partial_index


class FileState:
    RECEIVING = "receiving"  # From the application. Nothing has gone upstream.
    SENDING = "sending"  # Whole, and on its way to the model API.
    CREATED = "created"  # By one of the API's tools, and not copied so far.
    STORED = "stored"
    ERASED = "erased"


class FileLife:
    """How long a file lasts, unless it is erased by itself or with its owner."""

    WITH_CONVERSATIONS = 0
    KEPT = 1  # Until the application deletes it, as it asked.
    NO_OWNER = 2  # As long, since it may be the application's. But it may be a person's too.


class FileRow(SQLModel, table=True):
    """A file. Its row outlives erasure, so that its id never passes for one uploaded directly."""

    __tablename__ = "files"
    __erasure__ = ErasureRule(
        stays="`store.retention.files` empties it, since a held conversation may refer to it.",
        plain="file_id state upstream workspace",
    )
    __table_args__ = (
        partial_index("files_by_id", "file_hash", "tenant", where="file_hash <> ''", unique=True),
        partial_index("files_by_user", "tenant", "user_hash", where="user_hash <> ''"),
        partial_index("files_due", "due_at", where="due_at IS NOT NULL"),
        sa.Index("files_by_age", "tenant", "state", "created_at", "key_id"),
    )

    key_id: int = big(key=True)  # Its data key, which also owns the references to its parts.
    tenant: int = big()
    created_at: int = big()
    seq: int = big(0)  # Of the journal entry that commits to it.
    uses: int = big(0)  # Raised with each use, so that an erasure that missed one cannot commit.
    due_at: int | None = big(None)  # When a worker is to look at it.
    keep: int = FileLife.WITH_CONVERSATIONS
    state: str
    upstream: str  # What is known of the model API's copy: a `store.files.files.UpstreamCopy`.
    workspace: str = ""
    file_id: str = ""  # The model API's. Empty until that has answered.
    file_hash: str = hashed(of="file_id")
    user: str = encrypted_text("", under="key_id")
    user_hash: str = hashed(of="user")
    detail: bytes = encrypted(b"", under="key_id")  # As in its journal entry.
    parts: bytes = encrypted(b"", under="key_id")  # The placeholders of shared values, in order.


class FileUse(SQLModel, table=True):
    """A file id that a conversation refers to, whether or not the file is on record."""

    __tablename__ = "file_uses"
    __erasure__ = ErasureRule(stays="A receipt says what became of a conversation's files.")
    __table_args__ = (sa.Index("file_uses_by_file", "file_hash"),)

    conversation: int = big(key=True)
    file_hash: str = hashed(key=True)


class ContainerOwner(SQLModel, table=True):
    """The tenant of a code execution container, or of a custom skill that is loaded into one."""

    __tablename__ = "container_owners"
    __erasure__ = ErasureRule(stays="The model API keeps a container after its conversation.")

    id_hash: str = hashed(key=True)
    tenant: int = big(key=True)
