"""Every table says how it is erased, and which of its columns are plain on purpose."""

import pytest
import sqlalchemy as sa
from sqlmodel import AutoString, SQLModel

import store.db.tables  # noqa: F401
from store.db.column_types import Encrypted, Hashed
from store.db.erasure_rules import ErasureRule, rules


def problems(table, rule):
    """What is wrong with a table's rule, each with what to write."""
    text = (sa.String, AutoString, sa.LargeBinary)
    plain = {column.name for column in table.c if isinstance(column.type, text)}
    for name in sorted(plain - set(rule.plain.split())):
        yield (
            f"{table}.{name} would be stored plain. Declare it `= encrypted()` or `= hashed()`, or,"
            f' if no person or model writes it, add it to `ErasureRule(plain="{name}")`.'
        )
    for name in sorted(set(rule.plain.split()) - plain):
        yield f"{table}.{name} is not a plain column. Take it out of `ErasureRule(plain=...)`."
    if not (rule.conversation or rule.user or rule.stays):
        yield f'Nothing erases {table}. Give its rule `conversation=`, `user=` or `stays="<why>"`.'
    if rule.user and not isinstance(table.c[rule.user].type, Hashed):
        yield f"{table}.{rule.user} is how erasure finds a user, so declare it `= hashed()`."
    for column in table.c:
        if isinstance(column.type, Encrypted) and rule.only and column.name not in rule.only:
            yield f"{column} would outlast erasure. Add it to `ErasureRule(only=...)`."
        elif isinstance(column.type, Encrypted) and not rule.stays:
            key = column.type.key_column
            if key not in (rule.conversation, rule.own_key) and str(table) not in BORROWED_KEYS:
                yield f'Nothing destroys the key of {column}. Add `ErasureRule(own_key="{key}")`.'


BORROWED_KEYS = {"idempotency_keys"}  # It uses a conversation's or a log entry's key.


def test_every_table_and_column_declares_how_it_is_erased():
    declared = {model.__table__: rule for model, rule in rules().items()}
    assert declared.keys() == set(SQLModel.metadata.tables.values())
    found = [problem for table, rule in declared.items() for problem in problems(table, rule)]
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    ("kind", "rule", "advice"),
    [
        (AutoString(), ErasureRule(conversation="conversation"), 'plain="note"'),
        (sa.LargeBinary(), ErasureRule(stays="It must."), 'plain="note"'),
        (sa.Integer(), ErasureRule(), "Nothing erases notes"),
        (Encrypted("key_id"), ErasureRule(conversation="conversation"), 'own_key="key_id"'),
    ],
)
def test_a_rule_that_leaves_something_out_is_told_what_to_add(kind, rule, advice):
    columns = sa.Column("conversation", sa.BigInteger), sa.Column("note", kind)
    (problem,) = problems(sa.Table("notes", sa.MetaData(), *columns), rule)
    assert advice in problem
