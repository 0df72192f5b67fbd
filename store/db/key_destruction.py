"""Destroying data keys, which leaves every copy of what they encrypted unreadable.

PostgreSQL deletes the row. SQLite overwrites it, since a deletion would make it move the keys
nearby and leave copies of them. A trigger there gives such a row to the next new key.
"""

from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa

from store.db.encryption import DESTROYED
from store.db.statements import GUARDED, Query, Write, among, columns, table
from store.db.tables.encryption import DataKey

_row = columns(DataKey)


def _destroying(condition: sa.ColumnElement[bool]) -> Query:
    overwrite = sa.update(table(DataKey)).values(key=DESTROYED).where(condition, GUARDED)
    delete = sa.delete(table(DataKey)).where(condition, GUARDED)
    return Query(lambda dialect: overwrite if dialect == "sqlite" else delete)


_BY_ID = _destroying(among(_row.id, "ids"))


def destroy_keys(key_ids: Iterable[int]) -> Write:
    return Write(_BY_ID, {"ids": list(key_ids)})


def destroy_keys_query(key_ids: sa.ColumnElement[int], *conditions: Any) -> Query:
    """Destroy the data keys that some rows name. In a batch, it goes before deleting those rows."""
    return _destroying(_row.id.in_(sa.select(key_ids).where(*conditions)))
