"""Reading an API error's message to find the content that it is about."""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from store.context.blocks import HAS_MEDIA, HAS_REMOTE, Block
from store.context.message import Message

_PATH = re.compile(r"messages\.(\d{1,9})(?:\.content\.(\d{1,9})(?:\.(\w+))?|\.([^.:]+))?")
_MEDIA = re.compile(r"\b(image|pdf|document|file|url)s?\b", re.IGNORECASE)
_ACCOUNT = re.compile(r"credit balance|(spend|usage) limit|data retention", re.IGNORECASE)
_SETTING = re.compile(r"(?!messages)[a-z_][\w.]*: ")
_TOKENS = re.compile(r"(\d{1,12}) tokens > (\d{1,12})")
_REFERENCE = re.compile(r"Tool reference '(.*)' not found")


class Suspect(NamedTuple):
    """What an error may be about: a block, a message's field, or else the whole message."""

    message: Message
    block: Block | None = None
    field: str | None = None


def is_too_long(error: str) -> bool:
    return "prompt is too long" in error or "Input is too long" in error  # The second is Bedrock's.


def share_that_fits(error: str) -> float:
    """How much of a request that is too long the API would take. Half, if it does not say."""
    found = _TOKENS.search(error)
    return int(found[2]) / max(1, int(found[1])) if found else 0.5


def missing_tools(error: str) -> set[str]:
    return set(_REFERENCE.findall(error))


def may_be_about_messages(error: str) -> bool:
    return not (_ACCOUNT.search(error) or _SETTING.match(error) or _REFERENCE.search(error))


def suspects(error: str, sent: Sequence[Message]) -> list[Suspect]:
    """The places that an error may name: some errors count turns as merged, and some as sent."""
    found = _PATH.match(error)
    if found is None:
        is_about_media = _MEDIA.search(error) and may_be_about_messages(error)
        return _media(sent) if is_about_media else []
    turn = int(found[1])
    if found[2] is None:
        return [Suspect(each, None, found[4]) for each in sent[turn : turn + 1] if each.number]
    merged = groupby(sent, key=lambda message: message.facts.role == "assistant")
    place = int(found[2])
    named: dict[tuple[int, int], tuple[Message, Block]] = {}
    for turns in ([[message] for message in sent], [list(each) for _, each in merged]):
        blocks = [(m, b) for each in turns[turn : turn + 1] for m in each for b in m.facts.blocks]
        named |= {(m.number, b.index): (m, b) for m, b in blocks[place : place + 1] if m.number}
    if typed := [each for each in named.values() if each[1].type == found[3]]:
        return [Suspect(*each) for each in typed]
    # Text was checked when it was appended, so it is suspected only if nothing else can be.
    others = [each for each in named.values() if each[1].type != "text"]
    return [Suspect(*each) for each in others or named.values()]


def unanswered(sent: Sequence[Message]) -> Sequence[Message]:
    """The messages after the last reply: the only ones that the API has never accepted."""
    replies = [place for place, each in enumerate(sent) if each.facts.role == "assistant"]
    return sent[replies[-1] + 1 :] if replies else sent


def _media(sent: Sequence[Message]) -> list[Suspect]:
    """Media that are new or, failing that, those that the API fetches, which can go stale."""
    for messages, flags in ((unanswered(sent), HAS_MEDIA | HAS_REMOTE), (sent, HAS_REMOTE)):
        if found := [Suspect(m, b) for m in messages for b in m.facts.blocks if b.flags & flags]:
            return found
    return []
