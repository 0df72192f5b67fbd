"""Legal holds, and the rows by which erasure finds what to erase and finishes."""

import sqlalchemy as sa
from sqlmodel import SQLModel

from store.db.tables.base import big, check, encrypted_text, hashed, partial_index


class Hold(SQLModel, table=True):
    """A legal hold on a conversation, on a user, or with neither on the whole tenant."""

    __tablename__ = "holds"
    __table_args__ = (
        check("holds_have_one_scope", "conversation = 0 OR user_hash = ''"),
        partial_index(
            "holds_in_force", "tenant", "conversation", "user_hash", where="released_at IS NULL"
        ),
        partial_index("holds_by_conversation", "conversation", where="conversation <> 0"),
    )

    tenant: int = big(key=True)
    seq: int = big(key=True)  # Of the entry that placed it, on the tenant's chain.
    placed_at: int = big()
    key_id: int = big()  # The data key of that entry.
    released_at: int | None = big(None)
    conversation: int = big(0)
    user: str = encrypted_text("", under="key_id")
    user_hash: str = hashed(of="user")
    name: str = encrypted_text(under="key_id")
    reason: str = encrypted_text(under="key_id")
    placed_by: str
    released_by: str | None = None


class Mention(SQLModel, table=True):
    """A conversation that a logged search found. The search's terms reveal its content."""

    __tablename__ = "mentions"

    conversation: int = big(key=True)
    seq: int = big(key=True)  # Of the search's entry on the tenant's chain.


class Disclosure(SQLModel, table=True):
    """A conversation that a logged list, search or export showed, perhaps among others."""

    __tablename__ = "disclosures"
    __table_args__ = (sa.Index("disclosures_by_conversation", "conversation", "tenant", "seq"),)

    tenant: int = big(key=True)
    seq: int = big(key=True)  # Of its entry on the tenant's chain.
    conversation: int = big(key=True)


class Reservation(SQLModel, table=True):
    """A claim on a tenant's chain by a writer that lost too many races. Others wait for it."""

    __tablename__ = "reservations"

    tenant: int = big(key=True)
    until: int = big()


class Sweep(SQLModel, table=True):
    """The clean-up that an erasure still needs. A worker does it, then deletes the row."""

    __tablename__ = "sweeps"

    tenant: int = big(key=True)
    seq: int = big(key=True)  # Of the erasure's entry on the tenant's chain.
    erased: int = big(0)  # The conversation, or 0 for a user's data outside conversations.
    first_day: int = 0  # The days on which it may have emptied a user's tallies.
    last_day: int = -1
    is_scrubbed: int = 0  # The database is done with. Caches and the bus are swept once more.
