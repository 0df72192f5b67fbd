"""Legal holds, and the rows by which erasure finds what to erase and finishes."""

import sqlalchemy as sa
from sqlmodel import SQLModel

from store.db.erasure_rules import ErasureRule
from store.db.tables.base import big, check, encrypted_text, hashed, partial_index


class Hold(SQLModel, table=True):
    """A legal hold on a conversation, on a user, or with neither on the whole tenant."""

    __tablename__ = "holds"
    __erasure__ = ErasureRule(
        conversation="conversation",
        user="user_hash",
        own_key="key_id",
        plain="placed_by released_by",
    )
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
    __erasure__ = ErasureRule(conversation="conversation")

    conversation: int = big(key=True)
    seq: int = big(key=True)  # Of the search's entry on the tenant's chain.


class Disclosure(SQLModel, table=True):
    """A conversation that a logged list, search or export showed, perhaps among others."""

    __tablename__ = "disclosures"
    __erasure__ = ErasureRule(
        stays="Who was shown a conversation stays on record, unless that names its user."
    )
    __table_args__ = (sa.Index("disclosures_by_conversation", "conversation", "tenant", "seq"),)

    tenant: int = big(key=True)
    seq: int = big(key=True)  # Of its entry on the tenant's chain.
    conversation: int = big(key=True)


class Reservation(SQLModel, table=True):
    """A claim on a tenant's chain by a writer that lost too many races. Others wait for it."""

    __tablename__ = "chain_reservations"
    __erasure__ = ErasureRule(stays="It holds nothing of a conversation or a user.")

    tenant: int = big(key=True)
    until: int = big()


class SweepStage:
    """What a sweep has to do next."""

    ROWS = 0  # Delete the rows that were too many for the erasure's own commit.
    TALLIES = 1  # Delete the user's emptied totals, and shared values that are no longer used.
    INDEX = 2
    LOG = 3
    DONE = 4  # The database is done with. Caches and the bus are swept once more.


class Sweep(SQLModel, table=True):
    """The clean-up that an erasure still needs. A worker does it, then deletes the row."""

    __tablename__ = "sweeps"
    __erasure__ = ErasureRule(stays="A worker deletes it once it has cleared up.")
    __table_args__ = (partial_index("sweeps_with_rows", "erased", where="stage = 0"),)

    tenant: int = big(key=True)
    seq: int = big(key=True)  # Of the erasure's entry on the tenant's chain.
    erased: int = big(0)  # The conversation, or 0 for a user's data outside conversations.
    first_day: int = 0  # The days on which it may have emptied a user's tallies.
    last_day: int = -1
    stage: int = SweepStage.TALLIES
