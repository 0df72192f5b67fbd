"""What the tables share.

Times are microseconds since 1970 in UTC, money is picodollars, and flags are 0 or 1, so that both
databases give back the same values. JSON is kept as bytes, never as JSONB, which rewrites it.
"""

from typing import Any

import sqlalchemy as sa
from sqlmodel import Field, SQLModel

from store.db.column_types import Encrypted, Hashed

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


def encrypted(default: Any = ..., *, under: str = "conversation", empty: bytes | str = b"") -> Any:
    """A column of bytes that is encrypted under the data key that the column `under` names."""
    return Field(default, sa_type=Encrypted(under, empty))


def encrypted_text(default: Any = ..., *, under: str = "conversation") -> Any:
    return encrypted(default, under=under, empty="")


def hashed(default: Any = ..., *, of: str | None = None, key: bool = False) -> Any:
    """A column of text that is stored as a keyed hash, of itself or of the column `of`."""
    return Field("" if of else default, sa_type=Hashed(of), primary_key=key)


def user_column(table: sa.Table) -> sa.ColumnElement[str]:
    """The column by which SQL finds a table's rows of one user."""
    return table.c.user_hash if "user_hash" in table.c else table.c.user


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
