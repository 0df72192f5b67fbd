"""Values that a tenant stores once: prompts, tool definitions and large attachments."""

import sqlalchemy as sa
from sqlmodel import SQLModel

from store.db.erasure_rules import ErasureRule
from store.db.tables.base import big, encrypted, key


class SharedValue(SQLModel, table=True):
    __tablename__ = "shared_values"
    __erasure__ = ErasureRule(
        stays="It goes, with its key, after its last reference.", plain="digest"
    )

    key_id: int = big()
    digest: bytes = key()  # A keyed hash of the tenant and the value.
    data: bytes = encrypted(under="key_id")  # Compressed.


class SharedReference(SQLModel, table=True):
    """A use of a value. The foreign key decides a race between adding it and deleting the value."""

    __tablename__ = "shared_references"
    __erasure__ = ErasureRule(
        stays="It is released with its conversation or token.", plain="digest"
    )
    __table_args__ = (
        sa.ForeignKeyConstraint(["digest"], ["shared_values.digest"], "shared_references_value"),
        sa.Index("shared_references_by_value", "digest"),
    )

    owner: int = big(key=True)  # The id of a conversation, or of a user token's data key.
    digest: bytes = key()


class SharedRelease(SQLModel, table=True):
    """A deleted reference, until its value has been found to be in use or has been deleted."""

    __tablename__ = "shared_releases"
    __erasure__ = ErasureRule(stays="The sweep after an erasure deletes it.", plain="digest")

    owner: int = big(key=True)
    digest: bytes = key()
