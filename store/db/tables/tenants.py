"""The installation, its tenants and their idempotency keys."""

import sqlalchemy as sa
from sqlmodel import Field, SQLModel

from store.db.erasure_rules import ErasureRule
from store.db.tables.base import big, encrypted, hashed, key, partial_index


class Instance(SQLModel, table=True):
    """Facts about this installation, such as the fingerprint of its key file."""

    __tablename__ = "instance"
    __erasure__ = ErasureRule(
        stays="It holds nothing of a conversation or a user.", plain="name value"
    )

    name: str = key()
    value: str


class Tenant(SQLModel, table=True):
    __tablename__ = "tenants"
    __erasure__ = ErasureRule(
        stays="It holds nothing of a conversation or a user.",
        plain="name policy upstream_key chain",
    )

    id: int = big(key=True)
    created_at: int = big()
    name: str = Field(unique=True)
    policy: bytes = b"{}"
    upstream_key: bytes | None = None  # Encrypted.
    events: int = big(0)
    chain: bytes
    no_binding_report_until: int | None = big(None)  # Its account refused that beta header.


class Idempotency(SQLModel, table=True):
    __tablename__ = "idempotency_keys"
    __erasure__ = ErasureRule(conversation="conversation", user="user")
    __table_args__ = (
        sa.Index("idempotency_by_age", "created_at"),
        partial_index("idempotency_by_conversation", "conversation", where="conversation <> 0"),
    )

    tenant: int = big(key=True)
    key: str = hashed(key=True)  # Of the key, with the user that sent it.
    created_at: int = big()
    conversation: int = big()
    key_id: int = big()  # The data key of the conversation or log entry that the request wrote.
    user: str = hashed("")  # Whom it concerns, outside any conversation, so that erasure finds it.
    request: str = hashed()  # Of the route and the body.
    result: bytes = encrypted(under="key_id")
