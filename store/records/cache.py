"""What this process remembers of recent conversations, bounded in bytes and in age.

A read fetches the row afresh, and a write is guarded by it. Bodies, settings versions and call
documents never change, so they hold for as long as the database has the row's last event. After a
failover it may not, and then the whole cache entry is discarded.
"""

import time
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import NamedTuple

from store.context.history.window import Window
from store.context.message import Body
from store.context.requests.recipe import Recipe
from store.context.settings import Settings
from store.db.tables.conversations import Conversation, RunRow, Span
from store.records.shared import SharedText
from store.records.sharing import RecentPrompts

# Erasure tells every process to forget at once. This bounds the wait for one that missed it.
IDLE_SECONDS = 600
_BYTES_PER_MESSAGE = 900  # Facts, indexes and Python's own overhead.
_BYTES_PER_CONVERSATION = 8000
_RECENT_SPANS = 8
_OLDER_PROMPTS = 4


class LastCall(NamedTuple):
    number: int
    recipe: Recipe
    frame: bytes  # What is stored of the recipe's `before` and `after`.


@dataclass(slots=True)
class CachedConversation:
    row: Conversation | None = None
    is_behind: bool = False  # The row is known to have changed since.
    is_discarded: bool = False  # The database has lost this history, in a failover.
    open_runs: list[RunRow] = field(default_factory=list)
    ended_run: RunRow | None = None  # The last to end, which its caller is about to ask for.
    spans: list[Span] = field(default_factory=list)  # The newest, for the same reason.
    settings: Settings | None = None
    window: Window | None = None
    bodies: dict[int, Body] = field(default_factory=dict)
    body_bytes: int = 0
    documents: dict[tuple[str, int], bytes] = field(default_factory=dict)
    last_call: LastCall | None = None
    prompts: dict[bytes, SharedText] = field(default_factory=dict)  # It has references to these.
    size: int = 0
    used_at: float = 0

    def keep_bodies(self, bodies: dict[int, Body]) -> None:
        for number, body in bodies.items():
            if number not in self.bodies:
                self.bodies[number] = body
                self.body_bytes += len(body.raw) + _BYTES_PER_MESSAGE

    def keep_prompts(self, prompts: dict[bytes, SharedText]) -> None:
        if prompts:
            older = [each for each in self.prompts.items() if each[0] not in prompts]
            self.prompts = dict(older[-_OLDER_PROMPTS:]) | prompts

    def keep_spans(self, spans: list[Span]) -> None:
        self.spans = spans[-_RECENT_SPANS:] or self.spans

    def keep_window(self, window: Window) -> None:
        if self.window and self.window.branch_state.start != window.branch_state.start:
            self.bodies, self.body_bytes = {}, 0
            self.keep_bodies({m.body: Body(m.raw, m.facts) for m in window.messages})
        self.window = window

    def estimate_size(self) -> int:
        settings = 8 * len(self.settings.raw) if self.settings else 0
        window = self.window.size if self.window else 0
        documents = sum(map(len, self.documents.values()))
        documents += sum(len(each.data) for each in self.prompts.values())
        if call := self.last_call:
            documents += len(call.recipe.before) + len(call.recipe.after) + len(call.frame)
        return _BYTES_PER_CONVERSATION + max(self.body_bytes, window) + settings + documents


class Cache:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._entries: OrderedDict[int, CachedConversation] = OrderedDict()
        self.bytes = 0
        self.prompts = RecentPrompts()

    def get(self, conversation: int) -> CachedConversation:
        """The conversation's cache entry, or an empty one that is not held until it is put."""
        return self._entries.get(conversation) or CachedConversation()

    def put(self, conversation: int, cached: CachedConversation) -> None:
        """Store an entry, or update its size, and evict others to make room."""
        if cached.is_discarded:
            return
        self.forget(conversation)
        cached.size, cached.used_at = cached.estimate_size(), time.monotonic()
        if cached.size <= self._max_bytes:
            self._entries[conversation] = cached
            self.bytes += cached.size
            self.sweep()

    def forget(self, conversation: int) -> None:
        if cached := self._entries.pop(conversation, None):
            self.bytes -= cached.size

    def discard(self, conversation: int, cached: CachedConversation) -> None:
        """Forget a cache entry for good: whoever is still reading from it cannot put it back."""
        cached.is_discarded = True
        self.forget(conversation)

    def sweep(self) -> None:
        idle = time.monotonic() - IDLE_SECONDS
        while self._entries:
            conversation, oldest = next(iter(self._entries.items()))
            if self.bytes <= self._max_bytes and oldest.used_at > idle:
                return
            self.forget(conversation)
