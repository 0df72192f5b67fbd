"""Shared values: long texts that a tenant stores once, and that go with their last reference.

In stored JSON a placeholder stands where the text was. It is a control character, which JSON never
holds, and then the value's digest in hex. Reading puts the very same bytes back.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from store.db import Database, Stale
from store.db.key_destruction import destroy_keys
from store.db.statements import (
    Query,
    Write,
    columns,
    delete,
    guarded,
    insert_selected,
    param,
    table,
)
from store.db.tables.shared import SharedReference, SharedRelease, SharedValue
from store.errors import Corrupt
from store.records import offload
from store.records.compression import decompress

DIGEST_BYTES = 16
PLAIN, ESCAPED = b"\x00", b"\x01"  # The second stands within a JSON string that itself holds JSON.

_PLACEHOLDER = re.compile(rb"([\x00\x01])([0-9a-f]{32})")
_ESCAPES = ((b"\\", b"\\\\"), (b'"', b'\\"'), (b"\n", b"\\n"), (b"\r", b"\\r"), (b"\t", b"\\t"))
_AT_A_TIME = 32  # Few enough for one statement on PostgreSQL.
_LOGGED_BYTES = 1 << 20
_value, _reference = columns(SharedValue), columns(SharedReference)
_release = columns(SharedRelease)
_VALUES = Query(
    sa.select(_value.digest, _value.data).where(
        _reference.owner == param("owner"),
        _reference.digest == param("digest"),
        _value.digest == _reference.digest,
    )
)
_is_unused = ~sa.exists().where(_reference.digest == _value.digest)
_RELEASED = Query(
    sa.select(_release.owner, _release.digest, _value.key_id, sa.func.length(_value.data))
    .outerjoin_from(
        table(SharedRelease), table(SharedValue), (_value.digest == _release.digest) & _is_unused
    )
    .limit(_AT_A_TIME)
)
_DELETE_UNUSED = guarded(
    sa.delete(table(SharedValue)).where(
        _value.digest == param("digest"), _value.key_id == param("key_id"), _is_unused
    )
)


@dataclass(slots=True, weakref_slot=True)
class SharedText:
    digest: bytes
    data: bytes
    is_stored: bool = False  # As far as this process knows. The foreign key has the last word.

    @property
    def placeholder(self) -> bytes:
        return PLAIN + self.digest.hex().encode()


def escape(data: bytes) -> bytes:
    """JSON as it is written within a JSON string. Placeholders become those that escape too."""
    for plain, escaped in _ESCAPES:
        data = data.replace(plain, escaped)
    return data.replace(PLAIN, ESCAPED)


def has_placeholders(stored: bytes) -> bool:
    return PLAIN in stored or ESCAPED in stored


class SharedReader:
    """Reads one owner's values, each once. A value that the owner has no reference to is lost."""

    def __init__(
        self, database: Database, owner: int, known: Mapping[bytes, SharedText] | None = None
    ) -> None:
        self.texts: dict[bytes, SharedText] = {}  # Those that have been asked for.
        self._database = database
        self._owner = owner
        self._known = known or {}
        self._escaped: dict[bytes, bytes] = {}

    async def expand(self, stored: bytes) -> bytes:
        """The bytes with each placeholder replaced by its value."""
        if not has_placeholders(stored):
            return stored
        parts = _PLACEHOLDER.split(stored)
        for place in range(1, len(parts), 3):
            digest = bytes.fromhex(parts[place + 1].decode())
            if digest not in self.texts:
                self.texts[digest] = self._known.get(digest) or await self._read(digest)
            data = self.texts[digest].data
            if parts[place] == ESCAPED:
                data = self._escaped[digest] = self._escaped.get(digest) or escape(data)
            parts[place : place + 2] = b"", data
        return b"".join(parts)

    async def _read(self, digest: bytes) -> SharedText:
        for _, data in await self._database.fetch(_VALUES, owner=self._owner, digest=digest):
            return SharedText(digest, await _decompressed(data), is_stored=True)
        raise Corrupt("A prompt, tool definition or attachment is lost. Run `onrecord verify`.")


async def _decompressed(data: bytes) -> bytes:
    return await offload.for_size(len(data), lambda: decompress(data))


def release_queries(owners: sa.Select[Any]) -> list[Query]:
    """Drop these owners' references, in the batch that ends them. `collect` has to follow."""
    theirs = _reference.owner.in_(owners)
    rows = sa.select(_reference.owner, _reference.digest).where(theirs)
    return [
        insert_selected(SharedRelease, rows),
        guarded(sa.delete(table(SharedReference)).where(theirs)),
    ]


_RELEASE = release_queries(sa.select(sa.bindparam("id", type_=sa.BigInteger)))


def release(owner: int) -> list[Write]:
    """Drop one owner's references. `collect` has to follow."""
    return [Write(query, {"id": owner}) for query in _RELEASE]


async def collect(database: Database) -> bool:
    """Delete the released values that nothing refers to, and their keys. False if some must wait.

    It looks only after a release is committed, so of two at once, one finds the value unused.
    """
    deleted = 0
    while released := await database.fetch(_RELEASED):
        unused = {digest: (key_id, size) for _, digest, key_id, size in released if key_id}
        with suppress(Stale):  # It has a new reference, or somebody else deleted it. Look again.
            for digest, (key_id, size) in unused.items():
                if (deleted := deleted + size) > _LOGGED_BYTES:
                    if not await database.checkpoint():  # Or the log would grow by all of them.
                        return False
                    deleted = 0
                guard = Write(_DELETE_UNUSED, {"digest": digest, "key_id": key_id})
                await database.commit([destroy_keys([key_id])], guard)
                database.encryption.forget(key_id)
            await database.commit(
                [delete(SharedRelease, owner=r[0], digest=r[1]) for r in released]
            )
    return True
