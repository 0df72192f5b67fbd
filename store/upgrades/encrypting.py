"""Encrypting and hashing, in place, every value that the first release stored as plain text.

The models' column types say what to do. Each table is read in the order of its primary key, and
each batch is committed together with the place that follows it, so no value is encrypted twice.

Hashing a part of the primary key moves a row, perhaps to where the pass has yet to come. So such a
hash is first written behind a mark, and a second pass over the table takes the marks away.
"""

import json
from functools import cache
from itertools import accumulate
from typing import Any

import sqlalchemy as sa
from sqlmodel import SQLModel

from store.db import Database
from store.db.column_types import Digest, Encrypted, Hashed
from store.db.encryption import Encryption, new_key
from store.db.statements import Query, Write, guarded, param
from store.records.store import Store
from store.upgrades import checks, progress
from store.upgrades.progress import Batch

ROWS_AT_A_TIME = 500
BYTES_AT_A_TIME = 4 << 20  # A larger row is a batch by itself.

_OWN_KEY = "key_id"  # The column of a row that has a data key to itself.

Values = dict[str, Any]


def tables() -> list[sa.Table]:
    """The tables that have an encrypted or a hashed column."""
    every = sorted(SQLModel.metadata.tables.values(), key=lambda table: table.name)
    return [t for t in every if any(isinstance(c.type, Encrypted | Hashed) for c in t.c)]


async def encrypt_rows(store: Store, place: str) -> Batch | None:
    """One batch. A place is a table, its pass, a primary key and the rows up to that key."""
    database = store.database
    name, unmarks, after, count = json.loads(place) if place else (tables()[0].name, False, None, 0)
    table = SQLModel.metadata.tables[name]
    if rows := await _read(database, table, after and [_from_json(each) for each in after]):
        last = [rows[-1][column.name] for column in table.primary_key]
        count += len(rows)
        following = json.dumps([name, unmarks, last, count], default=lambda data: [data.hex()])
        progress.report(
            store, f"{name} (table {tables().index(table) + 1} of {len(tables())}), row {count:,}"
        )
        if unmarks:
            return Batch(following, _unmark(database.encryption, table, rows))
        batch = await _encrypt(database.encryption, table, rows, following)
        return batch._replace(writes=checks.ignored(database, batch.writes))
    if _hashed_key(table) and not unmarks:
        return Batch(json.dumps([name, True, None, 0]), [])
    later = [each.name for each in tables() if each.name > name]
    return Batch(json.dumps([later[0], False, None, 0]), []) if later else None


def _from_json(value: Any) -> Any:
    return bytes.fromhex(value[0]) if isinstance(value, list) else value


async def _read(database: Database, table: sa.Table, after: list[Any] | None) -> list[Values]:
    """The next rows as they are stored, within both limits."""
    sizes, contents = _queries(table, after is not None)
    start = {f"old_{c.name}": v for c, v in zip(table.primary_key, after or (), strict=False)}
    found = await database.fetch(sizes, limit=ROWS_AT_A_TIME, **start)
    fitting = sum(total <= BYTES_AT_A_TIME for total in accumulate(size for (size,) in found))
    rows = await database.fetch(contents, limit=max(fitting, 1), **start)
    names = [column.name for column in _needed(table)]
    return [dict(zip(names, row, strict=True)) for row in rows]


async def _encrypt(
    encryption: Encryption, table: sa.Table, rows: list[Values], place: str
) -> Batch:
    """Give a data key to whatever has content, and so to nothing that has been erased."""
    mark, writes = _mark(encryption), []
    key_ids: set[int] = set()
    for row in rows:
        if any(row[name].startswith(mark) for name in _hashed_key(table)):
            continue
        values: Values = {}
        under: Values = {}
        for column in table.c:
            kind = column.type
            if isinstance(kind, Hashed) and (plain := row[kind.of or column.name]):
                digest = encryption.digest(_text(plain))
                values[column.name] = Digest(mark + digest) if column.primary_key else digest
            elif isinstance(kind, Encrypted) and (plain := row[column.name]):
                values[column.name] = _text(plain) if isinstance(kind.empty, str) else plain
                if values[column.name] == kind.empty:
                    continue
                if kind.key_column == _OWN_KEY:
                    row[_OWN_KEY] = values[_OWN_KEY] = _own_key_id(encryption, table, row)
                under[kind.key_column] = row[kind.key_column]
        key_ids.update(under.values())
        if values:
            writes.append(_update(table, row, values, under))
    missing = tuple(key_ids - (await encryption.keys(key_ids)).keys())
    return Batch(place, [*map(new_key, missing), *writes], missing)


def _unmark(encryption: Encryption, table: sa.Table, rows: list[Values]) -> list[Write]:
    mark, writes = _mark(encryption), []
    for row in rows:
        marked = [name for name in _hashed_key(table) if row[name].startswith(mark)]
        if values := {name: Digest(row[name].removeprefix(mark)) for name in marked}:
            writes.append(_update(table, row, values, {}))
    return writes


def _mark(encryption: Encryption) -> str:
    """A prefix that no old value has, since the key behind it is newer than they are."""
    return encryption.hash(b"upgrade mark").hex()[:20]


def _own_key_id(encryption: Encryption, table: sa.Table, row: Values) -> int:
    """An id made from the primary key, which a hold shares with the entry that placed it."""
    primary_key = repr([row[column.name] for column in table.primary_key])
    return int.from_bytes(encryption.hash(f"upgrade key\n{primary_key}".encode())[:8]) >> 1


def _text(value: str | bytes) -> str:
    return value if isinstance(value, str) else value.decode(errors="replace")


@cache
def _hashed_key(table: sa.Table) -> list[str]:
    return [column.name for column in table.primary_key if isinstance(column.type, Hashed)]


@cache
def _needed(table: sa.Table) -> list[sa.Column[Any]]:
    under = {c.type.key_column for c in table.c if isinstance(c.type, Encrypted)}
    return [
        column
        for column in table.c
        if column.primary_key or column.name in under or isinstance(column.type, Encrypted | Hashed)
    ]


def _stored(column: sa.Column[Any]) -> sa.ColumnElement[Any]:
    """A column as the database has it. SQLite may have kept text in one that is now of bytes."""
    if isinstance(column.type, Encrypted):
        return sa.cast(column, sa.LargeBinary)
    return sa.type_coerce(column, sa.String) if isinstance(column.type, Hashed) else column


def _old(column: sa.Column[Any]) -> sa.BindParameter[Any]:
    return sa.bindparam(f"old_{column.name}", type_=_stored(column).type)


@cache
def _queries(table: sa.Table, has_start: bool) -> tuple[Query, Query]:
    """Two queries for the same rows: one for their sizes, and one for their values."""
    key = list(table.primary_key)
    start = [sa.tuple_(*key) > sa.tuple_(*map(_old, key))] if has_start else []
    lengths = [sa.func.length(c) for c in table.c if isinstance(c.type, Encrypted)]
    size: Any = sum((sa.func.coalesce(each, 0) for each in lengths), sa.literal_column("0"))
    rows = sa.select().select_from(table).where(*start).order_by(*key).limit(param("limit"))
    return Query(rows.add_columns(size)), Query(rows.add_columns(*map(_stored, _needed(table))))


def _update(table: sa.Table, row: Values, values: Values, under: Values) -> Write:
    old = {f"old_{column.name}": row[column.name] for column in table.primary_key}
    return Write(_update_query(table, tuple(values)), under | values | old)


@cache
def _update_query(table: sa.Table, names: tuple[str, ...]) -> Query:
    same = [_stored(column) == _old(column) for column in table.primary_key]
    return guarded(sa.update(table).where(*same).values({name: param(name) for name in names}))
