"""Serving the tool calls of a whole tenant, by the list of runs that wait for results."""

import logging
import time
from collections.abc import Callable
from contextlib import aclosing
from typing import Protocol

from .connection import MAX_DELAY, Connection, Json
from .errors import Conflict, ConnectionFailed, Erased, OnRecordError, ServerError
from .sync_async import BackgroundTask
from .tool_calls import ToolRunner

logger = logging.getLogger("onrecord.client")

_SLOT_SECONDS = 0.01
_TOO_MANY = "This call was not run: too many tools were called in a row."


class StopSignal(Protocol):
    """Such as a `threading.Event` or an `asyncio.Event`."""

    def is_set(self) -> bool: ...


class ToolWorker:
    def __init__(
        self, connection: Connection, runner: ToolRunner, concurrency: int, max_rounds: int
    ) -> None:
        if concurrency < 1:
            raise ValueError("concurrency must be at least 1.")
        self._connection = connection
        self._runner = runner
        self._concurrency = concurrency
        self._max_rounds = max_rounds
        self._tasks: dict[str, BackgroundTask] = {}  # By the id of the run.

    async def serve(self, filters: Json, poll_seconds: float, stop: StopSignal | None) -> None:
        def is_serving() -> bool:
            return not (stop and stop.is_set())

        self._runner.waits_out_outages = is_serving
        heard_at, was_away = time.monotonic(), False
        try:
            while is_serving():
                try:
                    if was_away:
                        await self._let_holders_return(heard_at)
                    await self._start_waiting(filters, is_serving)
                    heard_at, was_away = time.monotonic(), False
                except (ConnectionFailed, ServerError) as error:
                    was_away = True
                    logger.warning("Looking for tool calls has to wait: %s", error)
                await self._connection.io.sleep(poll_seconds)
        except self._connection.io.cancellations:
            for task in self._tasks.values():
                task.cancel()
            raise
        finally:  # Even after Ctrl-C, since a tool that is cut off would be run again.
            self._runner.waits_out_outages = lambda: False
            await self._wait_until_at_most(0)

    async def _let_holders_return(self, heard_at: float) -> None:
        """Once the service is back, leave time to renew the claims that lapsed without it."""
        await self._connection.json("GET", "/v1/runs", {"status": "requires_action", "limit": 1})
        await self._connection.io.sleep(min(time.monotonic() - heard_at, MAX_DELAY + 2))

    async def _start_waiting(self, filters: Json, is_serving: Callable[[], bool]) -> None:
        query = {"status": "requires_action", "claimable": True, **filters}
        async with aclosing(self._connection.items("GET", "/v1/runs", query)) as runs:
            async for run in runs:
                await self._wait_until_at_most(self._concurrency - 1)
                if not is_serving():
                    return
                if run["id"] not in self._tasks:
                    self._tasks[run["id"]] = self._connection.io.start(self._answer(run["id"]))

    async def _wait_until_at_most(self, count: int) -> None:
        while True:
            self._tasks = {run: task for run, task in self._tasks.items() if not task.done()}
            if len(self._tasks) <= count:
                return
            await self._connection.io.sleep(_SLOT_SECONDS)

    async def _answer(self, run_id: str) -> None:
        claim = None
        try:
            claim = await self._runner.claim(f"/v1/runs/{run_id}")
            if claim["round"] <= self._max_rounds:
                await self._runner.answer(claim)
            elif going_on := await self._runner.refuse(claim, _TOO_MANY):
                await self._connection.json("POST", f"/v1/runs/{going_on}/cancel")
        except OnRecordError as error:
            is_someone_elses = claim is None and isinstance(error, Conflict | Erased)
            if not is_someone_elses:
                logger.warning("The tool calls of %s were not all answered: %s", run_id, error)
