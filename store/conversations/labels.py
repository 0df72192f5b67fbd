"""Finding conversations by their metadata. Each entry has a row, written with the change."""

from collections.abc import Mapping
from typing import Any

import msgspec
import sqlalchemy as sa

from store.context import wire
from store.db import Database, dialects
from store.db.encryption import Encryption, intact
from store.db.statements import Query, Write, columns, delete, insert, new, param
from store.db.tables.conversations import Conversation, Label

_SAMPLE = 1000
_COMMON = 20  # In the sample.

_label, _conversation = columns(Label), columns(Conversation)
_recent = (
    sa.select(_conversation.id)
    .where(_conversation.tenant == param("tenant"))
    .order_by(_conversation.updated_at.desc())
    .limit(_SAMPLE)
    .subquery()
)
_has_label = sa.exists().where(
    _label.conversation == _recent.c.id, _label.digest == param("digest")
)
_IN_SAMPLE = Query(sa.select(sa.func.count().filter(_has_label)).select_from(_recent))


def writes(encryption: Encryption, before: Conversation, after: Conversation) -> list[Write]:
    """The writes that bring the index up to date with a change."""
    if before.labels == after.labels:
        return []
    old, now = (
        _digests(encryption, row.tenant, msgspec.json.decode(intact(row.labels)))
        for row in (before, after)
    )
    return [
        *(delete(Label, conversation=after.id, digest=digest) for digest in old - now),
        *(insert(new(Label, conversation=after.id, digest=digest)) for digest in now - old),
    ]


async def conditions(database: Database, tenant: int, wanted: Mapping[str, object]) -> list[Any]:
    """Conditions on the conversations table that hold where the metadata includes `wanted`.

    A label that many recent conversations have is quickest to check while walking the list, and
    any other to start from. No planner knows which is which, so a sample decides.
    """
    found = []
    for digest in _digests(database.encryption, tenant, wanted):
        having = sa.select(_label.conversation).where(_label.digest == digest)
        if (await database.fetch(_IN_SAMPLE, tenant=tenant, digest=digest))[0][0] >= _COMMON:
            found.append(having.where(_label.conversation == _conversation.id).exists())
        else:
            found.append(dialects.one_of(database.dialect.name, _conversation.id, having))
    return found


def _digests(encryption: Encryption, tenant: int, metadata: Mapping[str, object]) -> set[int]:
    found = set()
    for key, value in metadata.items():
        plain = int(value) if isinstance(value, float) and value.is_integer() else value
        digest = encryption.hash(b"label\n" + wire.encode((tenant, key, plain)))[:8]
        found.add(int.from_bytes(digest, signed=True))
    return found
