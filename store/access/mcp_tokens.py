"""The MCP tokens of a conversation's current settings, encrypted and apart from the record.

They belong to one version of the settings, and go when it is replaced or the conversation erased.
"""

from collections.abc import Sequence

import msgspec

from store.context import credentials
from store.context.credentials import MASK
from store.context.settings import Settings
from store.db.statements import delete, insert, new
from store.db.tables.conversations import Credentials
from store.errors import InvalidInput
from store.keyring import Keyring
from store.records.change import Change
from store.records.snapshot import Snapshot


def encrypt(keys: Keyring, tokens: Sequence[str], tenant: int) -> bytes:
    return keys.encrypt(msgspec.json.encode(tokens).decode(), f"mcp tokens {tenant}")


def decrypt(keys: Keyring, data: bytes, tenant: int) -> list[str] | None:
    """None if they were lost with the key file."""
    text = keys.decrypt(data, f"mcp tokens {tenant}")
    return None if text is None else msgspec.json.decode(text, type=list[str])


async def load(snapshot: Snapshot, settings: Settings) -> list[str]:
    """The tokens of the conversation's settings, with MASK for any that is not kept."""
    if MASK in settings.tokens:
        where = {"conversation": snapshot.id, "version": settings.version}
        if row := await snapshot.database.get(Credentials, **where):
            kept = decrypt(snapshot.store.keys, row.data, snapshot.row.tenant)
            settings.tokens = kept or settings.tokens
    return settings.tokens


async def inherit(change: Change, settings: Settings, previous: Settings) -> None:
    """Give each masked token the one that `previous` has for the same server name and URL."""
    kept = dict(
        zip(credentials.servers(previous.values), await load(change, previous), strict=False)
    )
    servers = credentials.servers(settings.values)
    if len(servers) == len(settings.tokens):
        settings.tokens = [
            kept.get(server, MASK) if token == MASK else token
            for server, token in zip(servers, settings.tokens, strict=True)
        ]


def save(change: Change, settings: Settings, previous: Settings | None) -> None:
    """Keep the tokens of a new version of the settings in place of the previous one's."""
    if previous and previous.tokens:
        change.writes.append(delete(Credentials, conversation=change.id, version=previous.version))
    if settings.tokens:
        data = encrypt(change.store.keys, settings.tokens, change.row.tenant)
        row = new(Credentials, conversation=change.id, version=settings.version, data=data)
        change.writes.append(insert(row))


def check_known(settings: Settings) -> None:
    """Raise if a token is only the mask, which would otherwise be sent in its place."""
    servers = credentials.servers(settings.values)
    if len(servers) != len(settings.tokens):
        raise InvalidInput(
            "settings.mcp_servers: must be one list of servers, each with at most one"
            " `authorization_token`.",
            code="invalid_settings",
        )
    if MASK in settings.tokens:
        name, _ = servers[settings.tokens.index(MASK)]
        raise InvalidInput(
            f"settings.mcp_servers: the token of {name[:80]!r} is masked, and none is kept for that"
            " name and URL. Send the settings with the real `authorization_token`.",
            code="credential_missing",
        )
