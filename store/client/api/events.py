"""Written by `python -m scripts.generate_client`. Do not edit."""

from collections.abc import Sequence
from typing import Literal, NotRequired, TypedDict, Unpack, cast

from ..connection import Json, Operations, Write, segment
from ..sync_async import operation


class ListEventsFields(TypedDict):
    after: NotRequired[str]
    types: NotRequired[str]
    limit: NotRequired[int]


class FeedEvent(TypedDict):
    id: str
    type: str
    created_at: str
    data: Json


class FeedPage(TypedDict):
    data: list[FeedEvent]
    next_after: str
    has_more: bool


class WebhookReport(TypedDict):
    id: str
    url: str
    types: list[str]
    status: Literal["active", "retrying", "stopped"]
    after: str
    waiting_since: str | None
    delivered_at: str | None
    failures: int
    failing_since: str | None
    last_error: str | None
    next_attempt_at: str | None
    created_at: str


class WebhookList(TypedDict):
    data: list[WebhookReport]


class CreateWebhookFields(TypedDict):
    url: str
    types: NotRequired[Sequence[str]]
    after: NotRequired[str]


class CreatedWebhook(TypedDict):
    id: str
    url: str
    types: list[str]
    status: Literal["active", "retrying", "stopped"]
    after: str
    waiting_since: str | None
    delivered_at: str | None
    failures: int
    failing_since: str | None
    last_error: str | None
    next_attempt_at: str | None
    created_at: str
    secret: str


class DeletedWebhook(TypedDict):
    id: str


class EventsApi(Operations):
    @operation
    async def list_events(self, **fields: Unpack[ListEventsFields]) -> FeedPage:
        """Read the tenant's events, oldest first. Give `next_after` as `after` to go on."""
        return cast(FeedPage, await self._connection.json("GET", "/v1/events", fields))

    @operation
    async def list_webhooks(self) -> WebhookList:
        """List the webhooks, oldest first, with how their deliveries stand."""
        return cast(WebhookList, await self._connection.json("GET", "/v1/webhooks", {}))

    @operation
    async def create_webhook(self, **fields: Unpack[CreateWebhookFields]) -> CreatedWebhook:
        """Have the feed sent to an address. The secret is shown only in this answer."""
        return cast(CreatedWebhook, await self._connection.json("POST", "/v1/webhooks", fields))

    @operation
    async def delete_webhook(self, webhook_id: str, **fields: Unpack[Write]) -> DeletedWebhook:
        """Delete a webhook. Its events stay in the feed."""
        return cast(
            DeletedWebhook,
            await self._connection.json("DELETE", f"/v1/webhooks/{segment(webhook_id)}", fields),
        )

    @operation
    async def get_webhook(self, webhook_id: str) -> WebhookReport:
        """Read how a webhook's deliveries stand."""
        return cast(
            WebhookReport,
            await self._connection.json("GET", f"/v1/webhooks/{segment(webhook_id)}", {}),
        )

    @operation
    async def retry_webhook(self, webhook_id: str) -> WebhookReport:
        """Have a failing or stopped webhook tried again now."""
        return cast(
            WebhookReport,
            await self._connection.json("POST", f"/v1/webhooks/{segment(webhook_id)}/retry", {}),
        )
