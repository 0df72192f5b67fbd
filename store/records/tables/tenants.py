"""Who may use the service, and what a tenant has used."""

import sqlalchemy as sa
from sqlmodel import Field, SQLModel

from store.records.tables.base import big, key, partial_index


class Instance(SQLModel, table=True):
    """Facts about this installation, such as the fingerprint of its key file."""

    __tablename__ = "instance"

    name: str = key()
    value: str


class Tenant(SQLModel, table=True):
    __tablename__ = "tenants"

    id: int = big(key=True)
    created_at: int = big()
    name: str = Field(unique=True)
    policy: bytes = b"{}"
    upstream_key: bytes | None = None  # Encrypted.
    events: int = big(0)
    chain: bytes
    no_binding_report_until: int | None = big(None)  # Its account refused that beta header.


class ApiKey(SQLModel, table=True):
    __tablename__ = "api_keys"
    __table_args__ = (sa.Index("api_keys_by_tenant", "tenant"),)

    id: str = key()
    tenant: int = big()
    created_at: int = big()
    revoked_at: int | None = big(None)
    role: str
    name: str
    digest: bytes = Field(unique=True)


class Amounts(SQLModel):
    """True usage, beside the part of it that the API's top-level figures show."""

    cost: int = big(0)
    top_level_cost: int = big(0)
    compaction_cost: int = big(0)
    estimate: int = big(0)  # What budgets count, on top of `cost`, for usage that is not known.
    estimated_tokens: int = big(0)
    input_tokens: int = big(0)
    output_tokens: int = big(0)
    cache_creation_input_tokens: int = big(0)
    cache_read_input_tokens: int = big(0)
    top_level_tokens: int = big(0)
    lower_bounds: int = 0  # Calls whose usage is known only in part.
    simulated: int = 0  # Calls that the simulator answered.


class Totals(Amounts):
    """Amounts added up over calls. Each sum of money is in two parts: see `calling.sums`."""

    calls: int = big(0)
    cost_mills: int = big(0)
    top_level_cost_mills: int = big(0)
    compaction_cost_mills: int = big(0)
    estimate_mills: int = big(0)


class ConversationTally(Totals, table=True):
    """Running totals of a conversation's ended calls. They name no user, and outlast erasure."""

    __tablename__ = "conversation_tallies"
    __table_args__ = ({"sqlite_with_rowid": False},)

    tenant: int = big(key=True)
    conversation: int = big(key=True)
    day: int = key()
    model: str = key()


class Tally(Totals, table=True):
    """Running totals of ended calls: once for the whole tenant, and once for the user."""

    __tablename__ = "tallies"
    __table_args__ = (sa.Index("tallies_by_day", "tenant", "per_user", "day"),)

    tenant: int = big(key=True)
    per_user: int = key()
    user: str = key()
    day: int = key()  # Days since 1970, in UTC.
    model: str = key()
    shard: int = key()  # Spreads a busy tenant's writes over several rows.


class Idempotency(SQLModel, table=True):
    __tablename__ = "idempotency"
    __table_args__ = (
        sa.Index("idempotency_by_age", "created_at"),
        partial_index("idempotency_by_conversation", "conversation", where="conversation <> 0"),
    )

    tenant: int = big(key=True)
    key: bytes = key()  # A digest of the key, with the user that sent it.
    created_at: int = big()
    conversation: int = big()
    user: str = ""  # Whom it concerns, outside any conversation, so that erasure finds it.
    request: bytes  # A digest of the route and the body.
    result: bytes
