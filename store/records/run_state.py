"""A run, and the states that it moves through."""

from typing import Literal

import msgspec

from store.context.billing.cost import Bill
from store.context.billing.iterations import Tokens
from store.context.requests.request import Unbinding

Status = Literal["queued", "running", "completed", "requires_action", "failed", "cancelled"]

Move = Literal["start", "finish", "hand_to_caller", "fail", "cancel"]

OPEN: tuple[Status, ...] = ("queued", "running")
# Every move of a run: the states that it can be made from, and the state that it leads to.
MOVES: dict[Move, tuple[tuple[Status, ...], Status]] = {
    "start": (("queued",), "running"),  # Its input joins the transcript.
    "finish": (("running",), "completed"),  # The model has stopped, or the summary is written.
    "hand_to_caller": (("running",), "requires_action"),  # The caller's tools were called.
    "fail": (OPEN, "failed"),
    "cancel": (OPEN, "cancelled"),  # A running one first has `cancel` set, for its worker to see.
}
# How the error of a run ends when the API refused its input, which has then left the transcript.
SET_ASIDE = " (This run's input was moved to a branch of its own. Send it again, mended.)"


class RunError(msgspec.Struct, frozen=True):
    type: str
    message: str


class Summarising(msgspec.Struct, array_like=True, omit_defaults=True):
    """An on-demand compaction that a run has to make."""

    keep_turns: int = 0
    instructions: str | None = None
    fit: bool = False  # The history may be too long: find the longest prefix that fits.
    keep_from: int = 0  # The first message that is not summarised, if any is not.
    may_shorten: bool = False  # `keep_from` came from a search, and may move to an earlier message.


class Run(msgspec.Struct, array_like=True, omit_defaults=True):
    """The state of a run. It is stored by position: add fields at the end only."""

    number: int
    status: Status = "queued"
    calls: list[int] = []
    produced: list[int] = []
    inputs: list[int] = []  # The messages that its input became.
    tokens: Tokens = Tokens()
    cost: int = 0
    stop_reason: str | None = None
    pending: list[str] = []  # The tool calls that it left for the caller.
    request_bytes: int = 0
    has_input: bool = False  # Input that has yet to join the transcript.
    answers: bool = False  # It deals with pending tool calls, so they do not hold it back.
    error: RunError | None = None
    lower_bound: bool = False
    kind: Literal["reply", "compact"] = "reply"
    parent: int | None = None
    closes: bool = False  # It closes unanswered tool calls with error results.
    cancel: bool = False
    call: int = 0  # The call in flight.
    reply: int = 0  # The number reserved for the reply in progress.
    failures: int = 0  # Since the last call that succeeded.
    not_before: int = 0
    steps: int = 0  # Replies that it has continued from by itself.
    summaries: int = 0  # How many it has received in a row.
    unbinding: Unbinding | None = None
    summarising: Summarising | None = None
    attempt: int = 0  # Names the live log of the call in flight.
    traceparent: str = ""  # Of the request that made it, for whichever worker makes its calls.
    left: int = 0  # The head that it branched away from, until it ends.

    @property
    def is_open(self) -> bool:
        return self.status in OPEN

    def move(self, move: Move) -> None:
        allowed, following = MOVES[move]
        if self.status not in allowed:
            raise AssertionError(f"A {self.status} run cannot {move}.")
        self.status = following

    def add(self, bill: Bill) -> None:
        self.tokens += bill.tokens
        cost = self.cost + bill.cost
        self.cost = min(cost, 2**63 - 1)  # MessagePack's numbers have 64 bits.
        self.lower_bound |= bill.lower_bound or self.cost < cost

    def fail(self, kind: str, message: str) -> None:
        self.error = RunError(kind, message)
        self.move("fail")


encode_run = msgspec.msgpack.Encoder().encode
decode_run = msgspec.msgpack.Decoder(Run).decode
