"""Pins. Each change to one adds a version, so that the ledger's earlier records still verify."""

from sqlmodel import SQLModel

from store.db.erasure_rules import ErasureRule
from store.db.tables.base import big, encrypted, key


class PinVersion(SQLModel, table=True):
    __tablename__ = "pins"
    __erasure__ = ErasureRule(conversation="conversation")

    conversation: int = big(key=True)
    version: int = key()
    number: int  # Of the pin, which is that of its first version.
    is_current: int
    is_active: int
    message: int  # The newest that holds its block; 0 for a text.
    data: bytes = encrypted()
