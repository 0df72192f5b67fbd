"""Recording a gateway or imported call, in the conversation that it belongs to or a new one."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from store.calls import calls
from store.calls.calls import OpenCall
from store.context.message import Message, Origin
from store.context.responses.exchange import Exchange
from store.conversations import appending, conversations, family
from store.db import Stale, retry_stale
from store.db.tables.conversations import Conversation
from store.errors import Erased, NotFound, OnRecordError, Unavailable
from store.ingest import (
    grouping,
    histories,
    lookup,
    matching,
    older_logs,
    parents,
    placement,
    side_requests,
)
from store.ingest.adoption import adopt
from store.ingest.incoming import Incoming, UnreadableMessages
from store.ingest.ingest_request import IngestRequest, Source
from store.ingest.lookup import Anchor, ConversationFinder
from store.ingest.overlap import Overlap
from store.ingest.placement import Placement
from store.ingest.side_requests import RequestRole
from store.pins import watching
from store.records import ids
from store.records.callers import WORKER, Caller
from store.records.change import Change
from store.records.store import Store
from store.runs import conclusions
from store.runs.steps import Send

T = TypeVar("T")

logger = logging.getLogger("onrecord.service")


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
        owned, parent = request, None
        if request.parents:
            parent = await parents.find(
                store, caller, request.parents, request.user, request.source
            )
            owned = replace(request, user=parent.user)
        try:
            return await _Recorder(store, caller, owned, parent).record(work)
        except UnreadableMessages:
            whole = replace(owned, incoming=request.incoming.unsplit())
            return await _Recorder(store, caller, whole, parent).record(work)

    return await retry_stale(attempt, "Many conversations are being started")


async def begin(
    change: Change, placed: Placement, source: Source, started_at: int | None = None
) -> StartedCall:
    if source == "gateway":
        window, request = await watching.watch(change, placed.window, placed.request)
        placed = placed if request is placed.request else Placement(request, window)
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
    recipe = request.recipe
    is_answered = reply is not None and exchange.outcome == "complete"
    is_readable = request.raws and not change.row.erased_at
    if reply and (said := begun.placed.said):
        message = said if matching.identity(said.raw) == matching.identity(reply.body.raw) else None
    elif reply and is_answered and is_readable and window.head and not recipe.is_side_request:
        kept = (each.first for each in recipe.omitted if each.reason == "kept_verbatim")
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
            keep_from=next(kept, 0),
        )
        message = answered.messages[-1]
        if change.row.head == window.head and not change.open():
            change.move_head(answered)
    if reply and is_answered and is_readable:
        is_held = bool(request.settings.get("thread"))
        prompt = matching.identity(request.raws[-1])
        lookup.mark_reply(change, number, reply.body.raw, prompt, reply.values, is_held=is_held)
    elif is_readable:
        is_retried_here = not change.row.name and not recipe.is_side_request
        lookup.mark_unanswered(change, number, request if is_retried_here else None, reply)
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
    incoming = Incoming.of(sent.body(), sent.recipe.all_headers(), address=sent.recipe.address)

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
        overlap = await histories.overlap(change, incoming, None)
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
    def __init__(
        self,
        store: Store,
        caller: Caller,
        request: IngestRequest,
        parent: Conversation | None = None,
    ) -> None:
        self.parent = parent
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
        if not self.incoming.raws:
            return await self.create(work)
        if (logged := self.request.log_entry) and logged.repeated_in:
            with suppress(_UncertainMatch, Erased, NotFound):
                return await self._join(
                    logged.repeated_in, Anchor(logged.repeated_in, 0, -1), work, self._has_reply
                )
        shared = None
        async for anchor, check in grouping.guesses(self.finder, self.incoming):
            shared = shared or anchor
            with suppress(_UncertainMatch, Erased):
                return await self._join(anchor.conversation, anchor, work, check)
        return await self.create(work, shared)

    async def _has_reply(self, change: Change, overlap: Overlap) -> bool:
        return bool(await self._repeated_reply(change, overlap))

    async def _repeated_reply(self, change: Change, overlap: Overlap) -> Message | None:
        if (logged := self.request.log_entry) is None:
            return None
        return await older_logs.repeated_reply(change, self.incoming, overlap, logged)

    async def _named(self) -> int | None:
        with suppress(NotFound):
            return ids.parse_conversation(self.request.conversation)
        return await self.finder.named(self.request.conversation)

    async def create(self, work: Work[T], shared: Anchor | None = None) -> T:
        async def create(change: Change) -> T:
            row, request = change.row, self.request
            row.source, row.user, row.name = request.source, request.user, request.conversation
            await self._describe(change, None)
            if shared and not row.user:
                lookup.mark_shared(change, self.incoming, shared.position)
            return await work(change, await self._place(change, Overlap(), None))

        return await self.store.create(self.caller, create)

    async def _join(
        self,
        conversation: int,
        anchor: Anchor | None,
        work: Work[T],
        check: grouping.Check | None = None,
    ) -> T:
        async def join(change: Change) -> T:
            if self.request.user not in ("", change.row.user):
                raise ids.missing("conv", change.public_id)
            _check_current(change, anchor)
            conversations.check_writable(change)
            await self._describe(change, anchor)
            overlap = Overlap()
            if self.incoming.raws:
                overlap = await histories.overlap(change, self.incoming, anchor)
            if check and not await check(change, overlap):
                raise _UncertainMatch("It is not the conversation's next turn.")
            return await work(change, await self._place(change, overlap, anchor))

        return await self.store.change(self.caller, conversation, join)

    async def _continue_thread(self, parent: str, work: Work[T]) -> T:
        async def join(change: Change, anchor: Anchor) -> T:
            if self.request.conversation not in ("", change.row.name, change.public_id):
                raise _UncertainMatch("The thread is another conversation's.")
            _check_current(change, anchor)
            await self._describe(change, anchor)
            thread = await histories.of_call(change, anchor.call)
            change.logged_at = self.request.logged_at
            is_side = not thread.sent[-1].number
            incoming = side_requests.marked(self.incoming) if is_side else self.incoming
            placed = await placement.place_in_thread(change, incoming, thread, self.request.source)
            return await work(change, await adopt(change, incoming, placed))

        if found := await self.finder.thread(parent):
            with suppress(_UncertainMatch, Erased):
                joining = partial(join, anchor=found)
                return await self.store.change(self.caller, found.conversation, joining)
        raise NotFound(
            f"No thread is on record under {parent[:80]!r}. Send the whole conversation with"
            ' `thread: {"type": "create"}`.',
            code="thread_not_found",
        )

    async def _describe(self, change: Change, anchor: Anchor | None) -> None:
        """Give the conversation the parent and the metadata that the request names."""
        if change.before.revision and not change.row.user:
            (await self.store.tenants.get(change.row.tenant)).policy.check_user("")
        if self.parent:
            if anchor and change.row.parent != self.parent.id:
                raise _UncertainMatch("A sub-agent may start from another's history.")
            await family.set_parent(change, self.parent)
        if self.request.metadata:
            conversations.add_metadata(change, self.request.metadata)

    async def _place(self, change: Change, overlap: Overlap, anchor: Anchor | None) -> Placement:
        request, incoming, logged = self.request, self.incoming, self.request.log_entry
        change.logged_at = request.logged_at
        if said := await self._repeated_reply(change, overlap):
            placed = await placement.place(change, incoming, overlap, request.source)
            return replace(placed, said=said)
        if not request.is_call:
            if logged:
                overlap = await older_logs.after_head(change, overlap, logged)
            role = RequestRole(side_requests.whole_messages(overlap))
        elif request.is_side and incoming.raws:
            role = RequestRole(overlap, is_side=True)
        else:
            role = await side_requests.role(change, incoming, overlap, anchor, request.has_summary)
        if role.is_side and anchor and not request.user:
            raise _UncertainMatch("It would leave the head for somebody else to go on from.")
        is_late = logged and await older_logs.is_before_head(change, role.overlap, logged)
        placed = await placement.place(
            change,
            side_requests.marked(incoming) if role.is_side else incoming,
            side_requests.beside(incoming, overlap) if role.is_side else role.overlap,
            request.source,
            is_call=request.is_call,
            replies=role.replies,
        )
        return placed if is_late else await adopt(change, incoming, placed)


def _check_current(change: Change, anchor: Anchor | None) -> None:
    if anchor and change.row.hidden_at is not None:
        raise _UncertainMatch("The conversation is hidden.")
    if anchor and anchor.call > change.row.calls:
        raise Stale  # Another process recorded that reply after this one last looked.
