"""Running one conversation's tools until the model has finished, as a stream of its runs' events.

The loop keeps no state that matters, so any process can take over.
"""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from .api import Claim, RunReport
from .connection import Connection, Json, segment
from .errors import Conflict, InvalidRequest, OnRecordError
from .streams import AsyncRunStream, BaseRunStream, Event, RunStream
from .tool_calls import ToolRunner

_WATCH_SECONDS = 0.25
_MOVED_ON = "The tools ran and their results are stored, but the conversation has moved on."

Events = AsyncGenerator[Event, None]


class ToolLoop(BaseRunStream):
    """`run_id` is the run being read. Tools run only while the stream is read."""

    def __init__(
        self,
        connection: Connection,
        conversation_id: str,
        messages: list[Json] | None,
        runner: ToolRunner,
        max_rounds: int,
        *,
        streams: bool,
    ) -> None:
        super().__init__(connection, "")
        self._path = f"/v1/conversations/{segment(conversation_id)}"
        self._runner = runner
        self._rounds_left = max_rounds
        self._streams = streams
        self._last: RunReport | None = None
        self._steps = self._resume() if messages is None else self._say(messages)
        self._failure: BaseException | None = None

    async def _events(self) -> Events:
        if self._failure and self._run is None:
            raise self._failure
        while self._run is None:
            try:
                event = await anext(self._steps)
            except StopAsyncIteration:
                self._run = self._last or await self._read(self.run_id)
            except BaseException as error:
                self._failure = error
                raise
            else:
                yield event

    async def _release(self) -> None:
        if self._run is None:
            self._failure = self._failure or OnRecordError("This tool loop has been closed.")
        await self._steps.aclose()

    async def _say(self, messages: list[Json]) -> Events:
        try:
            run = await self._start(messages)
        except Conflict as error:
            if error.code != "tool_calls_pending":
                raise
            await _drain(self._catch_up())
            run = await self._start(messages)
        if run["status"] == "queued":  # Tool calls made meanwhile may be holding it back.
            await _drain(self._catch_up(until=run["id"]))
            run = await self._read(run["id"])
            if run["status"] == "queued" and self._last and self._last["pending_tool_use_ids"]:
                return  # They wait for approval, or the rounds are used up.
        async with aclosing(self._finish(run["id"], run)) as events:
            async for event in events:
                yield event

    async def _resume(self) -> Events:
        """Go on from wherever the conversation stands. If it has finished, give its last run."""
        async with aclosing(self._catch_up()) as events:
            async for event in events:
                yield event
        if self._last:
            return
        try:
            run = await self._start([])
        except (InvalidRequest, Conflict) as error:
            if error.code not in ("nothing_to_answer", "tool_calls_pending"):
                raise
            newest = {"order": "desc", "limit": 1}
            last = (await self._connection.json("GET", f"{self._path}/messages", newest))["data"]
            waiting = (await self._connection.json("GET", self._path))["waiting_run"]
            if not (run_id := waiting or (last and last[0]["run_id"])):
                raise
            self.run_id = run_id
            return
        async with aclosing(self._finish(run["id"], run)) as events:
            async for event in events:
                yield event

    async def _catch_up(self, until: str | None = None) -> Events:
        """Wait for the runs under way, and answer pending calls, until a run has its turn."""
        tried = None
        while not self._last or self._rounds_left > 0:
            context = await self._connection.json("GET", f"{self._path}/context")
            active, pending = context["active_run"], context["pending_tool_uses"]
            if until and (await self._read(until))["status"] != "queued":
                return
            if active and not (pending and _is_held_back(active)):
                run_id = active["id"]
            elif pending and pending != tried:
                tried = pending
                run_id = await self._answer(self._path, "not_waiting")
            else:
                return
            if until and run_id == until:
                return
            async with aclosing(self._finish(run_id)) as events:
                async for event in events:
                    yield event

    async def _finish(self, run_id: str | None, run: RunReport | None = None) -> Events:
        """Read a run, and those that go on from its tool calls."""
        while run_id:
            self.run_id, self._last = run_id, None
            if self._streams or not (run and run["ended_at"]):
                stream = BaseRunStream(self._connection, run_id)
                async with aclosing(stream._events()) as events:
                    async for event in events:
                        self.last_event_id = stream.last_event_id
                        yield event
                run = await stream.ended()
            self._last = run
            if run["status"] != "requires_action" or self._rounds_left <= 0:
                return
            run_id, run = await self._answer(f"/v1/runs/{run_id}"), None

    async def _answer(self, path: str, *allowed: str) -> str | None:
        """Claim the calls and run them. Gives the run that goes on, if one does."""
        try:
            claim = await self._claim(path)
        except Conflict as error:
            if error.code not in ("approval_required", *allowed):
                raise
            return None
        self._rounds_left -= 1
        if run_id := await self._runner.answer(claim):
            return run_id
        raise Conflict(409, "conflict_error", _MOVED_ON, "moved_on")

    async def _claim(self, path: str) -> Claim:
        """Claim the calls. A claim whose holder shows no sign of life is waited out."""
        try:
            return await self._runner.claim(path)
        except Conflict as error:
            if error.code != "claimed":
                raise
            state = first = await self._connection.json("GET", f"{self._path}/claim")
            while state == first and state["held"]:
                await self._connection.io.sleep(_WATCH_SECONDS)
                state = await self._connection.json("GET", f"{self._path}/claim")
            has_lapsed = state["expires_at"] and not state["held"]
            if not (has_lapsed and state["message_id"] == first["message_id"]):
                raise
        return await self._runner.claim(path)

    async def _start(self, messages: list[Json]) -> RunReport:
        body = {"messages": messages, "background": self._streams}
        run: RunReport = await self._connection.json("POST", f"{self._path}/runs", body)
        return run

    async def _read(self, run_id: str) -> RunReport:
        run: RunReport = await self._connection.json("GET", f"/v1/runs/{run_id}")
        return run


class ToolStream(ToolLoop, RunStream):
    pass


class AsyncToolStream(ToolLoop, AsyncRunStream):
    pass


async def _drain(events: Events) -> None:
    async for _ in events:
        pass


def _is_held_back(run: RunReport) -> bool:
    contents = (message.get("content") for message in run["waiting_input"])
    blocks = [block for content in contents if isinstance(content, list) for block in content]
    return run["status"] == "queued" and not any(b["type"] == "tool_result" for b in blocks)
