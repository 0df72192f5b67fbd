"""A conversation as it stood at one revision, and everything that can be read from there."""

from collections.abc import Collection, Iterable, Mapping

import msgspec
import sqlalchemy as sa

from store.context.history.window import USUAL_MARKERS, Window
from store.context.message import Body, Message
from store.context.settings import Options, Settings
from store.db.statements import Query, param, row_type, table
from store.db.tables.conversations import Conversation, RunRow, SettingsVersion
from store.db.tables.ledger import Event
from store.errors import Corrupt, Erased
from store.records import ids, offload, packs, spans
from store.records.cache import CachedConversation
from store.records.compression import decompress
from store.records.resources import Resources
from store.records.shared import SharedReader
from store.records.spans import Node

_row, _open, _newest = table(Conversation), table(RunRow), table(RunRow).alias("newest")
_event = table(Event).c
_has_known_event = (_row.c.chain == param("hash")) | sa.exists().where(
    _event.chain == _row.c.id, _event.seq == param("seq"), _event.hash == param("hash")
)
_WITH_RUNS = Query(
    sa.select(_row, _newest, _open, _has_known_event.label("has_known_event"))
    .select_from(_row)
    .outerjoin(_newest, (_newest.c.conversation == _row.c.id) & (_newest.c.number == _row.c.runs))
    .outerjoin(_open, (_open.c.conversation == _row.c.id) & _open.c.ended_at.is_(None))
    .where(_row.c.id == param("id"))
    .order_by(_open.c.number)
)
_NEWEST, _OPEN = len(_row.c), len(_row.c) + len(_newest.c)  # Where their columns start.
_FEW_MESSAGES = 8


async def refresh(
    store: Resources, conversation: int, cached: CachedConversation
) -> CachedConversation:
    """Read the conversation's current row and runs into its cache entry, and give the entry.

    It is a new entry if the database has lost what the old one knew, as a promoted replica may.
    """
    known = cached.row
    last = {"seq": known.events, "hash": known.chain} if known else {"seq": 0, "hash": b""}
    rows = await store.database.fetch(_WITH_RUNS, id=conversation, **last)
    row = row_type(Conversation)(*rows[0][:_NEWEST]) if rows else None
    if known and not (row and rows[0][-1] and row.revision >= known.revision):
        store.cache.discard(conversation, cached)
        cached = CachedConversation()
    elif row and cached.row and cached.row is not known:  # This process has moved it on meanwhile.
        if cached.row.revision > row.revision:
            return cached
        if cached.row.chain != row.chain:
            return await refresh(store, conversation, cached)
    if row is None:
        return cached
    newest = row_type(RunRow)(*rows[0][_NEWEST:_OPEN])
    if newest.ended_at is not None:
        cached.ended_run = newest
    elif cached.row and cached.row.revision != row.revision:  # A run can end without an event.
        cached.ended_run = None
    cached.row, cached.is_behind = row, False
    cached.open_runs = [row_type(RunRow)(*each[_OPEN:-1]) for each in rows if each[_OPEN]]
    return cached


class Snapshot:
    def __init__(self, store: Resources, cached: CachedConversation, row: Conversation) -> None:
        self.store = store
        self.database = store.database
        self.cached = cached
        self.row = row
        self.id = row.id
        self.open_runs = cached.open_runs

    @property
    def public_id(self) -> str:
        return ids.conversation_id(self.id)

    def message_id(self, number: int) -> str:
        return ids.message_id(self.id, number)

    def erased(self) -> Erased:
        return Erased(f"The content of conversation {self.public_id} has been erased.")

    def check_erasure(self, is_allowed: bool) -> None:
        if self.row.erased_at is not None:
            self.store.cache.forget(self.id)
            if not is_allowed:
                raise self.erased()

    async def settings(self, version: int | None = None) -> Settings:
        version = version or self.row.settings
        known = self.cached.settings
        if known and known.version == version:
            return known
        row = await self.database.get(SettingsVersion, conversation=self.id, version=version)
        if row is None:
            raise await self.lost("settings")
        options = msgspec.json.decode(row.options, type=Options)
        reader = self.shared_reader()
        settings = Settings(
            await self.expand(decompress(row.data), reader), options, version, row.prefix
        )
        if version == self.row.settings:
            self.cached.settings = settings
            self.cached.keep_prompts(reader.texts)
        return settings

    def shared_reader(self) -> SharedReader:
        return SharedReader(self.database, self.id, self.cached.prompts)

    async def expand(self, stored: bytes, reader: SharedReader | None = None) -> bytes:
        """Stored JSON of this conversation, with its shared values in place."""
        try:
            return await (reader or self.shared_reader()).expand(stored)
        except Corrupt:
            raise await self.lost("a prompt or tool definition") from None

    async def bodies(self, numbers: Iterable[int], *, keep: bool = True) -> Mapping[int, Body]:
        """A mapping that holds at least these bodies. A scan should not `keep` them in memory."""
        known = self.cached.bodies
        wanted = set(numbers)
        missing = wanted.difference(known, (0,))
        if not missing:
            return known
        try:
            found = await packs.read(self.database, self.id, missing)
        except Corrupt:
            raise await self.lost("messages") from None
        if not missing <= found.keys():
            raise await self.lost("messages")
        if keep and known is self.cached.bodies and max(missing) <= self.row.bodies:
            # A pack may hold later bodies too, for which the row does not vouch.
            self.cached.keep_bodies({n: body for n, body in found.items() if n <= self.row.bodies})
            self.update_cache()
            return known
        return found | {number: known[number] for number in wanted if number in known}

    async def nodes(self, numbers: Collection[int]) -> list[Node]:
        """The tree's nodes for these messages, in the order given. NotFound if one is missing."""
        recent = self.cached.spans
        if all(spans.node(recent, number) for number in numbers):
            return [node for number in numbers if (node := spans.node(recent, number))]
        found = []
        for low, high in packs.clusters(numbers, spans.MAX_MESSAGES):
            found += await spans.overlapping(self.database, self.id, low, high)
        nodes = []
        for number in numbers:
            if (node := spans.node(found, number)) is None:
                raise ids.missing("msg", self.message_id(number))
            nodes.append(node)
        return nodes

    async def messages(self, nodes: list[Node], *, keep: bool = True) -> list[Message]:
        bodies = await self.bodies([node.body for node in nodes], keep=keep)
        return [node.message(bodies) for node in nodes]

    async def window(self) -> Window:
        """The window at the head."""
        window = await self.window_at(self.row.head)
        if window is not self.cached.window:
            self.cached.keep_window(window)
            self.update_cache()
        return window

    async def catch_up(self) -> None:
        """Extend the window that this process holds, if any, by what others have added.

        The next turn needs that anyway, and until then the new messages are at hand.
        """
        if self.cached.window and 0 < self.row.head - self.cached.window.head <= _FEW_MESSAGES:
            await self.window()

    async def window_at(self, head: int) -> Window:
        """The window of the path that ends at `head`. It reads nothing before the last summary."""
        known = self.cached.window or Window()
        if known.head == head:
            return known
        if not head:
            return Window()
        # Another process has usually added no more than a turn since this one last looked.
        is_close = 0 < head - known.head <= spans.MAX_MESSAGES
        low = known.head + 1 if is_close else head
        found = await spans.overlapping(self.database, self.id, low, head)
        path = spans.ancestry(found, head, low)
        if not path:
            raise ids.missing("msg", self.message_id(head))
        branch_state = spans.decode_note(path[-1].span.note).branch_state
        if path[0].parent == known.head:
            self.cached.keep_spans([span for span in found if span.last <= self.row.messages])
            return known.extended(await self.messages(path), branch_state)
        start = branch_state.start
        found = await spans.overlapping(self.database, self.id, start, head)
        path = await self.nodes(branch_state.carried) + spans.ancestry(found, head, start)
        messages = await self.messages(path)
        raws = [message.raw for message in messages]
        return await offload.for_messages(
            raws, lambda: Window.of(messages, branch_state, USUAL_MARKERS)
        )

    def update_cache(self) -> None:
        if self.row.erased_at is None:
            self.store.cache.put(self.id, self.cached)

    async def lost(self, what: str) -> Erased | Corrupt:
        """The error for content that should be there and is not."""
        row = await self.database.get(Conversation, id=self.id)
        if row and row.erased_at:
            return self.erased()
        return Corrupt(f"Conversation {self.public_id} has lost {what}. Run `onrecord verify`.")
