"""Turning a session's entries into messages and calls.

Entries name their parents, so nothing is matched by its text. A response that is on record
already is not billed again, and one that the gateway recorded in this conversation adds nothing.
"""

from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace

from store.calls import calls
from store.context import ranges, wire
from store.context.history.window import Window
from store.context.message import Body
from store.context.responses.exchange import Exchange, Reply
from store.context.settings import Settings
from store.conversations import appending, conversations
from store.db.tables.sessions import AgentSession
from store.ingest.destination import Destination
from store.ingest.sessions import batches, entries, gateway_calls, marks
from store.ingest.sessions.entries import SessionEntry, SplitReply, Step
from store.ingest.sessions.marks import EntryMarks, EntryPosition
from store.ingest.sessions.requests import SessionRequests
from store.records import clock
from store.records.change import Change

# Whether more entries follow these: for certain, perhaps, or not.
More = Literal["yes", "maybe", "no"]

_MAX_TITLE = 1000


class Placer:
    """Places entries in one change of a session's conversation."""

    def __init__(self, into: Destination, change: Change, session: AgentSession) -> None:
        self._into = into
        self._change = change
        self._session = session
        self._marks = change.part(EntryMarks)
        self._tip = marks.decode(session.tip)
        self._requests = SessionRequests(change)
        self._windows: dict[int, Window] = {}
        self._waiting: dict[int, SessionEntry] = {}  # By number.
        self._is_gateway_busy = False

    async def place(self, waiting: Sequence[SessionEntry], more: More, *, fills_gap: bool) -> int:
        """Place what can be placed. Gives the number of leading entries that are done with.

        Entries that only fill a gap before known ones leave the head where it is.
        """
        change, start = self._change, self._tip
        self._waiting = dict(enumerate(waiting, self._session.placed + 1))
        self._is_gateway_busy = await gateway_calls.mark(change, self._session)
        await self._marks.load(change, (each for entry in waiting for each in self._named(entry)))
        steps: list[Step] = []
        for step in entries.steps([each for each in waiting if not self._at(each.uuid)]):
            # The gateway has such a reply, but its results only if it has the next call too.
            if isinstance(step, SplitReply) and self._is_gateways(step):
                steps += step.apart()
            else:
                steps.append(step)
        ready = self._ready(steps, more)
        for step, is_relayed in zip(steps[:ready], self._relayed(steps), strict=False):
            position = await self._step(step, is_relayed)
            self._remember(step, position)
        self._tip = start if fills_gap and start.head else self._tip
        self._session.tip = marks.encode(self._tip)
        # The gateway may have recorded later calls, of which the entries are still to come.
        may_move = change.row.head == start.head or not self._tip.call
        if self._tip.head not in (0, start.head) and may_move and not change.open():
            change.move_head(await self._window(self._tip.head))
        left = {id(entries.members(step)[0].values) for step in steps[ready:]}
        return next((n for n, each in enumerate(waiting) if id(each.values) in left), len(waiting))

    def _ready(self, steps: list[Step], more: More) -> int:
        """How many steps no later entry, and no call of the gateway, can still change."""
        if more == "no":
            return len(steps)
        ready, last = len(steps), entries.last_reply(steps)
        if last is not None and isinstance(reply := steps[last], SplitReply):
            is_whole = more == "maybe" and reply.looks_whole and not self._is_gateway_busy
            ready = ready if is_whole or self._is_gateways(reply) else last
        # The gateway has a prompt as it was sent, so here it waits to see who records the reply.
        if self._is_gateway_busy or self._last_relayed(steps[:ready]):
            after = max((n for n in range(ready) if isinstance(steps[n], SplitReply)), default=-1)
            return next((n for n in range(after + 1, ready) if _has_message(steps[n])), ready)
        return ready

    def _last_relayed(self, steps: list[Step]) -> EntryPosition | None:
        """Where the last reply stands, if the session's calls seem to pass through the gateway."""
        for step in reversed(steps):
            if isinstance(step, SplitReply) and step.model:
                return self._response(step) if self._is_gateways(step) else None
        tip, row = self._tip, self._change.row
        return tip if tip.call or (row.calls and row.head > tip.head) else None

    def _relayed(self, steps: list[Step]) -> list[bool]:
        """For each step, whether a request that the gateway recorded has carried it."""
        # After the last reply, only a call that got none can have.
        last, found = self._last_relayed(steps), []
        is_relayed = last is not None and self._change.row.head > last.head
        for step in reversed(steps):
            if isinstance(step, SplitReply) and step.model:
                is_relayed = self._is_gateways(step)
            found.append(is_relayed)
        return found[::-1]

    async def _step(self, step: Step, is_relayed: bool) -> EntryPosition:
        entry = entries.members(step)[0]
        position = replace(self._parent(entry), first=0)
        if isinstance(step, SplitReply):
            return await self._reply(step, position, is_relayed)
        self._name_conversation(entry)
        if is_relayed:
            return position
        if entry.is_boundary:
            return await self._compact(entry, position)
        if entry.body and entry.is_summary:
            return await self._summary(entry, position)
        return await self._say(entry, entry.body, position) if entry.body else position

    def _parent(self, entry: SessionEntry) -> EntryPosition:
        """Where an entry goes: after its parent, or else after the entry before it."""
        if entry.tool_ids("tool_result"):  # Its reply has been placed, perhaps with other results.
            return self._tip
        parent = entry.text("parentUuid") or entry.text("logicalParentUuid")
        is_prompt = entry.body and entry.text("type") == "user" and not entry.is_summary
        if is_prompt and not parent and self._tip.is_linked:
            return EntryPosition()  # The user went back to before the first prompt.
        return self._at(parent) or self._tip

    def _remember(self, step: Step, position: EntryPosition) -> None:
        members = entries.members(step)
        if members[0].uuid or _has_message(step):
            is_linked = any(each.text("parentUuid") for each in members)
            is_side = not _has_message(step) and position.head != self._tip.head
            position = replace(position, is_linked=is_linked)
            self._tip = self._tip if is_side and not members[0].is_boundary else position
        for entry in members:
            if entry.uuid:
                self._marks.set(self._digest("entry", entry.uuid), position)

    async def _reply(
        self, reply: SplitReply, position: EntryPosition, is_relayed: bool
    ) -> EntryPosition:
        known, body = self._response(reply), reply.message()
        if known and known.call:
            return known
        if is_relayed:
            return position
        position = await gateway_calls.resolved(self._change, position)
        parsed = Reply.of(reply.response(), []) if reply.model and not known else None
        if parsed and not await self._into.holder_of(parsed, None, self._change.row.user):
            position = await self._call(reply, parsed, position)
        else:
            position = await self._say(reply.parts[0], body, position)
        if reply.id:
            self._marks.set(self._digest("response", reply.id), position)
        if answer := reply.answer():
            position = await self._say(reply.results[-1], answer, position)
        return position

    async def _call(
        self, reply: SplitReply, parsed: Reply, position: EntryPosition
    ) -> EntryPosition:
        change, entry = self._change, reply.parts[0]
        await self._use_model(reply.model)
        position = await self._with_summary(position)
        request = await self._requests.at(position, reply.model)
        window = await self._window(position.head)
        started_at = self._date(entry)
        call = await calls.begin(
            change, request, source="import", parent=position.head, started_at=started_at
        )
        # After a compaction, a native run goes on from the summary too.
        number = call.row.number
        state = replace(window.branch_state, rewritten_by=number if request.recipe.omitted else 0)
        window = appending.append_reply(
            change,
            window,
            parsed.body,
            parsed.ending,
            call=number,
            origin="import",
            branch_state=state,
        )
        headers = {"request-id": name} if (name := entry.text("requestId")) else {}
        # Without a stop reason, the usage is that of the stream's start, and so a lower bound.
        outcome: Literal["complete", "partial"] = "complete" if reply.stop_reason else "partial"
        exchange = Exchange("completed", outcome, 200, headers, parsed)
        await calls.end(change, call, exchange, window.messages[-1])
        await self._into.mark(change, parsed, None)
        return self._advanced(position, window)

    async def _say(self, entry: SessionEntry, body: Body, position: EntryPosition) -> EntryPosition:
        position, change = await gateway_calls.resolved(self._change, position), self._change
        self._date(entry)
        window = await self._window(position.head)
        return self._advanced(position, await appending.append(change, window, [body], "import"))

    def _advanced(self, position: EntryPosition, window: Window) -> EntryPosition:
        """The position after the last message of `window`."""
        message = window.messages[-1]
        self._windows[message.number] = window
        return EntryPosition(
            message.number,
            position.first or message.number,
            ranges.extend(position.path, [message.number]),
            ranges.extend(position.messages, [message.number]),
            ranges.extend(position.bodies, [message.body]),
            position.summary,
        )

    async def _compact(self, boundary: SessionEntry, position: EntryPosition) -> EntryPosition:
        """Leave in the context only the messages that the compaction kept."""
        position = await gateway_calls.resolved(self._change, position)
        uuids, are_ends = entries.kept_by(boundary)
        kept = [(each.first or each.head, each.head) for each in map(self._at, uuids) if each]
        if are_ends and kept:
            kept = [(kept[0][0], kept[-1][1])]
        pairs = [
            each for each in marks.pairs_of(position) if any(a <= each[0] <= b for a, b in kept)
        ]
        return replace(
            marks.carrying(position, [each for each in pairs if each[0]]),
            kept=self._digest("entry", uuids[-1]) if uuids else 0,
            summary_is_first=entries.anchor_of(boundary) != boundary.uuid,
        )

    async def _summary(self, entry: SessionEntry, before: EntryPosition) -> EntryPosition:
        """Put a summary into the context. It is the client's text, so not into the transcript."""
        position = await gateway_calls.resolved(self._change, before)
        kept = [each for each in marks.pairs_of(position) if each[1]]
        pairs = [(0, 0), *kept] if before.summary_is_first else [*kept, (0, 0)]
        number = next(n for n, each in self._waiting.items() if each.values is entry.values)
        position = replace(marks.carrying(position, pairs), summary=number, kept=0)
        await self._marks.load(self._change, [before.kept])
        if self._marks.get(before.kept):  # The next entry may name the last kept one as its parent.
            self._marks.set(before.kept, position)
        return position

    async def _with_summary(self, position: EntryPosition) -> EntryPosition:
        """Store the context's summary as a body, now that a call refers to it."""
        if not (number := position.summary):
            return position
        entry = self._waiting.get(number) or SessionEntry.of(
            (await batches.read(self._change, number - 1, number))[0]
        )
        stored = self._change.add_body(entry.body) if entry.body else 0
        pairs = [(message, body or stored) for message, body in marks.pairs_of(position)]
        return replace(marks.carrying(position, pairs), summary=0)

    async def _window(self, head: int) -> Window:
        return self._windows.get(head) or await self._change.window_at(head)

    async def _use_model(self, model: str) -> None:
        """Show the model in the settings, unless they come from a real request or a caller."""
        previous = await self._change.settings()
        if previous.model != model and previous.values.keys() <= {"model"}:
            settings = Settings(wire.encode({"model": model}), previous.options)
            await conversations.add_settings(self._change, settings, previous)

    def _name_conversation(self, entry: SessionEntry) -> None:
        guess = "" if self._change.row.title else entry.text("aiTitle")
        if title := entry.text("customTitle") or guess:
            conversations.describe(self._change, title=title[:_MAX_TITLE])

    def _date(self, entry: SessionEntry) -> int | None:
        """Give the messages that are added next the entry's time."""
        at = clock.stored(entry.time) if entry.time else None
        self._change.logged_at = lambda message: at
        return at

    def _named(self, entry: SessionEntry) -> list[int]:
        """The digests of the entry, and of all that it refers to."""
        uuids = [entry.uuid, entry.text("parentUuid"), entry.text("logicalParentUuid")]
        found = [self._digest("entry", each) for each in uuids + entries.kept_by(entry)[0] if each]
        return [*found, self._digest("response", entry.text("message", "id"))]

    def _at(self, uuid: str) -> EntryPosition | None:
        return self._marks.get(self._digest("entry", uuid)) if uuid else None

    def _response(self, reply: SplitReply) -> EntryPosition | None:
        return self._marks.get(self._digest("response", reply.id)) if reply.id else None

    def _is_gateways(self, reply: SplitReply) -> bool:
        return bool((known := self._response(reply)) and known.call)

    def _digest(self, kind: str, name: str) -> int:
        return marks.digest(self._change, kind, name)


def _has_message(step: Step) -> bool:
    return isinstance(step, SplitReply) or step.body is not None
