"""A pin, as it is stored and committed to."""

from typing import Literal

import msgspec

from store.context.requests.pinning import LossReason
from store.context.wire import Json

# Well under the lowest compaction trigger, so that a summary and the copies fit beneath it.
MAX_TOKENS = 20_000
CHANGED = -1  # In place of a block's index, in a message where a repair has changed the block.

Kind = Literal["text", "block", "tool"]
Status = Literal["active", "removed", "lapsed", "released"]


class Loss(msgspec.Struct, frozen=True):
    reason: LossReason
    call: int  # 0 if a repair found it out.


class Pin(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """One version of a pin. The ledger commits to its JSON, so new fields need defaults."""

    number: int
    kind: Kind
    created_at: int
    tokens: int  # What its copy is estimated to take.
    digest: str  # Of its copy.
    role: str = ""  # Of the message that holds its block.
    places: tuple[tuple[int, int], ...] = ()  # Message and index. Each repair adds one.
    tool: str = ""
    tool_input: str = ""  # The call's JSON, if it is short.
    content: Json | None = None  # Only where the transcript does not hold it.
    status: Status = "active"
    ended_at: int | None = None
    is_refused: bool = False  # A repair took it out, since the API refuses it.
    loss: Loss | None = None

    @property
    def is_explicit(self) -> bool:
        return self.kind != "tool"
