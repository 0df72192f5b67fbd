"""Which packs may hold a match: the merged ones that have its terms, and every loose one.

A pack is indexed in the commit that merges it, so between them the two kinds miss nothing.
"""

import hashlib
from collections.abc import Iterable, Sequence

import sqlalchemy as sa

from store.context import wire
from store.context.message import Body
from store.db import Database, full_text
from store.db.statements import Write, columns, guarded, param, table
from store.db.tables.conversations import Conversation, Pack
from store.db.tables.search import SearchTerms
from store.search import terms
from store.search.terms import Term

_MAX_TERMS_BYTES = 500_000  # In a row: PostgreSQL refuses a tsvector of a megabyte.
_MAX_SOUGHT = 16  # More would narrow it down no further.

_row, _pack = columns(SearchTerms), columns(Pack)
_INSERT = full_text.insert_query(table(SearchTerms))
_DELETE = guarded(
    sa.delete(table(SearchTerms)).where(
        _row.conversation == param("conversation"), _row.last.between(param("low"), param("high"))
    )
)
# Stands in for the terms of a pack that has too many, and makes it a candidate for every search.
_ANYTHING = "\u00b6"


def add(owner: Conversation, pack: Pack, bodies: Iterable[Body]) -> list[Write]:
    held = terms.indexed(map(terms.spoken, bodies), _MAX_TERMS_BYTES)
    if held == []:
        return []
    scopes = {_scope(owner.tenant, None), _scope(owner.tenant, owner.user or None)}
    row = {"conversation": owner.id, "first": pack.first, "last": pack.last}
    return [Write(_INSERT, row | {"terms": " ".join([*scopes, *(held or [_ANYTHING])])})]


def remove(conversation: int, low: int, high: int) -> Write:
    return Write(_DELETE, {"conversation": conversation, "low": low, "high": high})


def candidates(
    database: Database, tenant: int, user: str | None, sought: Sequence[Term]
) -> sa.Subquery:
    """Select packs that may match, as `conversation`, `first` and `last`. Check their owner."""
    longest = sorted(sought, key=lambda term: -len(term.text))[:_MAX_SOUGHT]
    condition = full_text.matches(database.dialect.name, _scope(tenant, user), longest, _ANYTHING)
    merged = sa.select(_row.conversation, _row.first, _row.last).where(condition)
    loose = sa.select(_pack.conversation, _pack.first, _pack.last)
    return sa.union_all(merged, loose.where(_pack.loose_since.is_not(None))).subquery()


def _scope(tenant: int, user: str | None) -> str:
    """A term for a tenant or user, which no text has. It lets the engine skip others' packs."""
    return "\u00a7" + hashlib.blake2b(wire.encode((tenant, user)), digest_size=5).hexdigest()
