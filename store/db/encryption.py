"""Encryption at rest. Every value of an Encrypted or Hashed column passes through here.

A stored value is the id of its data key, a nonce, and the AES-GCM ciphertext. So destroying a data
key leaves every copy of its values unreadable, wherever the database has left one.
"""

import base64
import hmac
import os
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from typing import Any, AnyStr

import sqlalchemy as sa
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from store.db.column_types import Digest, Encrypted
from store.db.statements import (
    GUARDED,
    Query,
    Statement,
    Write,
    among,
    columns,
    param,
    table,
)
from store.db.tables.encryption import DataKey
from store.db.wrapping import IS_CURRENT, WRAPPED_BYTES, KeyWrapper
from store.errors import Corrupt

Rows = Sequence[Sequence[Any]]
Ciphers = dict[int, AESGCM]

HASH_KEY = 1  # The id of the data key behind every keyed hash.
MATCH_KEY = 2  # And of the one behind the hashes by which requests find their conversations.
# What a value reads as if it cannot be decrypted, so that one damaged row stops no list and no
# `verify`. Identity tells them from the same text of a user's. They are never stored or hashed.
DAMAGED = b"\xef\xbf\xbd".decode()
_DAMAGED_BYTES = DAMAGED.encode()

_ID_BYTES = 8
_HEADER_BYTES = _ID_BYTES + 12
_CACHED_KEYS = 20_000
_CACHED_SECONDS = 300  # A key is dropped after twice this long without use.
DESTROYED = bytes(WRAPPED_BYTES)

_row = columns(DataKey)
_KEYS = Query(sa.select(_row.id, _row.key).where(among(_row.id, "ids")))
# If its wrapping key has been retired, a new key takes the id of one that always exists. That fails
# the batch with KeyTaken, and `Database.commit` wraps it again.
_new_id = sa.case((IS_CURRENT, sa.cast(param("id"), sa.BigInteger)), else_=HASH_KEY)
_new_row = sa.select(_new_id, sa.bindparam("key", type_=sa.LargeBinary)).where(GUARDED)
_INSERT = Query(sa.insert(table(DataKey)).from_select(["id", "key"], _new_row))


class _UnwrappedKey(bytes):
    """A data key on its way into the database, not yet wrapped."""


def new_key(key_id: int, *, secret: bytes = b"", under: str | None = None) -> Write:
    """Make a data key. Other writes of the same batch can already be encrypted under it.

    It is wrapped by the current wrapping key. Only a store's first key has to name one.
    """
    return Write(
        _INSERT, {"id": key_id, "key": _UnwrappedKey(secret or os.urandom(32)), "wrapping": under}
    )


class Encryption:
    def __init__(self, fetch: Callable[..., Awaitable[Rows]]) -> None:
        self.wrapper = KeyWrapper(fetch)
        self.hash_key = self.match_key = b""
        self._fetch = fetch
        self._recent: Ciphers = {}
        self._older: Ciphers = {}
        self._turned_at = time.monotonic()

    def hash(self, data: bytes) -> bytes:
        """A hash that says nothing of `data` to anyone without the data keys."""
        if not self.hash_key:
            raise AssertionError("Nothing can be hashed before the store is open.")
        return hmac.digest(self.hash_key, data, "sha256")

    def digest(self, text: str) -> Digest:
        """What a Hashed column stores for `text`."""
        if type(text) is Digest or not text:
            return Digest(text)
        data = b"column\n" + intact(text).encode()
        return Digest(base64.b64encode(self.hash(data)[:15]).decode())

    def is_digest_of(self, stored: str, text: str) -> bool:
        return not is_damaged(text) and stored == self.digest(text)

    def forget(self, key_id: int) -> None:
        self._recent.pop(key_id, None)
        self._older.pop(key_id, None)

    def forget_all(self) -> None:
        self._recent, self._older = {}, {}

    async def keys(self, key_ids: Collection[int]) -> dict[int, bytes]:
        """Read and unwrap data keys. One that is missing or destroyed is left out."""
        rows = await self._fetch(_KEYS, ids=list(key_ids))
        return await self.wrapper.unwrap({n: key for n, key in rows if key != DESTROYED})

    async def ciphers(self, key_ids: Iterable[int]) -> Ciphers:
        """A cipher for each of these keys that exists, from this process's cache if it can."""
        if len(self._recent) > _CACHED_KEYS or time.monotonic() > self._turned_at + _CACHED_SECONDS:
            self._older, self._recent, self._turned_at = self._recent, {}, time.monotonic()
        found, missing = {}, []
        for key_id in key_ids:
            if cipher := self._recent.get(key_id) or self._older.get(key_id):
                found[key_id] = cipher
            else:
                missing.append(key_id)
        if missing:
            found |= {n: AESGCM(key) for n, key in (await self.keys(missing)).items()}
        self._recent |= found
        return found

    async def arguments(self, batch: Sequence[tuple[Statement, dict[str, Any]]]) -> list[list[Any]]:
        """Each statement's arguments as they are stored. KeyGone if one needs a missing key."""
        made: Ciphers = {}
        bound, plain = [], []
        for statement, given in batch:
            params = given
            if type(key := params.get("key")) is _UnwrappedKey:
                made[params["id"]] = AESGCM(key)
                wrapping = params["wrapping"] or self.wrapper.current
                wrapped = self.wrapper.wrap(wrapping, params["id"], key)
                params = params | {"key": wrapped, "wrapping": wrapping}
            values = statement.arguments(params)
            bound.append(values)
            for place, kind in statement.hidden_arguments:
                if (value := values[place]) is None:
                    continue
                if not isinstance(kind, Encrypted):
                    values[place] = str(self.digest(value))
                elif value == kind.empty:
                    values[place] = b""
                else:
                    plain.append((values, place, params[kind.key_column]))
        self._recent |= made
        ciphers = await self.ciphers({key_id for _, _, key_id in plain}) if plain else {}
        for values, place, key_id in plain:
            if key_id not in ciphers:
                raise KeyGone(f"The data key {key_id:016x} is missing. Run `onrecord verify`.")
            values[place] = encrypt(key_id, ciphers[key_id], intact(values[place]))
        return bound

    async def results(self, statement: Statement, rows: Rows) -> tuple[Rows, set[int]]:
        """The rows with their values decrypted, and the ids of the keys that were missing."""
        encrypted = [(n, kind) for n, kind in statement.hidden_results if type(kind) is Encrypted]
        wanted = {key_id_of(value) for row in rows for n, _ in encrypted if (value := row[n])}
        ciphers = await self.ciphers(wanted) if wanted else {}
        found = list(map(list, rows))
        for place, kind in statement.hidden_results:
            for row in found:
                if (value := row[place]) is None:
                    continue
                if not isinstance(kind, Encrypted):
                    row[place] = Digest(value)
                elif not value:
                    row[place] = kind.empty
                else:
                    data = decrypt(ciphers.get(key_id_of(value)), value)
                    if type(kind.empty) is bytes:
                        row[place] = data
                    else:
                        row[place] = DAMAGED if is_damaged(data) else data.decode()
        return found, wanted - ciphers.keys()


class KeyGone(Corrupt):
    """A value cannot be written, since its data key is missing or has been destroyed."""


def is_damaged(value: object) -> bool:
    return value is DAMAGED or value is _DAMAGED_BYTES


def intact(value: AnyStr) -> AnyStr:
    """The value, for a use that must not go on with a damaged one."""
    if is_damaged(value):
        raise Corrupt("A stored value cannot be decrypted. Run `onrecord verify`.")
    return value


def key_id_of(stored: bytes) -> int:
    return int.from_bytes(stored[:_ID_BYTES], signed=True)


def encrypt(key_id: int, cipher: AESGCM, value: bytes | str) -> bytes:
    nonce = os.urandom(_HEADER_BYTES - _ID_BYTES)
    data = value.encode() if isinstance(value, str) else value
    return b"".join((key_id.to_bytes(_ID_BYTES), nonce, cipher.encrypt(nonce, data, None)))


def decrypt(cipher: AESGCM | None, stored: bytes) -> bytes:
    """Decrypt a stored value. One that is damaged, or has no key, reads as DAMAGED."""
    try:
        if cipher:
            nonce, data = stored[_ID_BYTES:_HEADER_BYTES], memoryview(stored)[_HEADER_BYTES:]
            return cipher.decrypt(nonce, data, None)
    except (InvalidTag, ValueError):
        pass
    return _DAMAGED_BYTES
