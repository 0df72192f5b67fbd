"""The writes that remove a conversation's or a user's rows, as each table's ErasureRule says."""

from functools import cache
from typing import Any

import sqlalchemy as sa
from sqlmodel import SQLModel

from store.access import aliases
from store.db import Database
from store.db.column_types import Encrypted
from store.db.erasure_rules import ErasureRule, rules
from store.db.key_destruction import destroy_keys_query
from store.db.statements import Query, Write, among, columns, guarded, param, table
from store.db.tables.access import UserAlias
from store.db.tables.conversations import Conversation
from store.records import shared

# What one commit deletes of the tables that go in batches. A larger row goes alone.
BATCH_ROWS = 500
BATCH_BYTES = 1 << 20


def in_conversation(column: sa.ColumnElement[int]) -> list[Any]:
    # Here and below, the literal lets the planner choose a partial index.
    return [column == param("id"), column != sa.literal_column("0")]


def owned_by_user(model: type[SQLModel], user: str, conversation: str = "") -> list[Any]:
    """Match a user's own rows. Those of a conversation go with it, or stay if it is held."""
    row = columns(model)
    found = [
        row.tenant == param("id"),
        aliases.is_user(row[user], param("id"), param("who")),
        row[user] != sa.literal_column("''"),
    ]
    return [*found, sa.func.coalesce(row[conversation], 0) == 0] if conversation else found


def of_conversation(conversation: int) -> list[Write]:
    """Remove a conversation's rows, except those that go in batches."""
    writes = [Write(query, {"id": conversation}) for query in _conversation_queries(False)]
    return writes + shared.release(conversation)


async def next_batch(database: Database, conversation: int) -> tuple[list[Write], bool]:
    """Remove some of a conversation's rows that go in batches. Also says whether that is all."""
    found = await database.fetch(_sizes(), id=conversation, limit=BATCH_ROWS + 1)
    if len(found) <= BATCH_ROWS and sum(row[2] for row in found) <= BATCH_BYTES:
        return [Write(query, {"id": conversation}) for query in _conversation_queries(True)], True
    chosen: dict[int, list[int]] = {}
    total = 0
    for place, number, size in found[:BATCH_ROWS]:
        if (total := total + size) > BATCH_BYTES and chosen:
            break
        chosen.setdefault(place, []).append(number)
    return [
        Write(query, {"id": conversation, "numbers": numbers})
        for place, numbers in chosen.items()
        for query in _batch_queries(place)
    ], False


def of_user(tenant: int, user: str) -> list[Write]:
    """Remove a user's rows outside conversations."""
    writes = []
    for model, rule in _user_tables():
        conditions = owned_by_user(model, rule.user, rule.conversation)
        if rule.unless_alive:  # Such a conversation began during its user's erasure.
            other, keeper = columns(Conversation), columns(model)[rule.unless_alive]
            conditions.append(~sa.exists().where(other.id == keeper, other.erased_at.is_(None)))
        scope = {"id": tenant, "who": user}
        writes += [Write(query, scope) for query in _removing(model, rule, conditions)]
    return writes


async def count_of_user(database: Database, tenant: int, user: str) -> dict[str, int]:
    """How many rows the user has outside conversations, in each table that has any."""
    counts = {
        table(model).name: sa.select(sa.func.count())
        .where(*owned_by_user(model, rule.user, rule.conversation))
        .scalar_subquery()
        for model, rule in _user_tables()
    }
    (found,) = await database.fetch(Query(sa.select(*counts.values())), id=tenant, who=user)
    return {name: count for name, count in zip(counts, found, strict=True) if count}


def _removing(model: type[SQLModel], rule: ErasureRule, conditions: list[Any]) -> list[Query]:
    target = table(model)
    if rule.only:
        emptied = dict.fromkeys(rule.only.split(), sa.null())
        return [guarded(sa.update(target).where(*conditions).values(emptied))]
    deleting = guarded(sa.delete(target).where(*conditions))
    if rule.own_key:
        key_id = target.c[rule.own_key]
        releasing = (
            shared.release_queries(sa.select(key_id).where(*conditions)) if rule.shares else []
        )
        return [destroy_keys_query(key_id, *conditions), *releasing, deleting]
    return [deleting]


def _left(model: type[SQLModel], rule: ErasureRule) -> list[Any]:
    """Match what is left to remove of a conversation."""
    row = columns(model)
    filled = [row[name].is_not(None) for name in rule.only.split()]
    return in_conversation(row[rule.conversation]) + ([sa.or_(*filled)] if filled else [])


@cache
def _conversation_queries(in_batches: bool) -> list[Query]:
    return [
        query
        for model, rule in rules().items()
        if rule.conversation and rule.in_batches == in_batches
        for query in _removing(model, rule, _left(model, rule))
    ]


@cache
def _user_tables() -> list[tuple[type[SQLModel], ErasureRule]]:
    found = [(model, rule) for model, rule in rules().items() if rule.user]
    return sorted(found, key=lambda each: each[0] is UserAlias)  # The others are found through it.


@cache
def _batched_tables() -> list[tuple[type[SQLModel], ErasureRule, sa.Column[int]]]:
    """Each with the column that numbers its rows within a conversation."""
    return [
        (model, rule, next(c for c in table(model).primary_key if c.name != rule.conversation))
        for model, rule in rules().items()
        if rule.in_batches
    ]


@cache
def _sizes() -> Query:
    """Select the table's place, the number and the size of each row that goes in batches."""
    zero = sa.literal_column("0", sa.Integer)
    selects = []
    for place, (model, rule, number) in enumerate(_batched_tables()):
        values = [
            column
            for column in table(model).c
            if isinstance(column.type, Encrypted | sa.LargeBinary | sa.Text)
        ]
        size = sum((sa.func.coalesce(sa.func.length(each), zero) for each in values), zero)
        row = sa.select(sa.literal_column(str(place), sa.Integer), number, size)
        selects.append(row.where(*_left(model, rule)))
    return Query(sa.union_all(*selects).limit(param("limit")))


@cache
def _batch_queries(place: int) -> list[Query]:
    model, rule, number = _batched_tables()[place]
    return _removing(model, rule, [*_left(model, rule), among(number, "numbers")])
