"""Where a process that exports spans hears of each call that ends."""

from collections.abc import Callable
from typing import NamedTuple

from store.context.requests.request import Request
from store.context.responses.exchange import Exchange
from store.db.tables.conversations import Call


class EndedCall(NamedTuple):
    row: Call
    traceparent: str
    request: Request | None = None  # This and the next are None if its process was lost.
    exchange: Exchange | None = None


class Tracing:
    """One for each process. `export` is None unless spans are turned on."""

    def __init__(self, store: object) -> None:
        self.export: Callable[[EndedCall], None] | None = None
