"""Sending the feed to webhooks in the Standard Webhooks format: in order, and at least once.

A webhook's cursor moves only past what its receiver has accepted, so a crash repeats and never
skips. Each webhook has a task and a lease of its own, so a dead receiver holds up only itself.
"""

import asyncio
import hmac
import random
from base64 import b64decode, b64encode
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import aiohttp
import msgspec
import sqlalchemy as sa

from store.context import wire
from store.db import Stale
from store.db.statements import Query, changed, columns, param, table, update
from store.db.tables.events import Webhook
from store.db.tables.ledger import Event
from store.errors import OnRecordError, Unavailable
from store.events import feed, webhooks
from store.events.feed import FeedEvent, FeedQuery
from store.records import clock
from store.records.callers import WORKER, Caller
from store.records.store import Store
from store.upstream.http import Sender, is_success

POLL_SECONDS = 0.5
MAX_BACK_OFF_SECONDS = 3600

_SAVE_SECONDS = 1
_MARGIN_SECONDS = 3  # What a lease allows for the database, besides one request.
_GONE = 410
_hook = columns(Webhook)
_event = columns(Event)
_DUE = Query(
    sa.select(table(Webhook)).where(
        _hook.due_at <= param("now"),
        _hook.leased_until <= param("now"),
        sa.exists().where(_event.tenant == _hook.tenant, _event.leaf >= _hook.next_leaf)
        | sa.exists().where(_event.tenant == _hook.tenant, _event.leaf.is_(None)),
    )
)


class _Failure(NamedTuple):
    message: str  # Never the receiver's own words, which could be anything.
    retry_after: int = 0
    is_final: bool = False


async def deliver_forever(store: Store, report: Callable[[str, Exception], None]) -> None:
    """Deliver whatever is due. Where the operator has listed no origin, this returns at once."""
    if not store.config.webhook_origins:
        return

    async def deliver(row: Webhook) -> None:
        try:
            with suppress(Stale):  # It has been deleted, or another worker has it.
                await _Delivery(store, sender, row).run()
        except Exception as error:
            report(f"The webhook {webhooks.public_id(row.id)}", error)

    sender = Sender()
    try:
        async with asyncio.TaskGroup() as tasks:
            while True:
                await asyncio.sleep(POLL_SECONDS)
                try:
                    for row in await store.database.rows(Webhook, _DUE, now=clock.now()):
                        tasks.create_task(deliver(row))
                except Exception as error:
                    report("Looking for webhooks", error)
    finally:
        await sender.close()


class _Delivery:
    """One worker's turn at one webhook, until nothing is left or an attempt fails."""

    def __init__(self, store: Store, sender: Sender, row: Webhook) -> None:
        self._store = store
        self._sender = sender
        self._saved = row
        self._row = changed(row)
        self._saved_at = 0
        self._timeout = store.config.webhook_timeout_seconds

    async def run(self) -> None:
        await self._save()
        try:
            failure = await self._send_all()
        except Unavailable:
            raise
        except OnRecordError as error:  # Such as a damaged ledger.
            failure = _Failure(str(error))
        if failure:
            self._back_off(failure)
        await self._save(releases=True)

    async def _send_all(self) -> _Failure | None:
        row, reader = self._row, Caller(self._row.tenant, "auditor", WORKER.actor)
        while True:
            page = await feed.read(self._store, reader, FeedQuery(after=row.after, types=row.types))
            # A replica that lacks this page then lacks this lease too, and takes no cursor into it.
            await self._save()
            for event in page.data:
                await self._save_if_due()
                if failure := await self._send(event):
                    return failure
                row.after, row.delivered_at = event.id, clock.now()
                self._clear_failures()
            row.after = page.next_after
            if not page.has_more:
                row.next_leaf = feed.leaf_of(row.after) + 1
                self._clear_failures()
                return None

    async def _send(self, event: FeedEvent) -> _Failure | None:
        row, keys = self._row, self._store.keys
        if problem := webhooks.refusal(self._store.config, row.origin):
            return _Failure(f"Nothing is sent, since {problem}")
        name = webhooks.public_id(row.id)
        url, secret = keys.decrypt(row.url, name), keys.decrypt(row.secret, name)
        if url is None or secret is None:
            message = "Its secret was lost with the key file. Create it again, with its `after`."
            return _Failure(message, is_final=True)
        body = wire.encode(msgspec.structs.asdict(event) | {"timestamp": event.created_at})
        try:
            async with asyncio.timeout(self._timeout):
                headers = _signed_headers(secret, event.id, body)
                response = await self._sender.send("POST", url, headers, body, self._timeout)
        except TimeoutError:
            return _Failure(f"The receiver did not answer within {self._timeout:g} seconds.")
        except aiohttp.ClientError as error:
            return _Failure(f"The receiver could not be reached: {type(error).__name__}.")
        response.release()
        return None if is_success(response) else _refused(response)

    def _clear_failures(self) -> None:
        self._row.failures, self._row.failing_since, self._row.last_error = 0, None, ""

    def _back_off(self, failure: _Failure) -> None:
        row, now = self._row, clock.now()
        doubled = self._store.config.retry_seconds * 2 ** min(row.failures, 30)
        seconds = max(doubled * random.uniform(1, 1.25), failure.retry_after)
        row.due_at = (
            None if failure.is_final else clock.after(min(seconds, MAX_BACK_OFF_SECONDS), now)
        )
        row.failures += 1
        row.failing_since, row.last_error = row.failing_since or now, failure.message

    async def _save_if_due(self) -> None:
        if clock.now() >= clock.after(_SAVE_SECONDS, self._saved_at):
            await self._save()

    async def _save(self, *, releases: bool = False) -> None:
        """Store the progress, and take, renew or release the lease. Stale if it is not ours."""
        self._saved_at = clock.now()
        seconds = 0 if releases else _SAVE_SECONDS + self._timeout + _MARGIN_SECONDS
        self._row.leased_until = clock.after(seconds, self._saved_at)
        saving = update(self._saved, self._row, expect=("leased_until",))
        await self._store.database.commit([], saving)
        self._saved = changed(self._row)


def _signed_headers(secret: str, event_id: str, body: bytes) -> dict[str, str]:
    timestamp = str(clock.now() // clock.SECOND)
    key = b64decode(secret.removeprefix("whsec_"))
    signature = hmac.digest(key, f"{event_id}.{timestamp}.".encode() + body, "sha256")
    return {
        "content-type": "application/json",
        "user-agent": "OnRecord",
        "webhook-id": event_id,
        "webhook-timestamp": timestamp,
        "webhook-signature": f"v1,{b64encode(signature).decode()}",
    }


def _refused(response: aiohttp.ClientResponse) -> _Failure:
    message = f"The receiver answered {response.status}."
    if 300 <= response.status < 400:
        message += " Redirects are not followed."
    asked = response.headers.get("retry-after", "")[:9]
    return _Failure(message, int(asked) if asked.isdecimal() else 0, response.status == _GONE)
