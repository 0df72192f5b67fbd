"""What Claude Code puts into a request's body: who is asking, and a block that says who it is."""

import re
from contextlib import suppress

import msgspec

from store.context.lenient import as_list, as_object, as_text
from store.context.platforms.base import Address, Platform
from store.context.wire import Json

_ATTRIBUTION = "x-anthropic-billing-header:"
_EARLIER_USER_ID = re.compile(r"user_[0-9a-f]{64}_account_([0-9a-f-]*)_session_[0-9a-f-]{36}")


class _UserId(msgspec.Struct):
    device_id: str
    session_id: str
    account_uuid: str | None = None


def account(user_id: str) -> str | None:
    """The account in a `metadata.user_id` of Claude Code's, which changes with each session.

    None for any other id. Empty if it names no account, as when Claude Code uses an API key.
    """
    if user_id.startswith("{"):
        with suppress(msgspec.MsgspecError, UnicodeError, RecursionError):
            return (msgspec.json.decode(user_id, type=_UserId).account_uuid or "").strip()
    found = _EARLIER_USER_ID.fullmatch(user_id)
    return found[1] if found else None


def strips_attribution(settings: Json, address: Address | None) -> bool:
    """Whether the system prompt starts with the attribution block, and the API takes that out.

    Only Anthropic's own API does, and only if it is the first block of a list.
    """
    if address and address.platform != Platform.name:
        return False
    first = as_list(settings.get("system"))[:1]
    text = as_text(as_object(first[0]).get("text")) if first else ""
    return text.startswith(_ATTRIBUTION)


def as_read(settings: Json, address: Address | None) -> Json:
    """The settings without an attribution block that the model never read."""
    if strips_attribution(settings, address):
        return settings | {"system": settings["system"][1:]}
    return settings
