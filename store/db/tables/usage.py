"""What calls have used, and the running totals of that."""

import sqlalchemy as sa
from sqlmodel import SQLModel

from store.db.erasure_rules import ErasureRule
from store.db.tables.base import big, hashed, key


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
    """Amounts added up over calls. Each sum of money is in two parts: see `store.db.sums`."""

    calls: int = big(0)
    cost_mills: int = big(0)
    top_level_cost_mills: int = big(0)
    compaction_cost_mills: int = big(0)
    estimate_mills: int = big(0)


class ConversationTally(Totals, table=True):
    """Running totals of a conversation's ended calls. They name no user, and outlast erasure."""

    __tablename__ = "conversation_tallies"
    __erasure__ = ErasureRule(stays="Totals outlast erasure.", plain="model")
    __table_args__ = ({"sqlite_with_rowid": False},)

    tenant: int = big(key=True)
    conversation: int = big(key=True)
    day: int = key()
    model: str = key()


class Tally(Totals, table=True):
    """Running totals of ended calls: once for the whole tenant, and once for the user."""

    __tablename__ = "tallies"
    __erasure__ = ErasureRule(
        stays="Erasure moves the amounts to no user, then deletes the empty rows.", plain="model"
    )
    __table_args__ = (sa.Index("tallies_by_day", "tenant", "per_user", "day"),)

    tenant: int = big(key=True)
    per_user: int = key()
    user: str = hashed(key=True)
    day: int = key()  # Days since 1970, in UTC.
    model: str = key()
    shard: int = key()  # Spreads a busy tenant's writes over several rows.


class UserLimits(SQLModel, table=True):
    """One user's limits, in place of the tenant's `user_limits`."""

    __tablename__ = "user_limits"
    __erasure__ = ErasureRule(user="user", plain="limits")

    tenant: int = big(key=True)
    user: str = hashed(key=True)
    limits: bytes


class Gate(SQLModel, table=True):
    """The total ever admitted under a limit. See `store.usage.gates`."""

    __tablename__ = "gates"
    __erasure__ = ErasureRule(user="user", plain="kind")

    tenant: int = big(key=True)
    user: str = hashed(key=True)  # Empty for the tenant as a whole.
    kind: str = key()
    shut: int = key()
    admitted: int = big(0)
