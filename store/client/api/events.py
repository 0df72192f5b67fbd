"""Written by `python -m scripts.generate_client`. Do not edit."""

from typing import NotRequired, TypedDict, Unpack, cast

from ..connection import Json, Operations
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


class EventsApi(Operations):
    @operation
    async def list_events(self, **fields: Unpack[ListEventsFields]) -> FeedPage:
        """Read the tenant's events, oldest first. Give `next_after` as `after` to go on."""
        return cast(FeedPage, await self._connection.json("GET", "/v1/events", fields))
