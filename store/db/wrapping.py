"""How a data key is stored: wrapped, if there is a master key, and always in the same size.

The master key encrypts only a wrapping key, which a process opens when it starts, so no turn waits
for KMS. A stored data key is the id of its wrapping key, a nonce and the AES-GCM ciphertext.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, Self

import msgspec
import sqlalchemy as sa
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from store.db.master_keys import MasterKey
from store.db.statements import Query, columns, param
from store.db.tables.tenants import Instance
from store.errors import Corrupt, Misconfigured, Unavailable

WRAPPED_BYTES = 68
ID_BYTES = 8
UNWRAPPED = "00" * ID_BYTES  # In place of a wrapping key's id, which is written in hex.
STATE = "wrapping"  # The name of the Instance row that holds the WrappingState.

_KEY_BYTES = 32
_HEADER_BYTES = ID_BYTES + 12

_instance = columns(Instance)
_STATE = Query(sa.select(_instance.value).where(_instance.name == STATE))
# Whether new data keys are still to be wrapped by the key that the parameter `wrapping` names.
IS_CURRENT = sa.exists().where(
    _instance.name == STATE, sa.func.substr(_instance.value, 1, len(UNWRAPPED)) == param("wrapping")
)


class WrappingKey(msgspec.Struct, frozen=True):
    master: str  # The name of the master key, when it encrypted this.
    encrypted: bytes


class WrappingState(msgspec.Struct, frozen=True):
    current: str
    keys: dict[str, WrappingKey]  # The current one, the retiring ones, and any made in advance.
    retiring: list[str] = []  # Some data keys may still be wrapped by these.
    needs_scrub: bool = False
    switches: int = 0  # So that a switch and a switch back do not look like no change.

    def encode(self) -> str:
        """The current id comes first, where IS_CURRENT reads it."""
        return self.current + msgspec.json.encode(self).decode()

    @classmethod
    def decode(cls, value: str) -> Self:
        try:
            return msgspec.json.decode(value[len(UNWRAPPED) :], type=cls)
        except msgspec.DecodeError:
            raise Corrupt("The record of the wrapping keys is damaged. Restore a backup.") from None


class KeyWrapper:
    def __init__(self, fetch: Callable[..., Awaitable[Sequence[Sequence[Any]]]]) -> None:
        self.masters: list[MasterKey | None] = [None]  # None allows data keys without wrapping.
        self.current = UNWRAPPED
        self.ciphers: dict[str, AESGCM] = {}
        self.opened_by: dict[str, MasterKey | None] = {UNWRAPPED: None}
        self.refusals: dict[str, str] = {}  # Why a master key would not open a wrapping key.
        self._tried: set[str] = set()
        self._fetch = fetch
        self._lock = asyncio.Lock()

    async def read_state(self) -> WrappingState | None:
        """Read the state, and open each new wrapping key that this process has the master for."""
        async with self._lock:
            if not (rows := await self._fetch(_STATE)):
                return None
            state = WrappingState.decode(rows[0][0])
            for name in state.keys.keys() - self.opened_by.keys() - self._tried:
                # One that was made in advance for another master key is no concern of ours yet.
                is_ours = any(state.keys[name].master == each.name for each in self.masters if each)
                if is_ours or name in (state.current, *state.retiring):
                    await self._open(name, state.keys[name])
                    self._tried.add(name)
            if state.current in self.opened_by and self.opened_by[state.current] in self.masters:
                self.current = state.current
            return state

    async def _open(self, name: str, key: WrappingKey) -> None:
        for master in sorted(filter(None, self.masters), key=lambda each: each.name != key.master):
            if master.name.partition(":")[0] != key.master.partition(":")[0]:
                continue
            try:
                secret = await asyncio.to_thread(master.decrypt, key.encrypted)
            except Misconfigured as error:  # KMS may deny what is merely another key's.
                self.refusals.setdefault(name, str(error))
                continue
            if secret:
                self.ciphers[name], self.opened_by[name] = AESGCM(secret), master
                return

    async def create(self, master: MasterKey | None) -> tuple[str, dict[str, WrappingKey]]:
        """Make a wrapping key. Returns its id, and what to add to the state's keys."""
        if master is None:
            return UNWRAPPED, {}
        name, secret = os.urandom(ID_BYTES).hex(), os.urandom(_KEY_BYTES)
        key = WrappingKey(master.name, await asyncio.to_thread(master.encrypt, secret))
        # A master key that may encrypt but not decrypt would lose the record at the next start.
        await self._open(name, key)
        if name not in self.ciphers:
            problem = f"The master key {master.name} does not decrypt what it encrypts."
            raise Misconfigured(self.refusals.get(name, problem))
        return name, {name: key}

    async def refresh(self) -> None:
        """Follow a change of master key that another process made. Unavailable if this cannot."""
        self.check(await self.read_state())

    def check(self, state: WrappingState | None) -> None:
        if state and (state.current != self.current or set(state.retiring) - self.opened_by.keys()):
            raise Unavailable(
                "The master key has been changed, and this process does not have the new one."
                " Restart it with the new ONRECORD_MASTER_KEY.",
                code="master_key_changed",
            )

    def wrap(self, wrapping: str, key_id: int, key: bytes) -> bytes:
        if wrapping == UNWRAPPED:
            return key.rjust(WRAPPED_BYTES, b"\0")
        nonce = os.urandom(_HEADER_BYTES - ID_BYTES)
        wrapped = self.ciphers[wrapping].encrypt(nonce, key, b"%d" % key_id)
        return bytes.fromhex(wrapping) + nonce + wrapped

    async def unwrap(self, stored: dict[int, bytes]) -> dict[int, bytes]:
        """Unwrap data keys. A damaged one is left out; one under an unknown master key raises."""
        if any(key[:ID_BYTES].hex() not in self.opened_by for key in stored.values()):
            await self.refresh()
        found = {}
        for key_id, key in stored.items():
            wrapping, nonce = key[:ID_BYTES].hex(), key[ID_BYTES:_HEADER_BYTES]
            if len(key) != WRAPPED_BYTES:
                continue
            if wrapping == UNWRAPPED:
                found[key_id] = key[-_KEY_BYTES:]
            elif cipher := self.ciphers.get(wrapping):
                with suppress(InvalidTag):
                    found[key_id] = cipher.decrypt(nonce, key[_HEADER_BYTES:], b"%d" % key_id)
        return found
