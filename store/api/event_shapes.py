"""The data of a run's events, for the OpenAPI document. `run_events` writes them."""

from typing import Literal

import msgspec

from store.api.display_form import DisplayMessage, DisplayRun
from store.api.errors import Error
from store.conversations.transcript import MessageReport
from store.runs.run_reports import RunReport


class RunStartEvent(msgspec.Struct, tag="run_start"):
    """The first event, unless the stream is resumed."""

    run_id: str


class ReplyStartEvent(msgspec.Struct, tag="reply_start"):
    """A reply begins. It will be stored under this id. The display form has no `call_id`."""

    message_id: str
    call_id: str = ""


class CompactingEvent(msgspec.Struct, tag="compacting"):
    """The model is writing a summary."""


class RetryingEvent(msgspec.Struct, tag="retrying"):
    """A call failed, and the next attempt is due in this many seconds."""

    seconds: float


class ResetEvent(msgspec.Struct, tag="reset"):
    """Discard what you have of this reply."""

    message_id: str


class ErrorEvent(msgspec.Struct, tag="error"):
    """The stream cannot go on."""

    error: Error


class AddedText(msgspec.Struct):
    type: Literal["text_delta"]
    text: str


class TextEvent(msgspec.Struct, tag="content_block_delta"):
    """More of the reply's text."""

    index: int
    delta: AddedText


class StoredEvent(msgspec.Struct, tag="message_stored"):
    """The message as it is in the transcript. It replaces what was built from deltas."""

    message: MessageReport


class DisplayStoredEvent(msgspec.Struct, tag="message_stored"):
    message: DisplayMessage


class RunEndEvent(msgspec.Struct, tag="run_end"):
    """The last event."""

    run: RunReport


class DisplayRunEndEvent(msgspec.Struct, tag="run_end"):
    run: DisplayRun


class ModelEvent(msgspec.Struct):
    """One of the model's own events, with the fields that the Messages API gives it."""

    type: Literal[
        "message_start",
        "content_block_start",
        "content_block_delta",
        "content_block_stop",
        "message_delta",
        "message_stop",
        "ping",
    ]


_Shared = (
    RunStartEvent | ReplyStartEvent | CompactingEvent | RetryingEvent | ResetEvent | ErrorEvent
)
FullEvent = _Shared | ModelEvent | StoredEvent | RunEndEvent
DisplayEvent = _Shared | TextEvent | DisplayStoredEvent | DisplayRunEndEvent
