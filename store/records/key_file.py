"""Checking that the key file belongs to the database, and replacing one that is lost."""

import secrets
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from store.config import Config
from store.db import Database, Stale
from store.db.encryption import MATCH_KEY, new_key
from store.db.statements import changed, insert_missing, new, update
from store.db.tables.tenants import Instance
from store.errors import Conflict, Corrupt, Misconfigured
from store.keyring import Keyring
from store.ledger.signers import Signer
from store.records import signing_keys

_FINGERPRINT = "keys"
_NAME = "ledger_name"  # Stored by the first recovery. Until then it follows from the fingerprint.


async def load(database: Database, config: Config) -> Keyring:
    """The keys of this database. For a new one they are made, unless the file is there."""
    path = config.keys_path
    known = await database.get(Instance, name=_FINGERPRINT)
    if known is None:
        keys = Keyring.read(path) if path.exists() else Keyring.create(path)
        row = new(Instance, name=_FINGERPRINT, value=keys.fingerprint)
        await database.commit([insert_missing(row)])
        return await load(database, config)
    found = Keyring.read(path) if path.exists() else None
    if found and found.is_recovering:
        raise Misconfigured("A recovery was cut short. Run `onrecord recover-keys` again.")
    if found and found.fingerprint == known.value:
        await signing_keys.check(database, found, path)
        return found
    raise Misconfigured(
        f"{path} does not hold the keys that this database was set up with. Copy the key file"
        " (keys.json in the data folder, by default) from the process that first opened the"
        " database to that path, or point ONRECORD_KEY_FILE at it. If every copy is lost, run"
        " `onrecord recover-keys`."
    )


async def open_match_key(database: Database, keys: Keyring) -> None:
    """Open the key behind the gateway's and the importer's lookups.

    It starts as the key file's `token`, under which older stores made theirs. From then on it is a
    data key, so that it outlives the file.
    """
    encryption = database.encryption
    if not (found := await encryption.keys([MATCH_KEY])):
        with suppress(Stale):
            await database.commit([new_key(MATCH_KEY, secret=keys.token)])
        if not (found := await encryption.keys([MATCH_KEY])):
            raise Corrupt("The data key behind the gateway's lookups is damaged. Restore a backup.")
    encryption.match_key = found[MATCH_KEY]


async def replace_lost(database: Database, config: Config, confirm: Callable[[], None]) -> Keyring:
    """Write a new key file, marked as recovering, and make it the one that the database names.

    `confirm` is called before anything is changed, and raises to stop.
    """
    path = config.keys_path
    known = await database.get(Instance, name=_FINGERPRINT)
    if known is None:
        raise Conflict("This database has never had a key file. Is it the right one?")
    named = await database.get(Instance, name=_NAME)
    name = named.value if named else Keyring.name_for(known.value)
    found = _read_if_ours(config, known.value, name)
    if found and found.is_recovering:
        keys = found
    else:
        if found:  # It is of use only if it lacks the signing key of a later rotation.
            with suppress(Misconfigured):
                await signing_keys.check(database, found, path)
                raise Conflict(f"{path} holds this database's keys. Nothing is lost.")
        confirm()
        keys = replace(found, signing=secrets.token_bytes(32)) if found else Keyring.generate()
        keys = replace(keys, name=name, is_recovering=True)
        keys = replace(keys, handovers=[Signer(keys).declare_recovery()])
        # The file comes first: after a crash, the database must not name keys that nobody has.
        if found:
            keys.overwrite(path)
        elif Keyring.create(path, keys) != keys:
            raise Conflict(f"Somebody else wrote {path} just now. Nothing was changed.")
    writes = [
        insert_missing(new(Instance, name=_NAME, value=name)),
        *await signing_keys.naming(database, Signer(keys)),
    ]
    guard = update(changed(known, value=""), changed(known, value=keys.fingerprint))
    await database.commit(writes, guard)
    return keys


def _read_if_ours(config: Config, fingerprint: str, name: str) -> Keyring | None:
    """The key file, or None if there is none. Raises if it is a wrong one, or merely elsewhere."""
    path, default = config.keys_path, config.data_dir / "keys.json"
    with suppress(Misconfigured):
        if path != default and Keyring.read(default).fingerprint == fingerprint:
            raise Conflict(f"This database's keys are in {default}. Point ONRECORD_KEY_FILE there.")
    if not path.exists():
        return None
    problem = f"{path} holds other keys than this database's."
    try:
        found = Keyring.read(path)
        if found.fingerprint == fingerprint or (found.is_recovering and found.name == name):
            return found
    except Misconfigured as error:
        problem = f"{error}."
    raise Conflict(
        f"{problem} It is never overwritten. Put the right file there or, if every copy of that is"
        " lost, move this one away and run the command again."
    )
