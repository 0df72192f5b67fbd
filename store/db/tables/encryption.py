"""The keys under which content is encrypted."""

from sqlmodel import SQLModel

from store.db.tables.base import big


class DataKey(SQLModel, table=True):
    """The key of one conversation, journal entry, user token or shared value.

    On SQLite `id` is not the row id, so rows are only ever appended and no page is rebalanced.
    """

    __tablename__ = "data_keys"

    id: int = big(key=True)  # A conversation's key has the conversation's id.
    key: bytes
