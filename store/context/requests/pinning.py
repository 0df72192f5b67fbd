"""What keeping pins asks of a request, and where a request has them."""

from typing import Literal

import msgspec

LossReason = Literal[
    "limit", "refused", "client", "cleared", "compacted", "hidden", "unproven", "no_response"
]


class Protection(msgspec.Struct, frozen=True):
    """How the API's own edits are made to spare pins."""

    excluded: tuple[str, ...] = ()  # Tools whose results are not to be cleared.
    pauses: bool = False  # After a summary, so that copies can be put behind it.
    defers: bool = False  # No copy could follow a summary now, or it would only set off another.


NO_PROTECTION = Protection()


class Sighting(msgspec.Struct, frozen=True):
    """Where a request has a pin's content, as positions of blocks."""

    pin: int
    is_explicit: bool
    positions: tuple[int, ...]
    otherwise: LossReason = "unproven"  # Why it has none.
