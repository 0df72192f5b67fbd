"""Which key signs now. The key itself always comes from the key file.

The database only names the newest key, so that a process with an older file stops signing.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from store.db import Database, Stale
from store.db.statements import Write, insert, new, update
from store.db.tables.tenants import Instance
from store.errors import Conflict, Misconfigured
from store.keyring import Keyring
from store.ledger.signers import Signer

_NEWEST = "signing_key"


async def check(database: Database, keys: Keyring, path: Path) -> None:
    """Raise if the key was rotated somewhere else, and the file has not been copied here."""
    _require_newest(await database.get(Instance, name=_NEWEST), keys, path)


async def current(database: Database, keys: Keyring, path: Path) -> Signer:
    """The signer, from the key file as it is now. `keys` are those that the process began with."""
    newest = await database.get(Instance, name=_NEWEST)
    return Signer(_require_newest(newest, _reread(keys, path), path))


async def rotate(database: Database, keys: Keyring, path: Path) -> Signer:
    """Replace the signing key in the file, and destroy the old one."""
    with _rotation_lock(path):
        newest = await database.get(Instance, name=_NEWEST)
        old = _require_newest(newest, _reread(keys, path), path)
        fresh = replace(old, signing=secrets.token_bytes(32))
        fresh = replace(fresh, handovers=[*old.handovers, Signer(old).hand_over(Signer(fresh))])
        # The file comes first: after a crash, the database must not name a key that nobody has.
        fresh.overwrite(path)
        signer = Signer(fresh)
        row = new(Instance, name=_NEWEST, value=str(signer.key))
        guard = update(newest, row, expect=("value",)) if newest else insert(row)
        try:
            await database.commit([], guard)
        except Stale:
            raise Conflict("Somebody else rotated the key just now. Use their key file.") from None
        return signer


async def naming(database: Database, signer: Signer) -> list[Write]:
    """The writes that make this the newest key."""
    newest = await database.get(Instance, name=_NEWEST)
    row = new(Instance, name=_NEWEST, value=str(signer.key))
    return [] if newest == row else [update(newest, row) if newest else insert(row)]


@contextmanager
def _rotation_lock(path: Path) -> Iterator[None]:
    """Lock the key file, or a second rotation could overwrite the only copy of the new key."""
    lock = Path(f"{path.resolve()}.rotating")
    try:
        lock.touch(exist_ok=False)
    except FileExistsError:
        raise Conflict(f"The key is being rotated. If that was cut short, delete {lock}.") from None
    except OSError as error:
        raise Misconfigured(f"The key file {path} cannot be replaced: {error}") from None
    try:
        yield
    finally:
        lock.unlink()


def _reread(keys: Keyring, path: Path) -> Keyring:
    found = Keyring.read(path)
    if found.fingerprint != keys.fingerprint:
        raise Misconfigured(
            f"{path} now holds another installation's keys. Put this one's back, or restart this"
            " process if `onrecord recover-keys` wrote them."
        )
    return found


def _require_newest(newest: Instance | None, keys: Keyring, path: Path) -> Keyring:
    if newest and newest.value not in map(str, Signer(keys).known_keys()):
        raise Misconfigured(
            f"The signing key has been rotated, and {path} does not hold the new one. Copy the key"
            " file to that path from where `onrecord rotate-key` was run. If nobody ran it, the"
            " database has been altered. If the new key is lost, run `onrecord recover-keys`."
        )
    return keys
