"""Running the caller's tools until the model has finished.

The loop keeps no state of its own: each result is stored as soon as it is known, so any process
can take over. Only a tool that was running at the moment of a crash is run a second time.
"""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

from .api import RunReport
from .connection import Connection, Json, encode, segment
from .errors import Conflict, InvalidRequest
from .streams import BaseRunStream, succeeded

Tools = Mapping[str, Callable[..., Any]]

# The id of the call that a tool is answering: the key with which to make its effects idempotent.
tool_use_id: ContextVar[str] = ContextVar("tool_use_id")

_RESULT_BLOCKS = ("text", "image", "document", "search_result", "tool_reference")


class ToolLoop:
    def __init__(
        self, connection: Connection, conversation_id: str, tools: Tools, max_rounds: int
    ) -> None:
        self._connection = connection
        self._path = f"/v1/conversations/{segment(conversation_id)}"
        self._tools = tools
        self._rounds_left = max_rounds

    async def say(self, messages: list[Json]) -> RunReport:
        try:
            run = await self._start(messages)
        except Conflict as error:
            if error.code != "tool_calls_pending":
                raise
            await self._catch_up()
            run = await self._start(messages)
        if run["status"] == "queued":  # Tool calls made meanwhile are holding it back.
            last = await self._catch_up()
            run = await self._connection.json("GET", f"/v1/runs/{run['id']}")
            # If it made calls of its own, catching up has answered those too.
            return succeeded(last if last and run["status"] == "requires_action" else run)
        return await self._finish(run)

    async def resume(self) -> RunReport:
        """Go on from wherever the conversation stands. If it has finished, give its last run."""
        if run := await self._catch_up():
            return succeeded(run)
        try:
            run = await self._start([])
        except InvalidRequest as error:
            if error.code != "nothing_to_answer":
                raise
            newest = {"order": "desc", "limit": 1}
            last = (await self._connection.json("GET", f"{self._path}/messages", newest))["data"]
            if not (last and last[0]["run_id"]):
                raise
            return succeeded(await self._connection.json("GET", f"/v1/runs/{last[0]['run_id']}"))
        return await self._finish(run)

    async def _catch_up(self) -> RunReport | None:
        """Wait for the runs that are under way, and answer the calls that are pending."""
        run = None
        while run is None or self._rounds_left > 0:
            context = await self._connection.json("GET", f"{self._path}/context")
            active, pending = context["active_run"], context["pending_tool_uses"]
            if active and not (pending and _is_held_back(active)):
                run = await BaseRunStream(self._connection, active["id"]).ended()
            elif pending:
                run = await self._finish(await self._answer(pending))
            else:
                break
        return run

    async def _finish(self, run: RunReport) -> RunReport:
        while run["status"] == "requires_action" and self._rounds_left > 0:
            waiting = run["pending_tool_use_ids"]
            calls = [block for block in _blocks(run["messages"]) if block.get("id") in waiting]
            if len(calls) < len(waiting):  # An earlier run made them.
                return await self.resume()
            run = await self._answer(calls)
        return succeeded(run)

    async def _answer(self, calls: list[Json]) -> RunReport:
        self._rounds_left -= 1
        for call in calls[:-1]:
            body = {"messages": [await self._result(call)]}
            await self._connection.json("POST", f"{self._path}/messages", body)
        return await self._start([await self._result(calls[-1])])

    async def _result(self, call: Json) -> Json:
        result = {"type": "tool_result", "tool_use_id": call["id"]}
        outer = tool_use_id.set(call["id"])
        try:
            if call["name"] not in self._tools:
                raise LookupError(f"There is no tool named {call['name']}.")
            returned = await self._connection.io.call(self._tools[call["name"]], call["input"])
            result["content"] = _content(returned)
        except Exception as error:
            # Its text may hold half a character, which could not be sent.
            described = f"{type(error).__name__}: {error}".encode(errors="replace").decode()
            result |= {"content": described, "is_error": True}
        finally:
            tool_use_id.reset(outer)
        return {"role": "user", "content": [result]}

    async def _start(self, messages: list[Json]) -> RunReport:
        body = {"messages": messages}
        run: RunReport = await self._connection.json("POST", f"{self._path}/runs", body)
        return run


def _is_held_back(run: RunReport) -> bool:
    brings_results = any(block["type"] == "tool_result" for block in _blocks(run["waiting_input"]))
    return run["status"] == "queued" and not brings_results


def _blocks(messages: list[Any]) -> list[Json]:
    contents = (message.get("content") for message in messages)
    return [block for content in contents if isinstance(content, list) for block in content]


def _content(returned: Any) -> Any:
    """A string or a list of result blocks as it is, and anything else as JSON text."""
    encoded = encode(returned)  # What cannot be sent is the tool's error, not the loop's.
    is_blocks = isinstance(returned, list) and all(
        isinstance(item, dict) and item.get("type") in _RESULT_BLOCKS for item in returned
    )
    return returned if isinstance(returned, str) or (is_blocks and returned) else encoded.decode()
