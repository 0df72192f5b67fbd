"""The migrations build the schema that the models describe."""

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlmodel import SQLModel

import store.db.tables  # noqa: F401
from store.db.statements import Query
from tests.support.commands import onrecord
from tests.support.world import sqlite_only

BY_DIALECT = ("search_index", "data_keys_destroyed")


# SQLAlchemy warns of its own argument when it reflects a NOT VALID check constraint.
@pytest.mark.filterwarnings("ignore:Can't validate argument 'dialect_options'")
async def test_the_migrated_schema_equals_the_models(world):
    differences = []

    def compare(connection):
        options = {"include_name": lambda name, *_: not (name or "").startswith(BY_DIALECT)}
        context = MigrationContext.configure(connection, opts=options)
        differences.extend(compare_metadata(context, SQLModel.metadata))

    await world.store.database.with_schema_lock(compare)
    assert differences == []


@sqlite_only
async def test_a_database_from_a_later_release_is_left_alone(world):
    later = sa.text("UPDATE alembic_version SET version_num = 'later'")
    await world.store.database.with_schema_lock(lambda connection: connection.execute(later))
    assert "newer OnRecord" in await onrecord(world.variables, "migrate", code=1)
    version = Query(sa.select(sa.table("alembic_version", sa.column("version_num"))))
    assert [row[0] for row in await world.store.database.fetch(version)] == ["later"]
