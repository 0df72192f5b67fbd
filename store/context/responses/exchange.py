"""What came back from one HTTP attempt, and what it means for the caller."""

from dataclasses import dataclass, field
from typing import Literal

from store.context import wire
from store.context.billing.iterations import ReportedUsage
from store.context.blocks import CALLS
from store.context.lenient import as_text, dig
from store.context.message import Body, Ending
from store.context.responses import platform_errors
from store.context.view import Outcome
from store.context.wire import Json
from store.errors import InvalidInput

CallStatus = Literal["running", "completed", "failed", "cancelled", "unknown"]

OUT_OF_ROOM = ("max_tokens", "model_context_window_exceeded")
RESUMABLE_STOPS = ("max_tokens", "server_timeout", "pause_turn")
_NEVER_RETRIED = frozenset(
    {
        "invalid_request_error",
        "authentication_error",
        "billing_error",
        "permission_error",
        "not_found_error",
        "request_too_large",
    }
)


def error_body(kind: str, message: str) -> bytes:
    return wire.encode({"type": "error", "error": {"type": kind, "message": message}})


@dataclass(slots=True)
class Reply:
    """A response's message, whole or partial, split so that its content is stored once."""

    values: Json
    body: Body
    before: str
    after: str
    ending: Ending

    @classmethod
    def of(cls, message: bytes, cut_blocks: list[int]) -> "Reply":
        """Raises InvalidInput if `message` is not a message."""
        values = wire.decode_object(message, "response")
        if not isinstance(values.get("content"), list):
            raise InvalidInput("response.content: must be a list of blocks.")
        content = bytes(wire.fields(message)["content"])
        body = Body.of(b'{"role":"assistant","content":%b}' % content, "response")
        before, _, after = message.partition(content)
        return cls(values, body, before.decode(), after.decode(), _ending(values, cut_blocks))

    @property
    def context_tokens(self) -> int:
        """The size of the conversation once this reply is added, as the API last counted it."""
        answering = ReportedUsage(self.values, "").answering
        return answering[-1].tokens.prompt + answering[-1].tokens.output_tokens if answering else 0

    def text_so_far(self) -> Body | None:
        """What a cancelled reply leaves in the transcript. Citations go, as their sources do."""
        texts = (as_text(b.get("text")) for b in self.values["content"] if b["type"] == "text")
        blocks = [{"type": "text", "text": text} for text in texts if text.strip()]
        return Body.of(wire.encode({"role": "assistant", "content": blocks})) if blocks else None


def content_of(reply: bytes) -> bytes:
    return bytes(wire.fields(reply)["content"])


def resumption_token(response: Json) -> str:
    """The token that continues a paused response on the same model, if it has one."""
    resumption = dig(response, "stop_details", "resumption")
    return as_text(resumption.get("token")) if dig(resumption, "type") == "available" else ""


def _ending(values: Json, cut_blocks: list[int]) -> Ending:
    stop_reason = values.get("stop_reason")
    blocks = values["content"]
    unfinished = set(cut_blocks)
    # With `resumption`, the API itself leaves out a block that was cut short.
    if blocks and stop_reason in OUT_OF_ROOM and not dig(values, "stop_details", "resumption"):
        # A call that the limit ended may parse and still lack arguments.
        kind = blocks[-1]["type"]
        is_unsigned = kind == "thinking" and not blocks[-1].get("signature")
        if kind in CALLS or is_unsigned:
            unfinished.add(len(blocks) - 1)
    return Ending(stop_reason if isinstance(stop_reason, str) else "", tuple(sorted(unfinished)))


@dataclass(slots=True)
class Exchange:
    status: CallStatus
    outcome: Outcome
    http_status: int | None = None
    headers: dict[str, str] = field(default_factory=dict)
    reply: Reply | None = None
    error: bytes | None = None  # The API's own body or event, or OnRecord's account of the fault.
    fragments: list[Json] = field(default_factory=list)

    @property
    def is_simulated(self) -> bool:
        return "onrecord-simulated" in self.headers

    @property
    def is_settled(self) -> bool:
        """Whether all that it cost is known."""
        return self.outcome in ("complete", "refused")

    def problem(self) -> tuple[str, str, str | None]:
        """The error's type, message and code."""
        return describe_error(self.error, self.http_status)

    def may_succeed_later(self) -> bool:
        kind, _, code = self.problem()
        if code == "enforced_spend_limit_reached" or self.headers.get("x-should-retry") == "false":
            return False
        if self.http_status is None or self.http_status == 200:
            return kind not in _NEVER_RETRIED
        return self.http_status in (408, 409, 424, 429) or self.http_status >= 500

    def retry_after(self) -> float:
        """The seconds that the API asked for, or 0."""
        text = self.headers.get("retry-after", "")
        return float(text) if text.replace(".", "", 1).isdecimal() else 0


def describe_error(body: bytes | None, http_status: int | None) -> tuple[str, str, str | None]:
    try:
        error = wire.decode_object(body or b"{}").get("error")
    except InvalidInput:  # A proxy's own page.
        error = None
    if body and not dig(error, "type"):
        error = platform_errors.read(body, http_status) or error
    kind = dig(error, "type") or ("request_too_large" if http_status == 413 else "api_error")
    message = dig(error, "message") or f"The model API answered with status {http_status}."
    code = dig(error, "details", "error_code")
    return str(kind), str(message), code if isinstance(code, str) else None
