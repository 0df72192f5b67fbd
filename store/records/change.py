"""One change to one conversation: worked out in memory, then committed whole with its event.

The commit is guarded by the conversation's revision, so changes are serial without a lock. If
somebody else wrote first, the work is done again on the new state. It must therefore have no
effect outside the Change; anything else waits in `afterwards`.
"""

import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Protocol, TypeVar

import msgspec

from store.context.history.window import Window
from store.context.message import Body, Message
from store.context.settings import Settings
from store.db import KeyTaken, encryption
from store.db.statements import Write, changed, insert, insert_missing, new, update
from store.db.tables.base import belongs_to_conversation
from store.db.tables.conversations import Call, Conversation, RunInput, RunRow, Span
from store.errors import Corrupt
from store.ledger import chain
from store.records import clock, committed, ids, offload, packs
from store.records.cache import CachedConversation, LastCall
from store.records.callers import Caller
from store.records.resources import Resources
from store.records.run_state import Run, decode_run, encode_run
from store.records.sharing import SharedWriter
from store.records.snapshot import Snapshot


class ChangePart(Protocol):
    """A feature's extra writes in a change, such as its totals or its index."""

    def writes(self, change: "Change") -> Iterable[Write]:
        """What to commit with the change, worked out once the change is complete."""


LoggedTime = Callable[[Message], int | None]
Part = TypeVar("Part", bound=ChangePart)


def revision_step() -> int:
    """What a change adds to the revision. It is random, so that two histories share no revision."""
    return 1 + secrets.randbits(30)


def run_topic(conversation: int) -> str:
    """The bus topic that is notified whenever a run of the conversation changes."""
    return f"runs:{conversation:x}"


def rest_topic(conversation: int) -> str:
    """The bus topic that is notified when a run ends, or none is left that can go on."""
    return f"rest:{conversation:x}"


def key_clash(conversation: int, error: KeyTaken) -> Corrupt:
    """The error for a taken key that no race explains."""
    return Corrupt(
        f"Conversation {ids.conversation_id(conversation)} cannot be changed: the table"
        f" {error.table} already has a row that the change would add. Run `onrecord verify`."
    )


class Change(Snapshot):
    def __init__(
        self, store: Resources, cached: CachedConversation, row: Conversation, caller: Caller
    ) -> None:
        super().__init__(store, cached, changed(row))
        self.before = row
        self.next_revision = row.revision + revision_step()
        self.caller = caller
        self.now = clock.now()
        self.runs = {each.number: decode_run(each.state) for each in self.open_runs}
        self.writes: list[Write] = []
        self.calls: dict[int, tuple[Call | None, Call]] = {}  # As stored, and as it is to be.
        self.inputs: dict[int, Sequence[Body]] = {}  # By run; stored unless the run starts now.
        self.spans: list[Span] = []
        self.documents: dict[tuple[str, int], bytes] = {}
        self.last_call: LastCall | None = None
        self.afterwards: list[Callable[[], object]] = []
        self.new_settings: Settings | None = None
        self.logged_at: LoggedTime | None = None  # Set by an import, before it adds messages.
        self._parts: dict[object, Any] = {}
        self._entries: list[chain.Entry] = []
        self._announced: list[tuple[str, int, dict[str, object]]] = []
        self._bodies: dict[int, Body] = {}
        self._window: Window | None = None

    @cached_property
    def sharing(self) -> SharedWriter:
        """Takes the long texts out of what this change stores."""
        recent, held = self.store.cache.prompts, self.cached.prompts
        return SharedWriter(self.database, recent, self.row.tenant, self.id, held)

    async def settings(self, version: int | None = None) -> Settings:
        if self.new_settings and version in (None, self.new_settings.version):
            return self.new_settings
        return await super().settings(version)

    async def window(self) -> Window:
        return self._window or await super().window()

    async def bodies(self, numbers: Iterable[int], *, keep: bool = True) -> Mapping[int, Body]:
        stored = await super().bodies(set(numbers) - self._bodies.keys(), keep=keep)
        return {**stored, **self._bodies} if self._bodies else stored

    def part(self, kind: type[Part]) -> Part:
        """This change's one part of that kind, added when it is first asked for."""
        if kind not in self._parts:
            self._parts[kind] = kind()
        return self._parts[kind]  # type: ignore[no-any-return]

    def record(self, kind: str, subject: int, record: bytes) -> None:
        """Put a record into this change's ledger event."""
        self._entries.append(chain.commit(self.row.salt, kind, subject, record))

    def announce(self, event_type: str, number: int = 0, **figures: object) -> None:
        """Put an event into the feed: `announce("run.failed", 3)` gets the `run_id` of run 3.

        Figures are stored plain and outlast erasure, so they may be only ids and numbers.
        """
        self._announced.append((event_type, number, figures))

    def add_entries(self, entries: Iterable[chain.Entry]) -> None:
        self._entries += entries

    def add_body(self, body: Body) -> int:
        self.row.bodies += 1
        self._bodies[self.row.bodies] = body
        return self.row.bodies

    def move_head(self, window: Window) -> None:
        if window.head != self.row.head:
            self.row.updated_at = self.now
        self.row.head, self.row.length = window.head, window.depth
        self._window = window

    def add_run(self) -> Run:
        self.row.runs += 1
        run = self.runs[self.row.runs] = Run(self.row.runs, traceparent=self.caller.traceparent)
        return run

    def open(self) -> list[Run]:
        """The runs that have not ended, oldest first."""
        return [run for run in self.runs.values() if run.is_open]

    async def commit(self) -> bool:
        """Write it all, or raise Stale. False if there was nothing to write."""
        row, is_new = self.row, self.before.revision == 0
        run_writes, run_rows = self._run_writes()
        has_event = self._entries or self._announced
        if not (is_new or self.writes or run_writes or has_event or row != self.before):
            return False
        if row.erased_at is None and (is_new or committed.details_differ(row, self.before)):
            self.record("details", 0, committed.details(row))
        writes = [*self.writes, *run_writes, *await self._body_writes()]
        writes += [write for part in self._parts.values() for write in part.writes(self)]
        writes += [encryption.new_key(self.id)] if is_new else []
        writes += map(insert, self.spans)
        writes += [update(old, call) if old else insert(call) for old, call in self.calls.values()]
        if self._entries or self._announced or row.head != self.before.head:
            actor = self.caller.actor
            event = committed.next_event(row, row.tenant, self.now, actor, self._entries, row.head)
            if self._announced:
                event.announced = msgspec.msgpack.encode(self._announced)
            writes.append(insert(event))
        row.revision = self.next_revision
        guard = insert_missing(row) if is_new else update(self.before, row, ("revision", "chain"))
        try:
            await self.sharing.commit(writes, guard)
        except KeyTaken as error:
            if belongs_to_conversation(error.table):  # The guard held, so nobody else came first.
                raise key_clash(self.id, error) from error
            raise
        self._cache_committed(run_rows)
        for action in self.afterwards:
            action()
        if run_writes or row.erased_at != self.before.erased_at:
            self.store.bus.notify(run_topic(self.id))
            if row.due_at is None or len(self.open()) < len(self.runs):
                self.store.bus.notify(rest_topic(self.id))
        return True

    async def _body_writes(self) -> list[Write]:
        bodies, share = list(self._bodies.values()), self.sharing.body
        first = self.row.bodies - len(bodies) + 1

        def make() -> list[Write]:
            made = packs.make(self.id, first, bodies, list(map(share, bodies)), self.now)
            writes = list(map(insert, made))
            for run, waiting in self.inputs.items():
                data = packs.encode_bodies(list(map(share, waiting)))
                writes.append(insert(new(RunInput, conversation=self.id, run=run, data=data)))
            return writes

        raws = [body.raw for each in (bodies, *self.inputs.values()) for body in each]
        return await offload.for_messages(raws, make)

    def _run_writes(self) -> tuple[list[Write], Sequence[RunRow]]:
        stored = {row.number: row for row in self.open_runs}
        writes, rows = [], []
        for number, run in self.runs.items():
            before = stored.get(number)
            row = new(
                RunRow,
                conversation=self.id,
                number=number,
                created_at=before.created_at if before else self.now,
                ended_at=None if run.is_open else self.now,
                status=run.status,
                state=encode_run(run),
            )
            rows.append(row)
            if row.ended_at:
                self.announce(f"run.{run.status}", number)
            if row != before:
                writes.append(update(before, row) if before else insert(row))
        for number, bodies in self.inputs.items():
            self.record("input", number, committed.run_input(number, (b.raw for b in bodies)))
        return writes, rows

    def _cache_committed(self, run_rows: Sequence[RunRow]) -> None:
        cached = self.cached
        if self.row.erased_at is not None:
            self.store.cache.forget(self.id)
            return
        if cached.row is None or cached.row.revision < self.row.revision:
            cached.row = self.row
            cached.open_runs = [row for row in run_rows if row.ended_at is None]
        cached.ended_run = next((row for row in run_rows if row.ended_at), cached.ended_run)
        cached.keep_spans(self.spans)
        cached.keep_bodies(self._bodies)
        cached.documents = self.documents or cached.documents
        cached.last_call = self.last_call or cached.last_call
        cached.keep_prompts(self.sharing.prompts)
        cached.settings = self.new_settings or cached.settings
        if self._window:
            cached.keep_window(self._window)
        self.update_cache()


def blank_conversation(tenant: int, salt: bytes) -> Conversation:
    now = clock.now()
    return new(
        Conversation,
        id=ids.random_id(),
        tenant=tenant,
        created_at=now,
        updated_at=now,
        salt=salt,
        chain=chain.GENESIS,
    )
