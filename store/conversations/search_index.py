"""Which packs may hold a match: the merged ones that have its terms, and every loose one.

A pack is indexed in the commit that merges it, so between them the two kinds miss nothing. A title
is indexed in the commit that sets it. The index holds only keyed hashes.
"""

import hashlib
from collections.abc import Callable, Iterable, Sequence

import sqlalchemy as sa

from store.context import search_terms, wire
from store.context.search_terms import Term
from store.db import Database, full_text
from store.db.encryption import Encryption
from store.db.statements import Write, columns, guarded, param, table
from store.db.tables.conversations import Conversation, Pack
from store.db.tables.search import SearchTerms

TITLE = 0  # A title is indexed as if it were the body with this number.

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


def add(
    encryption: Encryption, owner: Conversation, first: int, last: int, texts: Iterable[str]
) -> list[Write]:
    """Index what is said in the bodies from `first` to `last`."""
    held = search_terms.indexed(texts, _MAX_TERMS_BYTES)
    if held == []:
        return []
    keyed_hash = _term_hash(encryption, owner.tenant)
    hashes = {search_terms.hashed(term, keyed_hash) for term in held} if held else {_ANYTHING}
    scopes = {_scope(encryption, owner.tenant, user) for user in (None, owner.user or None)}
    row = {"conversation": owner.id, "first": first, "last": last}
    # Sorted, since the order of the words would give them away.
    return [Write(_INSERT, row | {"terms": " ".join(sorted(scopes | hashes))})]


def remove(conversation: int, low: int, high: int) -> Write:
    return Write(_DELETE, {"conversation": conversation, "low": low, "high": high})


def title_writes(encryption: Encryption, before: Conversation, after: Conversation) -> list[Write]:
    """The writes that bring the index up to date with a change of title."""
    if before.title == after.title:
        return []
    removal = [remove(after.id, TITLE, TITLE)] if before.title else []
    return [*removal, *add(encryption, after, TITLE, TITLE, [after.title])]


def candidates(
    database: Database,
    tenant: int,
    user: str | None,
    sought: Sequence[Term],
    *,
    titles: bool,
    of_few: bool = False,
) -> sa.Subquery:
    """Select packs that may match, as `conversation`, `first` and `last`. Check their owner.

    `of_few` says that only the packs of a few conversations will be asked for.
    """
    keyed_hash = _term_hash(database.encryption, tenant)
    longest = sorted(sought, key=lambda term: -len(term.text))[:_MAX_SOUGHT]
    hashes = [(search_terms.hashed(text, keyed_hash), is_prefix) for text, is_prefix in longest]
    scope = _scope(database.encryption, tenant, user)
    condition = full_text.matches(database.dialect.name, scope, hashes, _ANYTHING, of_few=of_few)
    merged = sa.select(_row.conversation, _row.first, _row.last).where(condition)
    if not titles:
        merged = merged.where(_row.first != TITLE)
    loose = sa.select(_pack.conversation, _pack.first, _pack.last)
    return sa.union_all(merged, loose.where(_pack.loose_since.is_not(None))).subquery()


def _term_hash(encryption: Encryption, tenant: int) -> Callable[[bytes], bytes]:
    """A keyed hash of the tenant's own, so that its terms say nothing of another's."""
    key = encryption.hash(b"search terms\n%d" % tenant)
    return lambda data: hashlib.blake2s(data, key=key).digest()


def _scope(encryption: Encryption, tenant: int, user: str | None) -> str:
    """A term for a tenant or user, which no text has. It lets the engine skip others' packs."""
    return "\u00a7" + encryption.hash(b"search scope\n" + wire.encode((tenant, user)))[:4].hex()
