"""A tenant's webhooks: each is an address, a secret and a cursor in the feed."""

import re
import secrets
from base64 import b64encode
from datetime import datetime
from typing import Annotated, Literal

import msgspec
from msgspec import Meta
from yarl import URL

from store.config import Config
from store.db.statements import changed, delete, insert, new, update
from store.db.tables.events import Webhook
from store.errors import Conflict, InvalidInput, NotFound
from store.events import event_types, feed
from store.events.feed import FeedQuery
from store.records import clock, ids
from store.records.callers import Caller
from store.records.journal import TenantChange, change_tenant
from store.records.store import Store

MAX_WEBHOOKS = 20

_ID = re.compile(r"wh_([0-7][0-9a-f]{15})")
_TYPES = Meta(max_length=100, description="Such as `run.completed` or `call.*`. By default, all.")
_AFTER = Meta(description="Deliver what follows this event. By default, what happens from now on.")


class NewWebhook(msgspec.Struct, forbid_unknown_fields=True):
    url: Annotated[str, Meta(max_length=2000)]
    types: Annotated[list[str], _TYPES] = []
    after: Annotated[str, _AFTER] = feed.LATEST


class WebhookReport(msgspec.Struct):
    id: str
    url: str  # Only its origin for an auditor, as a path may hold a token.
    types: list[str]
    status: Literal["active", "retrying", "stopped"]
    after: str  # Everything up to this place in the feed has been delivered.
    waiting_since: datetime | None  # The time of the oldest event that has not.
    delivered_at: datetime | None
    failures: int  # In a row.
    failing_since: datetime | None
    last_error: str | None
    next_attempt_at: datetime | None
    created_at: datetime


class CreatedWebhook(WebhookReport):
    secret: str


class WebhookList(msgspec.Struct):
    data: list[WebhookReport]


class DeletedWebhook(msgspec.Struct):
    id: str


async def create(store: Store, caller: Caller, asked: NewWebhook) -> CreatedWebhook:
    origin = origin_of(asked.url)
    if origin is None:
        raise InvalidInput("url: must be an http or https address, without a user or password.")
    if problem := refusal(store.config, origin):
        raise InvalidInput(f"url: {problem}", code="origin_not_allowed")
    event_types.select(asked.types, caller.role)
    secret, number = "whsec_" + b64encode(secrets.token_bytes(32)).decode(), ids.random_id()
    row = new(
        Webhook,
        tenant=caller.tenant,
        id=number,
        created_at=clock.now(),
        origin=origin,
        url=store.keys.encrypt(str(URL(asked.url).with_fragment(None)), public_id(number)),
        secret=store.keys.encrypt(secret, public_id(number)),
        types=",".join(dict.fromkeys(asked.types)),
        after=await feed.resolve(store, caller, asked.after),
    )

    async def work(change: TenantChange) -> None:
        if len(await store.database.find(Webhook, tenant=caller.tenant)) >= MAX_WEBHOOKS:
            raise Conflict(f"A tenant can have {MAX_WEBHOOKS} webhooks. Delete one first.")
        detail = {"webhook": public_id(number), "origin": origin, "types": asked.types}
        change.record("webhook_created", detail)
        change.writes.append(insert(row))

    report = await _report(store, caller, row)
    await change_tenant(store.database, caller, caller.tenant, work)
    return CreatedWebhook(**msgspec.structs.asdict(report), secret=secret)


async def of_tenant(store: Store, caller: Caller) -> WebhookList:
    """The webhooks, oldest first."""
    rows = await store.database.find(Webhook, tenant=caller.tenant)
    rows.sort(key=lambda row: row.created_at)
    return WebhookList([await _report(store, caller, row) for row in rows])


async def get(store: Store, caller: Caller, webhook_id: str) -> WebhookReport:
    return await _report(store, caller, await _find(store, caller, webhook_id))


async def retry(store: Store, caller: Caller, webhook_id: str) -> WebhookReport:
    """End a webhook's back-off now, or start one again that its receiver has stopped."""
    row = await _find(store, caller, webhook_id)
    if row.failures:
        await store.database.commit([update(row, changed(row, due_at=clock.now()))])
    return await get(store, caller, webhook_id)


async def remove(store: Store, caller: Caller, webhook_id: str) -> DeletedWebhook:
    async def work(change: TenantChange) -> None:
        row = await _find(store, caller, webhook_id)
        change.record("webhook_deleted", {"webhook": webhook_id, "origin": row.origin})
        change.writes.append(delete(Webhook, tenant=row.tenant, id=row.id))

    await change_tenant(store.database, caller, caller.tenant, work)
    return DeletedWebhook(webhook_id)


def public_id(number: int) -> str:
    return f"wh_{number:016x}"


def origin_of(url: str) -> str | None:
    """The origin as the HTTP client will read it. None unless it is a plain web address."""
    try:
        parsed = URL(url)
        is_web = parsed.scheme in ("http", "https") and parsed.host and url.isprintable()
        if not is_web or "@" in parsed.raw_authority:
            return None
        return f"{parsed.scheme}://{parsed.host_port_subcomponent}"
    except ValueError:
        return None


def refusal(config: Config, origin: str) -> str | None:
    """Why nothing may be sent to an origin, unless the operator has listed it."""
    if origin in map(origin_of, config.webhook_origins):
        return None
    return f"the operator has not listed {origin[:200]} in ONRECORD_WEBHOOK_ORIGINS."


async def _find(store: Store, caller: Caller, webhook_id: str) -> Webhook:
    found = _ID.fullmatch(webhook_id)
    row = found and await store.database.get(Webhook, tenant=caller.tenant, id=int(found[1], 16))
    if not row:
        raise NotFound(f"There is no webhook with the id {webhook_id[:80]!r}.")
    return row


async def _report(store: Store, caller: Caller, row: Webhook) -> WebhookReport:
    url = store.keys.decrypt(row.url, public_id(row.id)) if caller.role == "admin" else None
    query = FeedQuery(after=row.after, types=row.types, limit=1)
    while not (page := await feed.read(store, caller, query)).data and page.has_more:
        query.after = page.next_after
    return WebhookReport(
        id=public_id(row.id),
        url=url or row.origin,
        types=event_types.split(row.types),
        status="stopped" if row.due_at is None else "retrying" if row.failures else "active",
        after=row.after,
        waiting_since=page.data[0].created_at if page.data else None,
        delivered_at=clock.shown_if(row.delivered_at),
        failures=row.failures,
        failing_since=clock.shown_if(row.failing_since),
        last_error=row.last_error or None,
        next_attempt_at=clock.shown_if(row.due_at) if row.failures else None,
        created_at=clock.shown(row.created_at),
    )
