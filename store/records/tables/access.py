"""User tokens, and what limits are counted with."""

import sqlalchemy as sa
from sqlmodel import SQLModel

from store.records.tables.base import big, key


class UserToken(SQLModel, table=True):
    __tablename__ = "user_tokens"
    __table_args__ = (sa.Index("user_tokens_by_expiry", "expires_at"),)

    digest: bytes = key()
    tenant: int = big()
    expires_at: int = big()
    keeps_settings: int
    user: str
    api_key: str  # The id of the key that minted it.
    options: bytes
    settings: bytes  # Compressed.
    credentials: bytes | None = None  # The MCP tokens that `settings` has masked, encrypted.


class ConsoleSession(SQLModel, table=True):
    __tablename__ = "console_sessions"

    digest: bytes = key()  # Of its cookie.
    expires_at: int = big()
    api_key: str  # The id of the key that signed in.


class UserLimits(SQLModel, table=True):
    """One user's limits, in place of the tenant's `user_limits`."""

    __tablename__ = "user_limits"

    tenant: int = big(key=True)
    user: str = key()
    limits: bytes


class Gate(SQLModel, table=True):
    """How much has ever been let in under a limit. See `gates`."""

    __tablename__ = "gates"

    tenant: int = big(key=True)
    user: str = key()  # Empty for the tenant as a whole.
    kind: str = key()
    shut: int = key()
    admitted: int = big(0)
