"""The keys under which content is encrypted."""

from sqlmodel import SQLModel

from store.db.erasure_rules import ErasureRule
from store.db.tables.base import big


class DataKey(SQLModel, table=True):
    """The key of one conversation, journal entry, user token or shared value.

    On SQLite `id` is not the row id, and no row is deleted or changes its size. So no page is ever
    rebalanced, which would leave copies of keys. See `store.db.key_destruction`.
    """

    __tablename__ = "data_keys"
    __erasure__ = ErasureRule(stays="A key is destroyed with what it encrypts.", plain="key")

    id: int = big(key=True)  # A conversation's key has the conversation's id.
    key: bytes
