"""Running the tool calls of one claim, which is renewed meanwhile.

Each result is stored as soon as it is known, so a crash repeats only a call that was under way.
"""

import inspect
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, NamedTuple

from .api import Claim
from .connection import Connection, Json, encode, segment
from .errors import (
    ConnectionFailed,
    InvalidRequest,
    LimitReached,
    NotFound,
    OnRecordError,
    ServerError,
    TooLarge,
)
from .sync_async import BlockingIo

Tools = Mapping[str, Callable[..., Any]]

LEASE_SECONDS = 30
# Far more often than the lease needs: a renewal is how a rival learns that the holder is alive.
_RENEW_SECONDS = 2.0
_STORE_ATTEMPTS = 10  # Each with the connection's own retries.
_STORE_PAUSE_SECONDS = 0.5
_RESULT_BLOCKS = ("text", "image", "document", "search_result", "tool_reference")


class ToolCall(NamedTuple):
    id: str  # The key with which to make its effects idempotent.
    conversation_id: str
    user: str | None
    may_have_run: bool  # A process that had claimed it was lost.


# The call that a tool is answering, and its id alone.
tool_call: ContextVar[ToolCall] = ContextVar("tool_call")
tool_use_id: ContextVar[str] = ContextVar("tool_use_id")


class ToolRunner:
    def __init__(self, connection: Connection, tools: Tools, lease_seconds: int) -> None:
        is_blocking = isinstance(connection.io, BlockingIo)
        if is_blocking and any(map(inspect.iscoroutinefunction, tools.values())):
            raise TypeError("Async tools need AsyncClient.")
        if not (isinstance(lease_seconds, int) and 1 <= lease_seconds <= 3600):
            raise ValueError("lease_seconds must be a whole number from 1 to 3600.")
        self._connection = connection
        self._tools = tools
        self._seconds = lease_seconds
        # While this is true, a result is held until the service is back, however long that takes.
        self.waits_out_outages: Callable[[], bool] = lambda: False

    async def claim(self, path: str) -> Claim:
        """Claim the calls of the run or conversation at `path`."""
        body = {"seconds": self._seconds}
        claim: Claim = await self._connection.json("POST", f"{path}/claim", body)
        return claim

    async def answer(self, claim: Claim) -> str | None:
        """Run the claim's calls in turn. Gives the id of the run that goes on from them."""
        io, run_id, is_held = self._connection.io, None, True

        async def keep() -> None:
            while is_held:
                await io.sleep(min(self._seconds / 4, _RENEW_SECONDS))
                if is_held:
                    await self._renew(claim, self._seconds)

        keeping = io.start(keep())
        try:
            for call in claim["tool_uses"]:
                about = ToolCall(
                    call["id"], claim["conversation_id"], claim["user"], call["may_have_run"]
                )
                run_id = await self._store(claim, await self._result(call, about))
        except io.cancellations:
            raise  # A tool may still be running on its thread, so the claim is left to lapse.
        except BaseException as error:
            is_held = False
            if not isinstance(error, ConnectionFailed):
                await self._renew(claim, 0)
            raise
        finally:
            is_held = False
            keeping.cancel()
        return run_id

    async def refuse(self, claim: Claim, reason: str) -> str | None:
        """Answer the claim's calls with an error, and run none."""
        return await self._send(claim, [_failure(c["id"], reason) for c in claim["tool_uses"]])

    async def _renew(self, claim: Claim, seconds: int) -> None:
        # A claim that is lost shows when the next result is stored, before another call begins.
        with suppress(OnRecordError):
            body = {"claim_id": claim["id"], "seconds": seconds}
            await self._connection.json("POST", f"{_path(claim)}/claim", body)

    async def _result(self, call: Mapping[str, Any], about: ToolCall) -> Json:
        outer, outer_id = tool_call.set(about), tool_use_id.set(about.id)
        try:
            if call["name"] not in self._tools:
                raise LookupError(f"There is no tool named {call['name']}.")
            returned = await self._connection.io.call(self._tools[call["name"]], call["input"])
            return {"type": "tool_result", "tool_use_id": about.id, "content": _content(returned)}
        except Exception as error:
            return _failure(about.id, f"{type(error).__name__}: {error}")
        finally:
            tool_call.reset(outer)
            tool_use_id.reset(outer_id)

    async def _store(self, claim: Claim, result: Json) -> str | None:
        try:
            return await self._send(claim, [result])
        except (InvalidRequest, NotFound, TooLarge) as error:  # Unanswered, it would run again.
            reason = f"The tool ran, but its result could not be stored: {error}"
            return await self._send(claim, [_failure(result["tool_use_id"], reason)])

    async def _send(self, claim: Claim, results: list[Json]) -> str | None:
        body = {"claim_id": claim["id"], "results": results}
        body["idempotency_key"], failures = os.urandom(16).hex(), 0
        while True:
            try:
                answer = await self._connection.json("POST", f"{_path(claim)}/tool_results", body)
            except (ConnectionFailed, ServerError) as error:
                is_outage = isinstance(error, ConnectionFailed) or error.status > 500
                failures += not (is_outage and self.waits_out_outages())
                if failures == _STORE_ATTEMPTS:
                    raise
                await self._connection.io.sleep(_STORE_PAUSE_SECONDS)
            except LimitReached:  # Too many runs are under way for the next to start.
                await self._connection.io.sleep(1)
            else:
                return answer["run_id"] and str(answer["run_id"])


def _path(claim: Claim) -> str:
    return f"/v1/conversations/{segment(claim['conversation_id'])}"


def _failure(call_id: str, reason: str) -> Json:
    # Its text may hold half a character, which could not be sent.
    content = reason.encode(errors="replace").decode()
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, "is_error": True}


def _content(returned: Any) -> Any:
    """A string or a list of result blocks as it is, and anything else as JSON text."""
    encoded = encode(returned)  # What cannot be sent is the tool's error, not the loop's.
    is_blocks = isinstance(returned, list) and all(
        isinstance(item, dict) and item.get("type") in _RESULT_BLOCKS for item in returned
    )
    return returned if isinstance(returned, str) or (is_blocks and returned) else encoded.decode()
