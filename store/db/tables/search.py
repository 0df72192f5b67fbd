"""The search index: a row for each merged pack in which anything is said, and for each title."""

import sqlalchemy as sa
from sqlmodel import Field, SQLModel

from store.db import full_text
from store.db.erasure_rules import ErasureRule
from store.db.tables.base import big


class SearchTerms(SQLModel, table=True):
    __tablename__ = "search_terms"
    __erasure__ = ErasureRule(conversation="conversation", in_batches=True, plain="terms")
    __table_args__ = (sa.Index("search_terms_by_pack", "conversation", "last"),)

    id: int = Field(sa_column=sa.Column(full_text.Id, primary_key=True))
    conversation: int = big()
    last: int
    first: int
    terms: str = Field(sa_column=sa.Column(full_text.Terms, nullable=False))
