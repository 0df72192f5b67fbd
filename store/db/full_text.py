"""The full-text index in each database's own engine: tsvector and GIN, or FTS5.

Terms arrive ready-made, without spaces, quotes or ASCII punctuation. Neither engine's parser has a
say, so both find the same rows, and nothing in a search is ever read as query syntax.
The migration creates the index, `search_index`.
"""

import sqlite3
from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import TSVECTOR

from store.db.statements import GUARDED, Query

Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")  # Only INTEGER is SQLite's own row id.
Terms = sa.Text().with_variant(TSVECTOR(), "postgresql")

_MERGE_PAGES = 200
_MAX_STRUCTURE_BYTES = 1000


def insert_query(table: sa.Table) -> Query:
    """Insert a row, which the database numbers. Its `terms` are given joined by spaces."""

    def statement(dialect: str) -> sa.Insert:
        values: dict[str, Any] = {
            c.name: sa.bindparam(c.name, type_=c.type) for c in table.c if not c.primary_key
        }
        if dialect == "postgresql":
            terms = sa.func.string_to_array(sa.bindparam("terms", type_=sa.Text), " ")
            values["terms"] = sa.func.array_to_tsvector(terms)
        rows = sa.select(*values.values()).where(GUARDED)
        return sa.insert(table).inline().from_select(list(values), rows)

    return Query(statement)


def matches(
    dialect: str, scope: str, terms: Iterable[tuple[str, bool]], stand_in: str
) -> sa.TextClause:
    """The condition that a row has `scope`, and either all the terms or their stand-in.

    Each term comes with whether it need only be the beginning of one.
    """
    if dialect == "postgresql":
        every = " & ".join(f"'{text}'" + ":*" * is_prefix for text, is_prefix in terms)
        query = f"'{scope}' & ({every} | '{stand_in}')"
        condition = "search_terms.terms @@ CAST(CAST(:terms AS text) AS tsquery)"
    else:
        every = " AND ".join(f'"{text}"' + "*" * is_prefix for text, is_prefix in terms)
        query = f'"{scope}" AND ({every} OR "{stand_in}")'
        condition = "search_terms.id IN (SELECT rowid FROM search_index(:terms))"
    return sa.text(condition).bindparams(terms=query)


def start_purge(db: sqlite3.Connection) -> bool:
    """Start merging FTS5's segments, which drops deleted terms. True if there is more to do."""
    # Each full merge adds a level to FTS5's structure record, and SQLite 3.40 calls an index with
    # 2,000 of them malformed. Rebuilding takes longer, but starts the record afresh.
    (size,) = db.execute("SELECT length(block) FROM search_index_data WHERE id = 10").fetchone()
    if size > _MAX_STRUCTURE_BYTES:
        db.execute("INSERT INTO search_index (search_index) VALUES ('rebuild')")
        return False
    return _merge(db, -_MERGE_PAGES)


def continue_purge(db: sqlite3.Connection) -> bool:
    return _merge(db, _MERGE_PAGES)


def _merge(db: sqlite3.Connection, pages: int) -> bool:
    before = db.total_changes
    db.execute("INSERT INTO search_index (search_index, rank) VALUES ('merge', ?)", (pages,))
    return db.total_changes - before > 1
