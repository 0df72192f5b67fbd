"""Sending a side call, such as a replay, whose reply is recorded but joins no transcript."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from store.calls import calls
from store.calls.calls import OpenCall
from store.calls.in_flight import CallsInFlight
from store.context.responses.exchange import Exchange
from store.records.callers import Caller
from store.records.change import Change
from store.upstream.capture import Capture
from store.upstream.client import MESSAGES, Outgoing, Upstream
from store.upstream.http import Response


class _NoListener:
    async def on_start(self, response: Response) -> None:
        pass

    async def on_data(self, chunk: bytes, events: list[bytes]) -> None:
        pass

    def on_end(self, events: list[bytes]) -> None:
        pass


async def send(
    upstream: Upstream,
    caller: Caller,
    call: OpenCall,
    *,
    seconds: float | None = None,
    on_end: Callable[[Change, Exchange], object] | None = None,
) -> Exchange:
    """Send a call that has been begun, and record its outcome even if the caller hangs up.

    `on_end` adds to the change that records the outcome, unless the conversation has been erased.
    """
    store, request, capture = upstream.store, call.request, Capture()
    in_flight, limit = store.shared(CallsInFlight), store.config.gateway_deadline_seconds
    silence = None if request.settings.get("stream") else limit
    headers, address = request.recipe.all_headers(), request.recipe.address
    outgoing = Outgoing(MESSAGES, request.body(), headers, silence, address=address)
    sending: list[asyncio.Timeout] = []

    async def send_and_record() -> Exchange:
        with suppress(TimeoutError):
            async with asyncio.timeout(0 if in_flight.is_stopping else seconds or limit) as scope:
                sending.append(scope)
                await upstream.send(call.tenant, outgoing, capture, _NoListener())
        is_stopped = sending.pop().expired()
        if is_stopped and not in_flight.is_stopping:
            capture.time_out()
        exchange = capture.exchange(stopped=is_stopped)

        async def end(change: Change) -> None:
            is_new = await calls.end(change, call, exchange) is not None
            if on_end and is_new and change.row.erased_at is None:
                on_end(change, exchange)

        # The caller's Idempotency-Key went with the change that began the call.
        async with asyncio.timeout(limit):
            recorder = replace(caller, repeatable=None)
            await store.change_until_stored(recorder, call.row.conversation, end)
        return exchange

    def stop() -> None:
        if sending and not sending[0].expired():
            sending[0].reschedule(0)

    return await in_flight.run(call.row, send_and_record(), stop)
