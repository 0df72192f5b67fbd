"""API keys, user tokens, people and console sessions."""

import sqlalchemy as sa
from sqlmodel import Field, SQLModel

from store.db.erasure_rules import ErasureRule
from store.db.tables.base import big, check, encrypted, encrypted_text, hashed, key


class UserToken(SQLModel, table=True):
    __tablename__ = "tokens"
    __erasure__ = ErasureRule(
        user="user_hash", own_key="key_id", shares=True, plain="digest api_key credentials"
    )
    __table_args__ = (sa.Index("user_tokens_by_expiry", "expires_at"),)

    digest: bytes = key()
    tenant: int = big()
    expires_at: int = big()
    key_id: int = big()
    keeps_settings: int
    user: str = encrypted_text(under="key_id")
    user_hash: str = hashed(of="user")
    api_key: str  # The id of the key that minted it.
    options: bytes = encrypted(under="key_id")
    settings: bytes = encrypted(under="key_id")  # Compressed.
    credentials: bytes | None = None  # The MCP tokens that `settings` has masked, encrypted.


class ConsoleSession(SQLModel, table=True):
    __tablename__ = "sessions"
    __erasure__ = ErasureRule(
        stays="It holds nothing of a conversation or a user.", plain="digest actor rules"
    )

    digest: bytes = key()  # Of its cookie.
    expires_at: int = big()
    actor: str  # The id of the key or the person that signed in.
    rules: str = ""  # For a person, a code for each role rule that they met, between spaces.


class Person(SQLModel, table=True):
    """Someone who has signed in to a tenant's console. The ledger knows only their `id`."""

    __tablename__ = "people"
    __erasure__ = ErasureRule(
        stays="It names a member of staff for the access log, not a user.", plain="id role"
    )
    __table_args__ = (sa.Index("people_by_identity", "tenant", "identity", unique=True),)

    id: str = key()
    tenant: int = big()
    key_id: int = big()
    signed_in_at: int = big()  # The last time.
    role: str  # At that time.
    identity: str = hashed()  # The issuer and the subject.
    subject: str = encrypted_text(under="key_id")
    name: str = encrypted_text(under="key_id")


class FormSubmission(SQLModel, table=True):
    """A console form that has been sent, so that sending it again does not act again."""

    __tablename__ = "form_submissions"
    __erasure__ = ErasureRule(
        stays="Only the browser that sent the form has the key to its answer.",
        plain="digest answer",
    )

    digest: bytes = key()  # Of that key.
    expires_at: int = big()
    answer: bytes | None = None  # None while it is being carried out; empty if that failed midway.


class ApiKey(SQLModel, table=True):
    __tablename__ = "api_keys"
    __erasure__ = ErasureRule(
        stays="It holds nothing of a conversation or a user.", plain="id role name digest"
    )
    __table_args__ = (
        check("api_keys_have_a_role", "role IN ('admin', 'app', 'auditor')"),
        sa.Index("api_keys_by_tenant", "tenant"),
    )

    id: str = key()
    tenant: int = big()
    created_at: int = big()
    revoked_at: int | None = big(None)
    expires_at: int | None = big(None)
    role: str
    name: str
    digest: bytes = Field(unique=True)


class UserAlias(SQLModel, table=True):
    """Another id of a user. See `store.access.aliases`."""

    __tablename__ = "user_aliases"
    __erasure__ = ErasureRule(user="alias")  # Erasing a user reaches their aliases.
    __table_args__ = (sa.Index("user_aliases_by_user", "tenant", "user"),)

    tenant: int = big(key=True)
    alias: str = hashed(key=True)
    user: str = hashed()
