"""Recording a gateway or imported call, in the conversation that it belongs to or a new one."""

import logging
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Literal, TypeVar

import msgspec
from msgspec.structs import replace

from store.calls import calls
from store.calls.calls import OpenCall
from store.context import wire
from store.context.history.window import Window
from store.context.lenient import as_text, dig
from store.context.message import Origin
from store.context.models import traits
from store.context.requests import refusals
from store.context.responses.exchange import Exchange
from store.context.settings import Options, Settings
from store.conversations import appending, conversations
from store.db import Stale, retry_stale
from store.errors import Erased, InvalidInput, NotFound, OnRecordError, Unavailable
from store.ingest import grouping, histories, lookup, matching, placement
from store.ingest.histories import History, Overlap
from store.ingest.incoming import Incoming, UnreadableMessages
from store.ingest.lookup import Anchor, ConversationFinder
from store.ingest.placement import Placement
from store.records import ids
from store.records.callers import WORKER, Caller
from store.records.change import Change
from store.records.store import Store
from store.runs import conclusions
from store.runs.steps import Send

T = TypeVar("T")
Source = Literal["gateway", "import"]

logger = logging.getLogger("onrecord.service")

_MAX_NAME = 256
_CONTROL = re.compile(r"[\x00-\x1f]")


class IngestRequest(msgspec.Struct, frozen=True):
    """A request, and what its sender says about it."""

    incoming: Incoming
    source: Source
    user: str = ""
    conversation: str = ""  # An id, or the sender's own name for it.

    @classmethod
    def of(
        cls, incoming: Incoming, source: Source, user: str, conversation: str
    ) -> "IngestRequest":
        user = user or as_text(dig(incoming.settings, "metadata", "user_id"))
        for where, value in (("user", user), ("conversation", conversation)):
            if len(value) > _MAX_NAME or _CONTROL.search(value):
                raise InvalidInput(
                    f"The name of a {where} has up to {_MAX_NAME} characters, and no control ones."
                )
        return cls(incoming, source, user, conversation)


class StartedCall(msgspec.Struct, frozen=True):
    call: OpenCall
    placed: Placement
    prefix: int  # Of the settings that it was made with.


Work = Callable[[Change, Placement], Awaitable[T]]


class _UncertainMatch(OnRecordError):
    """The request may well be somebody else's, so it gets a conversation of its own."""


async def record(store: Store, caller: Caller, request: IngestRequest, work: Work[T]) -> T:
    """Place the request's messages and do `work`, as one change of its conversation."""

    async def attempt() -> T:
        """Raises Stale if another request took the new conversation's name, or the last quota."""
        try:
            return await _Recorder(store, caller, request).record(work)
        except UnreadableMessages:
            whole = replace(request, incoming=request.incoming.unsplit())
            return await _Recorder(store, caller, whole).record(work)

    return await retry_stale(attempt, "Many conversations are being started")


async def begin(
    change: Change, placed: Placement, source: Source, started_at: int | None = None
) -> StartedCall:
    parent = placed.window.head
    call = await calls.begin(
        change, placed.request, source=source, parent=parent, started_at=started_at
    )
    return StartedCall(call, placed, (await change.settings()).prefix)


async def end(change: Change, begun: StartedCall, exchange: Exchange) -> None:
    """Record the outcome. Only a whole reply joins the transcript."""
    if await calls.has_ended(change, begun.call):
        return
    reply, message = exchange.reply, None
    window, request = begun.placed.window, begun.placed.request
    number = begun.call.row.number
    has_place = window.head and "unreadable_messages" not in request.recipe.adjustments
    if reply and exchange.outcome == "complete" and has_place and not change.row.erased_at:
        branch_state = conclusions.state_after_reply(window.branch_state, reply, begun.prefix)
        origin: Origin = "import" if begun.call.row.source == "import" else "model"
        answered = appending.append_reply(
            change,
            window,
            reply.body,
            reply.ending,
            call=number,
            branch_state=branch_state,
            origin=origin,
        )
        message = answered.messages[-1]
        if change.row.head == window.head and not change.open():
            change.move_head(answered)
        held = reply.values if request.settings.get("thread") else None
        prompt = matching.identity(request.raws[-1])
        lookup.mark_reply(change, number, reply.body.raw, prompt, held)
    await calls.end(change, begun.call, exchange, message)


async def finish(
    store: Store, caller: Caller, request: IngestRequest, begun: StartedCall, exchange: Exchange
) -> StartedCall:
    """Record a gateway call's outcome, and the call afresh if the database has lost it."""
    row = begun.call.row

    async def again(change: Change, placed: Placement) -> StartedCall:
        anew = await begin(change, placed, request.source, row.started_at)
        await end(change, anew, exchange)
        return anew

    with suppress(NotFound):
        await store.change_until_stored(
            caller, row.conversation, partial(end, begun=begun, exchange=exchange)
        )
        return begun
    with suppress(NotFound, Erased, Unavailable):
        return await record(store, caller, request, again)
    lost = ids.call_id(row.conversation, row.number)
    logger.warning("The database has lost %s, and it could not be recorded again.", lost)
    return begun


async def record_lost_run_call(store: Store, step: Send, exchange: Exchange) -> None:
    """Record afresh a run's call that the database has lost. Its reply joins no transcript."""
    row, sent = step.call.row, step.call.request.unmasked(step.tokens)
    incoming = Incoming.of(sent.body(), sent.recipe.all_headers())

    async def record(change: Change, placed: Placement) -> None:
        call = await calls.begin(
            change,
            placed.request,
            source="run",
            parent=placed.window.head,
            started_at=row.started_at,
        )
        await calls.end(change, call, exchange)

    async def on_a_branch(change: Change) -> None:
        overlap = (await histories.overlaps(change, incoming, None))[0]
        await record(change, await placement.place(change, incoming, overlap, "import"))

    try:
        with suppress(NotFound):
            return await store.change(WORKER, row.conversation, on_a_branch)
        caller = replace(WORKER, tenant=step.call.tenant)
        await _Recorder(store, caller, IngestRequest(incoming, "import", step.user)).create(record)
    except OnRecordError:
        lost = ids.call_id(row.conversation, row.number)
        logger.warning("The database has lost %s, and it could not be recorded again.", lost)


class _Recorder:
    def __init__(self, store: Store, caller: Caller, request: IngestRequest) -> None:
        self.store = store
        self.caller = caller
        self.request = request
        self.incoming = request.incoming
        self.finder = ConversationFinder(store, caller.tenant, request.user)

    async def record(self, work: Work[T]) -> T:
        if (parent := self.incoming.thread_parent) is not None:
            return await self._continue_thread(parent, work)
        if self.request.conversation:
            if (conversation := await self._named()) is None:
                return await self.create(work)
            return await self._join(conversation, None, work)
        if anchor := await self.finder.anchor(self.incoming):
            with suppress(_UncertainMatch, Erased):
                return await self._join(anchor.conversation, anchor, work)
        return await self.create(work)

    async def _named(self) -> int | None:
        with suppress(NotFound):
            return ids.parse_conversation(self.request.conversation)
        return await self.finder.named(self.request.conversation)

    async def create(self, work: Work[T]) -> T:
        async def create(change: Change) -> T:
            row, request = change.row, self.request
            row.source, row.user, row.name = request.source, request.user, request.conversation
            return await work(change, await self._place(change, Overlap(History([]))))

        return await self.store.create(self.caller, create)

    async def _join(self, conversation: int, anchor: Anchor | None, work: Work[T]) -> T:
        async def join(change: Change) -> T:
            if self.request.user not in ("", change.row.user):
                raise ids.missing("conv", change.public_id)
            _check_current(change, anchor)
            conversations.check_writable(change)
            found = [Overlap(History([]))]
            if self.incoming.raws:
                found = await histories.overlaps(change, self.incoming, anchor)
            if anchor and not grouping.belongs_to(change.row, self.incoming, anchor, found):
                raise _UncertainMatch("The histories differ.")
            return await work(change, await self._place(change, found[0]))

        return await self.store.change(self.caller, conversation, join)

    async def _continue_thread(self, parent: str, work: Work[T]) -> T:
        async def join(change: Change, anchor: Anchor) -> T:
            if self.request.conversation not in ("", change.row.name, change.public_id):
                raise _UncertainMatch("The thread is another conversation's.")
            _check_current(change, anchor)
            thread = await histories.of_call(change, anchor.call)
            source = self.request.source
            placed = await placement.place_in_thread(change, self.incoming, thread, source)
            return await work(change, await self._adopt(change, placed))

        if found := await self.finder.thread(parent):
            with suppress(_UncertainMatch, Erased):
                joining = partial(join, anchor=found)
                return await self.store.change(self.caller, found.conversation, joining)
        raise NotFound(
            f"No thread is on record under {parent[:80]!r}. Send the whole conversation with"
            ' `thread: {"type": "create"}`.',
            code="thread_not_found",
        )

    async def _place(self, change: Change, overlap: Overlap) -> Placement:
        placed = await placement.place(change, self.incoming, overlap, self.request.source)
        return await self._adopt(change, placed)

    async def _adopt(self, change: Change, placed: Placement) -> Placement:
        """Make the request's history and settings the conversation's, unless a run is using it."""
        is_current = bool(placed.window.head) and not change.open()
        if is_current:
            change.move_head(placed.window)
        # A request for a summary has to leave out settings that the conversation still wants.
        given = self.incoming.settings
        is_lasting = not given.get("compaction") or await _outgrows_model(change, placed.window)
        if not change.row.settings or (is_current and given and is_lasting):
            await _configure(
                change, self.incoming.lasting_settings(placed.request.recipe.inherited)
            )
        return placed


async def _outgrows_model(change: Change, window: Window) -> bool:
    """Whether the conversation's model could not read this history, or a summary of it."""
    if not change.row.settings:
        return True
    settings = await change.settings()
    cannot_compact = traits(settings.model).compacts is False
    return cannot_compact or refusals.in_model_change(settings, window) is not None


async def _configure(change: Change, raw: bytes) -> None:
    previous = await change.settings() if change.row.settings else None
    if previous and previous.raw == raw:
        return
    limit = previous.values.get("max_tokens") if previous else None
    settings = Settings(raw, previous.options if previous else Options())
    if limit and settings.values.get("max_tokens") == 0:
        # That request only warms the cache, and asks for no reply.
        settings = Settings(wire.encode(wire.fields(raw) | {"max_tokens": limit}), settings.options)
    # Some clients work out `max_tokens` afresh for each request.
    await conversations.add_settings(change, settings, previous, ("max_tokens",) if limit else ())


def _check_current(change: Change, anchor: Anchor | None) -> None:
    if anchor and change.row.hidden_at is not None:
        raise _UncertainMatch("The conversation is hidden.")
    if anchor and anchor.call > change.row.calls:
        raise Stale  # Another process recorded that reply after this one last looked.
