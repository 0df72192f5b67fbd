"""What a test tells the simulator to do with a request: reply, fail, or replay a recording."""

import base64
import json
import threading
from dataclasses import KW_ONLY, dataclass, field
from os import PathLike
from pathlib import Path
from urllib.parse import unquote

from store.simulator.blocks import Json
from store.simulator.errors import ERROR_TYPES

MESSAGES_PATH = "/v1/messages"
COUNT_PATH = "/v1/messages/count_tokens"
STREAM_FAULTS = ("error_event", "cut", "stall", "disconnect")


@dataclass(frozen=True)
class Reply:
    """A reply. Without `content`, the default model writes it."""

    content: str | list[Json] | None = None
    stop_reason: str | None = None
    delay: float = 0.0
    hold: threading.Event | None = None
    _: KW_ONLY
    summary: str | None = ""  # Empty: the default model writes it. None: compaction fails.
    category: str | None = None
    fallback: str | list[Json] | None = None
    model: str | None = None
    container: Json | None = None
    extra: Json = field(default_factory=dict)


@dataclass(frozen=True)
class Fault:
    """An HTTP error, named by its status, or a response that breaks after `after` events."""

    kind: str
    retry_after: float | None = None
    _: KW_ONLY
    message: str | None = None
    error_code: str | None = None
    after: int | None = None
    seconds: float | None = None
    reply: str | list[Json] | Reply | None = None

    def __post_init__(self) -> None:
        kinds = (*map(str, ERROR_TYPES), *STREAM_FAULTS)
        if self.kind not in kinds:
            raise ValueError(f"Unknown fault {self.kind!r}. Choose from {', '.join(kinds)}.")


@dataclass(frozen=True)
class Replay:
    """Exact bytes to answer the next request to `path` with, whatever that request holds."""

    status: int
    headers: dict[str, str]
    body: bytes | str
    path: str = MESSAGES_PATH

    @classmethod
    def load(cls, path: str | PathLike[str]) -> list["Replay"]:
        """The responses of a recording file, in order."""
        return [
            cls(
                exchange["response"]["status"],
                exchange["response"]["headers"],
                _body(exchange["response"]),
                unquote(exchange["request"]["path"].partition("?")[0]),
            )
            for exchange in json.loads(Path(path).read_bytes())["exchanges"]
        ]


def _body(response: Json) -> bytes:
    if "body_base64" in response:
        return base64.b64decode(response["body_base64"])
    return str(response["body"]).encode()


Step = str | list[Json] | Reply | Fault | Replay
