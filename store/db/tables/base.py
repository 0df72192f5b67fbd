"""What the tables share.

Times are microseconds since 1970 in UTC, money is picodollars, and flags are 0 or 1, so that both
databases give back the same values. JSON is kept as bytes, never as JSONB, which rewrites it.
"""

from typing import Any

import sqlalchemy as sa
from sqlmodel import Field, SQLModel

SQLModel.metadata.naming_convention = {
    "pk": "%(table_name)s_key",
    "uq": "%(table_name)s_%(column_0_N_name)s_unique",
}


def big(default: Any = ..., *, key: bool = False) -> Any:
    """A 64-bit column."""
    options = {"autoincrement": False}
    return Field(default, sa_type=sa.BigInteger, primary_key=key, sa_column_kwargs=options)


def key() -> Any:
    return Field(primary_key=True)


def belongs_to_conversation(table: str) -> bool:
    """Whether a table's key starts with the conversation, so that no other can take it."""
    first, *_ = SQLModel.metadata.tables[table].primary_key
    return first.name in ("conversation", "chain")


def check(name: str, condition: str) -> sa.CheckConstraint:
    return sa.CheckConstraint(condition, name=name)


def partial_index(name: str, *columns: str, where: str, unique: bool = False) -> sa.Index:
    condition = sa.text(where)
    return sa.Index(
        name, *columns, unique=unique, postgresql_where=condition, sqlite_where=condition
    )
