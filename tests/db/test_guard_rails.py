"""The statement layer and the schema refuse what they would otherwise get wrong in silence."""

from datetime import UTC, datetime

import pytest
import sqlalchemy as sa
from sqlmodel import SQLModel

from store.db import statements
from store.db.sqlite import Sqlite
from store.db.statements import Query, columns, new, table
from store.db.tables.conversations import Call, Conversation, RunRow, Span


def test_a_row_needs_every_required_field():
    with pytest.raises(TypeError, match="A new Conversation needs chain, created_at, salt"):
        new(Conversation, id=1, tenant=1, updated_at=0)


def test_a_column_whose_type_converts_values_is_refused():
    class Encrypted(sa.TypeDecorator):
        impl = sa.LargeBinary

    class Secret:
        __table__ = sa.Table("secrets", sa.MetaData(), sa.Column("text", Encrypted))

    with pytest.raises(TypeError, match=r"secrets\.text has the type Encrypted"):
        statements.table(Secret)


def test_a_parameter_whose_type_converts_values_is_refused():
    query = Query(sa.select(sa.literal(datetime.now(UTC))))
    with pytest.raises(TypeError, match="has the type DateTime"):
        query.compiled(Sqlite.dialect)


async def test_the_schema_refuses_rows_that_break_an_invariant(world):
    await world.run(await world.create(user="ann"), "Hello")
    for model, values, name in (
        (Conversation, {"erased_at": 1}, "conversations_erased_are_empty"),
        (Conversation, {"lease": 1}, "conversations_leased_are_due"),
        (Span, {"parent": columns(Span).first}, "spans_follow_their_parent"),
        (RunRow, {"status": "running"}, "runs_open_until_ended"),
        (Call, {"status": "running"}, "calls_running_have_a_deadline"),
    ):
        with pytest.raises(Exception, match=name):
            await world.store.database.fetch(Query(sa.update(table(model)).values(values)))


async def test_the_migrations_make_every_check_and_partial_index_of_the_models(world):
    def compare(connection):
        inspector, where = sa.inspect(connection), f"{connection.dialect.name}_where"
        for each in SQLModel.metadata.sorted_tables:
            checks = {c.name for c in each.constraints if isinstance(c, sa.CheckConstraint)}
            assert {c["name"] for c in inspector.get_check_constraints(each.name)} == checks
            indexes = inspector.get_indexes(each.name)
            partial = {i["name"] for i in indexes if where in i.get("dialect_options", {})}
            partial -= {"data_keys_destroyed"}  # It serves a trigger that only SQLite has.
            assert partial == {
                i.name for i in each.indexes if i.dialect_kwargs.get(where) is not None
            }

    await world.store.database.with_schema_lock(compare)
