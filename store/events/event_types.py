"""The feed's types of event, and who may see each.

To add one about a conversation, call `change.announce(type, number)` and list the type here.
"""

from collections.abc import Sequence

from store.errors import Forbidden, InvalidInput
from store.records.callers import Role

# An app key may read these as well.
OF_CONVERSATIONS = (
    "run.completed",
    "run.requires_action",
    "run.approved",
    "run.failed",
    "run.cancelled",
    "call.started",
    "call.ended",
    "pin.lost",
    "conversation.erased",
)
ALL = (
    *OF_CONVERSATIONS,
    "user.erased",
    "file.erased",
    "hold.placed",
    "hold.released",
    "access.read",
    "access.refused",
    "access.other",
    "checkpoint.signed",
)


def select(names: Sequence[str], role: Role) -> frozenset[str]:
    """The types that `names` stand for, such as `run.failed` or `run.*`. With none, the role's."""
    allowed = frozenset(OF_CONVERSATIONS if role == "app" else ALL)
    chosen: set[str] = set()
    for name in names:
        found = {each for each in ALL if name in (each, f"{each.partition('.')[0]}.*")}
        if not found:
            raise InvalidInput(f"types: {name[:80]!r} is not one of {', '.join(ALL)}.")
        if not found <= allowed:
            raise Forbidden(f"types: the role {role} may not read {name}. Use an auditor key.")
        chosen |= found
    return frozenset(chosen) or allowed


def split(text: str) -> list[str]:
    return text.replace(",", " ").split()
