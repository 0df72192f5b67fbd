"""Public ids. Anything within a conversation is named by the conversation and its own number.

So no id needs an index of its own, and every id leads to the one ownership check.
"""

import re
import secrets
from collections.abc import Iterable

from store.errors import NotFound

ROOT = "root"  # Names the place before the first message.
_NOUNS = {"conv": "conversation", "msg": "message", "run": "run", "call": "call", "pin": "pin"}
_ID = re.compile(r"([a-z]+)_([0-7][0-9a-f]{15})(?:_([1-9][0-9]{0,8}))?")


def random_id() -> int:
    return secrets.randbits(63) or 1


def conversation_id(conversation: int) -> str:
    return f"conv_{conversation:016x}"


def message_id(conversation: int, number: int) -> str:
    return f"msg_{conversation:016x}_{number}"


def optional_message_id(conversation: int, number: int) -> str | None:
    return message_id(conversation, number) if number else None


def run_id(conversation: int, number: int) -> str:
    return f"run_{conversation:016x}_{number}"


def call_id(conversation: int, number: int) -> str:
    return f"call_{conversation:016x}_{number}"


def pin_id(conversation: int, number: int) -> str:
    return f"pin_{conversation:016x}_{number}"


def parse(prefix: str, public_id: str) -> tuple[int, int]:
    """The conversation and the number in an id; the number of a conversation's own id is 0."""
    found = _ID.fullmatch(public_id)
    if not found or found[1] != prefix or (found[3] is None) != (prefix == "conv"):
        raise missing(prefix, public_id)
    return int(found[2], 16), int(found[3] or 0)


def find_all(values: Iterable[str]) -> list[tuple[int, str]]:
    """The values that are public ids, each as (its conversation, the id)."""
    found = filter(None, map(_ID.fullmatch, values))
    return [(int(each[2], 16), each[0]) for each in found if each[1] in _NOUNS]


def parse_conversation(public_id: str) -> int:
    return parse("conv", public_id)[0]


def parse_message(conversation: int, public_id: str) -> int:
    """The number of a message of this conversation, or 0 for ROOT."""
    if public_id == ROOT:
        return 0
    owner, number = parse("msg", public_id)
    if owner != conversation:
        raise missing("msg", public_id)
    return number


def missing(prefix: str, public_id: str) -> NotFound:
    return NotFound(f"There is no {_NOUNS[prefix]} with the id {public_id[:80]!r}.")
