"""The full-text index in each database's own engine: tsvector and GIN, or FTS5.

Terms arrive ready-made, without spaces, quotes or ASCII punctuation. Neither engine's parser has a
say, so both find the same rows, and nothing in a search is ever read as query syntax.
The migration creates the index, `search_index`.
"""

import re
import sqlite3
from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import TSVECTOR

from store.db.statements import GUARDED, Query

Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")  # Only INTEGER is SQLite's own row id.
Terms = sa.Text().with_variant(TSVECTOR(), "postgresql")

_MERGE_PAGES = 200
_SMALL_PAGES = 1000
_MAX_LEVELS = 100
_KEPT_LEVELS = 16
# A cookie, three varints (levels, segments, writes), then two zeros for each empty level.
_STRUCTURE = re.compile(rb"(?s)(.{4})([\x80-\xfe]?[\0-\x7f])((?:[\x80-\xff]*[\0-\x7f]){2})(\0*)")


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
    dialect: str, scope: str, terms: Iterable[tuple[str, bool]], stand_in: str, *, of_few: bool
) -> sa.TextClause:
    """The condition that a row has `scope`, and either all the terms or their stand-in.

    Each term comes with whether it need only be the beginning of one. `of_few` says that only a
    few rows will be tested: FTS5 would still list every row that has a common word.
    """
    if dialect == "postgresql":
        every = " & ".join(f"'{text}'" + ":*" * is_prefix for text, is_prefix in terms)
        query = f"'{scope}' & ({every} | '{stand_in}')"
        condition = "search_terms.terms @@ CAST(CAST(:terms AS text) AS tsquery)"
    elif of_few:
        sought = [f" {text}{'' if is_prefix else ' '}" for text, is_prefix in terms]
        values = {f"t{n}": each for n, each in enumerate([f" {scope} ", f" {stand_in} ", *sought])}
        has_scope, has_stand_in, *each = (
            f"instr(' ' || search_terms.terms || ' ', :{name})" for name in values
        )
        condition = f"{has_scope} AND ({' AND '.join(each)} OR {has_stand_in})"
        return sa.text(condition).bindparams(**values)
    else:
        every = " AND ".join(f'"{text}"' + "*" * is_prefix for text, is_prefix in terms)
        query = f'"{scope}" AND ({every} OR "{stand_in}")'
        condition = "search_terms.id IN (SELECT rowid FROM search_index(:terms))"
    return sa.text(condition).bindparams(terms=query)


def is_small(db: sqlite3.Connection) -> bool:
    beyond = db.execute("SELECT 1 FROM search_index_data LIMIT 1 OFFSET ?", (_SMALL_PAGES,))
    return not beyond.fetchall()


def start_purge(db: sqlite3.Connection) -> bool:
    """Start merging FTS5's segments, which drops deleted terms. True if there is more to do."""
    with db:
        db.execute("BEGIN IMMEDIATE")
        has_more = _merge(db, -_MERGE_PAGES)
        _drop_empty_levels(db)  # Only just after a merge has FTS5 no copy of the record in memory.
    return has_more


def continue_purge(db: sqlite3.Connection) -> bool:
    return _merge(db, _MERGE_PAGES)


def _drop_empty_levels(db: sqlite3.Connection) -> None:
    """Shorten FTS5's structure record, whose format is in SQLite's documentation.

    In SQLite 3.40 each full merge adds levels to it, and an index with 2,000 is called malformed.
    The only other cure is to rebuild the index, which holds up every write until it is done.
    """
    (record,) = db.execute("SELECT block FROM search_index_data WHERE id = 10").fetchone()
    if found := _STRUCTURE.match(record):
        cookie, count, counters, zeros = found.groups()
        levels = (count[0] & 0x7F) << 7 | count[1] if len(count) > 1 else count[0]
        dropped = len(zeros) // 2 - _KEPT_LEVELS
        if levels > _MAX_LEVELS and dropped > 0 and levels - dropped < 0x80:
            rest = record[found.start(4) + 2 * dropped :]
            shorter = cookie + bytes([levels - dropped]) + counters + rest
            db.execute("UPDATE search_index_data SET block = ? WHERE id = 10", (shorter,))


def _merge(db: sqlite3.Connection, pages: int) -> bool:
    before = db.total_changes
    db.execute("INSERT INTO search_index (search_index, rank) VALUES ('merge', ?)", (pages,))
    return db.total_changes - before > 1
