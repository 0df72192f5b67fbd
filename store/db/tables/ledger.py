"""The ledger: its events, its trees, and a tenant's records outside any conversation."""

from sqlmodel import SQLModel

from store.db.erasure_rules import ErasureRule
from store.db.tables.base import big, encrypted, encrypted_text, hashed, key, partial_index


class Event(SQLModel, table=True):
    __tablename__ = "events"
    __erasure__ = ErasureRule(
        stays="The ledger holds only salted commitments.", plain="actor entries hash announced"
    )
    __table_args__ = (
        partial_index("events_unsealed", "tenant", "at", where="leaf IS NULL"),
        partial_index("events_by_leaf", "tenant", "leaf", where="leaf IS NOT NULL", unique=True),
    )

    chain: int = big(key=True)  # The id of a conversation or of a tenant.
    seq: int = big(key=True)
    tenant: int = big()
    at: int = big()
    leaf: int | None = big(None)  # Its place in the tenant's Merkle tree, once sealed.
    head: int = 0
    actor: str
    entries: bytes
    hash: bytes
    announced: bytes | None = None  # What it adds to the feed. `hash` does not cover it.


class JournalEntry(SQLModel, table=True):
    """The record behind an event of a tenant's chain. Each has its own salt, to be erased alone."""

    __tablename__ = "journal_entries"
    __erasure__ = ErasureRule(
        stays="An erasure empties the entries that it lists, and destroys their keys.",
        plain="kind actor",
    )
    __table_args__ = (
        partial_index("journal_by_conversation", "conversation", where="conversation <> 0"),
        partial_index("journal_by_user", "tenant", "user_hash", where="user_hash <> ''"),
        partial_index("journal_of_policy", "tenant", "at", where="kind = 'policy_changed'"),
    )

    tenant: int = big(key=True)
    seq: int = big(key=True)
    at: int = big()
    key_id: int = big()  # Each entry has a data key of its own, to be erased alone.
    conversation: int = big(0)
    kind: str
    actor: str
    user: str = encrypted_text("", under="key_id")
    user_hash: str = hashed(of="user")
    salt: bytes = encrypted(under="key_id")
    detail: bytes = encrypted(under="key_id", empty=b"null")


class TreeHead(SQLModel, table=True):
    """A tenant's Merkle tree as it was last signed. The tree proves every earlier checkpoint."""

    __tablename__ = "tree_heads"
    __erasure__ = ErasureRule(
        stays="It holds nothing of a conversation or a user.", plain="note edge"
    )

    tenant: int = big(key=True)
    signed_at: int = big()
    has_feed: int = 0  # The tenant has used its feed, so each checkpoint is kept for that.
    note: str
    edge: bytes  # The leaf hashes that do not yet fill a tile.


class Tile(SQLModel, table=True):
    """The tree's hashes from level 1 up. A full tile of level 0 is worked out from its events."""

    __tablename__ = "tiles"
    __erasure__ = ErasureRule(stays="It holds nothing of a conversation or a user.", plain="hashes")

    tenant: int = big(key=True)
    number: int = big(key=True)
    level: int = key()
    hashes: bytes
