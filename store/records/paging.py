"""Lists come a page at a time. A page token is opaque to callers."""

import base64
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Annotated, Any, Generic, Protocol, TypeVar

import msgspec

from store.errors import InvalidInput

T = TypeVar("T")
P = TypeVar("P", bound="Paged")
Q = TypeVar("Q", bound="Paging")

Limit = Annotated[int, msgspec.Meta(ge=1, le=1000)]
Number = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
Big = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class Paged(Protocol):
    data: list[Any]
    next_page: str | None


class Page(msgspec.Struct, Generic[T]):
    data: list[T]
    next_page: str | None = None


class Paging(msgspec.Struct, kw_only=True):
    limit: Limit = 100
    page: str | None = None

    def position(self, shape: Any, start: T) -> T:
        """Decode the page token as a `shape`, or give `start` for the first page."""
        if self.page is None:
            return start
        try:
            found: T = msgspec.json.decode(base64.urlsafe_b64decode(self.page + "=="), type=shape)
        except (ValueError, msgspec.DecodeError):
            raise InvalidInput("page: must be the `next_page` of an earlier answer.") from None
        return found


def token(position: object) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(position)).rstrip(b"=").decode()


async def pages(fetch: Callable[[Q], Awaitable[P]], query: Q) -> AsyncIterator[P]:
    """Every page from the query's own to the last. Each is fetched when it is reached."""
    yield (page := await fetch(query))
    while page.next_page:
        yield (page := await fetch(msgspec.structs.replace(query, page=page.next_page)))
