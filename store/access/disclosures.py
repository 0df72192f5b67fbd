"""Logging what a request shows, so that a new route or page cannot forget to.

A request is taken to show each conversation that it names or lists. Whatever its handler has not
logged in its own words is logged here, before the answer leaves.
"""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from functools import lru_cache

from store.access import access_log
from store.access.access_log import Shown
from store.context.wire import Json
from store.records import clock, ids
from store.records.callers import Caller
from store.records.store import Store

READ_CONVERSATION, READ_TRANSCRIPT, LIST = "read_conversation", "read_transcript", "list"

_HOUR = 3600 * clock.SECOND
_MAX_COVERED = 100_000


@asynccontextmanager
async def logged(
    store: Store, caller: Caller, kind: str, request: str, named: Iterable[str]
) -> AsyncIterator[None]:
    """Log what the block shows, if it succeeds. `named` may hold ids, and `request` no content."""
    shown = Shown(opened={conversation for conversation, _ in ids.find_all(named)})
    token = access_log.SHOWN.set(shown)
    try:
        yield
    finally:
        access_log.SHOWN.reset(token)
    if caller.role == "user":  # A token reaches only its user's own conversations.
        return
    for conversation in shown.opened - shown.logged:
        await _record(store, caller, kind, request, {conversation})
    await _record(store, caller, LIST, request, shown.listed - shown.opened - shown.logged)


def opened(conversation: int) -> None:
    """Note that the request under way shows a conversation that its path does not name."""
    if shown := access_log.SHOWN.get():
        shown.opened.add(conversation)


def listed(conversations: Iterable[int]) -> None:
    """Note that the request under way shows the titles or details of these conversations."""
    if shown := access_log.SHOWN.get():
        shown.listed.update(conversations)


async def _record(
    store: Store, caller: Caller, kind: str, request: str, conversations: set[int]
) -> None:
    """Log what was shown. An app key's entry also stands for its repeats until the hour ends."""
    detail: Json = {"request": request}
    hour = clock.now() // _HOUR
    covered = _covered(hour) if caller.role == "app" else set()
    if caller.role == "app":
        detail["repeats_until"] = clock.shown((hour + 1) * _HOUR)
    fresh = [each for each in conversations if (caller.actor, request, each) not in covered]
    if not fresh:
        return
    if kind == LIST:
        await access_log.record(store, caller, kind, detail, disclosed=fresh)
    else:
        await access_log.record(store, caller, kind, detail, conversation=fresh[0])
    if len(covered) > _MAX_COVERED:
        covered.clear()
    covered.update((caller.actor, request, each) for each in fresh)


@lru_cache(maxsize=1)
def _covered(hour: int) -> set[tuple[str, str, int]]:
    return set()
