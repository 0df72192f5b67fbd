"""A streamed reply folded into the one message it stands for.

The fold is exact: what the stream does not change stays in the bytes it came in, known or not,
and what cannot be folded is kept aside in `fragments`. Nothing that upstream sends raises.
"""

from collections import defaultdict

import msgspec
from msgspec import Raw

from store.context.blocks import CALLS
from store.context.responses.exchange import OUT_OF_ROOM, error_body
from store.context.responses.sse import Splitter, parse_frame
from store.context.view.rules import GUARDRAIL_ACTION
from store.context.wire import MAX_BODY_BYTES, Json, T, array, decode_object, encode, fields, items
from store.errors import InvalidInput

_NULL = Raw(b"null")
_GUARDRAIL_FIELDS = (GUARDRAIL_ACTION, "amazon-bedrock-trace")
_OUT_OF_ROOM = tuple(Raw(encode(reason)) for reason in OUT_OF_ROOM)


class _Text(msgspec.Struct, tag="text_delta", gc=False):
    text: str


class _ThinkingDelta(msgspec.Struct, tag="thinking_delta", gc=False):
    thinking: str


class _InputDelta(msgspec.Struct, tag="input_json_delta", gc=False):
    partial_json: str


class _StringDelta(msgspec.Struct, gc=False):
    """A delta that extends a string: nearly every event of a stream."""

    index: int
    delta: _Text | _ThinkingDelta | _InputDelta


_decode_piece = msgspec.json.Decoder(_StringDelta).decode
_decode_string = msgspec.json.Decoder(str).decode
_decode_index = msgspec.json.Decoder(int).decode
_PIECE_START = b"event: content_block_delta\ndata: "
_PIECE_TYPES = ("text_delta", "thinking_delta", "input_json_delta")


class _OpenBlock:
    def __init__(self, start: Raw, *, stopped: bool = False) -> None:
        self.start = start
        self.fields = fields(start)
        self.type = _decode_string(self.fields["type"])
        self.stopped = stopped
        self.changes: dict[str, Raw] = {}
        self.strings: defaultdict[str, list[str]] = defaultdict(list)
        self.citations: list[Raw] = []
        self.input: list[str] = []

    def _started_with(self, name: str, shape: type[T]) -> T | None:
        try:
            return msgspec.json.decode(self.fields.get(name, _NULL), type=shape)
        except msgspec.ValidationError:  # Absent, null, or an unknown block's own use of the name.
            return None

    def cut_input(self) -> str | None:
        """The streamed input, if it is not a whole JSON object."""
        text = "".join(self.input)
        try:
            decode_object(text.encode() or b"{}")
        except InvalidInput:
            return text
        return None

    def encoded(self) -> bytes:
        changes: Json = dict(self.changes)
        for name, pieces in self.strings.items():
            changes[name] = (self._started_with(name, str) or "") + "".join(pieces)
        if self.citations:
            earlier = self._started_with("citations", list[Raw]) or []
            changes["citations"] = earlier + self.citations
        if any(self.input) and self.cut_input() is None:
            changes["input"] = Raw("".join(self.input).encode())
        return encode(self.fields | changes) if changes else bytes(self.start)

    def as_incomplete(self) -> list[Json]:
        """The message's `incomplete_content` when this block is left out, as the API words it."""
        item: Json = {**fields(self.encoded()), "type": f"incomplete_{self.type}"}
        if self.type in CALLS:
            item.pop("input", None)
            item["tool_use_id"] = item.pop("id")
            item["partial_json"] = "".join(self.input)
        elif self.type == "thinking":
            item.pop("signature", None)
        elif self.type != "text":
            return []
        return [item]


class Fold:
    """Assembles a message from a stream's bytes, and can give it at any time.

    Folding ends at `message_stop` or at the first error, so `complete` and `error` exclude each
    other. Frames are handed back regardless.
    """

    def __init__(self, *, reopens: bool = False) -> None:
        self._reopens = reopens  # A Bedrock guardrail may write to a block that has stopped.
        self.started = False
        self.complete = False
        self.error: bytes | None = None
        self._splitter = Splitter()
        self._message: dict[str, Raw] = {}
        self._blocks: list[_OpenBlock] = []
        self._open: dict[int, _OpenBlock] = {}
        self._unfolded: list[Json] = []

    def feed(self, chunk: bytes) -> list[bytes]:
        """The frames that this chunk finished, each exactly as received."""
        frames = self._splitter.feed(chunk)
        for received in frames:
            if self.complete or self.error is not None:
                break
            try:
                self._fold(received)
            except (ValueError, LookupError, RecursionError, msgspec.MsgspecError):
                text = received.decode(errors="replace")
                self._unfolded.append({"type": "malformed_event", "text": text})
                self._fail("The model API sent an event that is malformed or out of order.")
        if len(self._splitter.rest) > MAX_BODY_BYTES:
            self._splitter.rest.clear()
            self._fail(f"The model API sent an event of more than {MAX_BODY_BYTES:,} bytes.")
        return frames

    @property
    def rest(self) -> bytes:
        """What has been received since the last whole frame."""
        return bytes(self._splitter.rest)

    def message(self) -> bytes | None:
        """The message so far as JSON, or None before `message_start`."""
        if not self.started:
            return None
        return encode(self._message | {"content": array(b.encoded() for b in self._blocks)})

    @property
    def cut_blocks(self) -> list[int]:
        """Where in `content` a block never stopped, or has an input that is not whole."""
        return [index for index, block in enumerate(self._blocks) if self._is_cut(block)]

    @property
    def fragments(self) -> list[Json]:
        """All that was streamed and is not in the message."""
        return self._unfolded + [
            {"type": "cut_input", "index": index, "partial_json": text}
            for index, block in enumerate(self._blocks)
            if block.input and (text := block.cut_input())
        ]

    def _is_cut(self, block: _OpenBlock) -> bool:
        if any(block.input):
            return not block.stopped or block.cut_input() is not None
        # A call cut before its first byte of input looks like a call without arguments.
        return not block.stopped or (
            block is self._blocks[-1]
            and block.type in CALLS
            and block.fields.get("input") == Raw(b"{}")
            and self._message.get("stop_reason") in _OUT_OF_ROOM
        )

    def _fail(self, message: str) -> None:
        if self.error is None and not self.complete:
            self.error = error_body("api_error", message)

    def _fold(self, received: bytes) -> None:
        if received.startswith(_PIECE_START):
            try:
                piece = _decode_piece(received[len(_PIECE_START) :])
            except msgspec.MsgspecError:
                pass  # Another kind of delta, or another layout of the frame.
            else:
                self._extend(piece)
                return
        name, data = parse_frame(received)
        if not data or name == "ping":
            return
        data.decode()  # msgspec does not check the encoding of what it leaves raw.
        event = fields(data)
        kind = _decode_string(event.pop("type")) if "type" in event else name
        if kind == "error":
            self.error = data.strip()
        elif kind == "message_start":
            self._start(event["message"])
        elif kind.startswith(("message_", "content_block_")) and not self.started:
            raise ValueError(kind)
        elif kind == "content_block_start":
            self._start_block(_decode_index(event["index"]), _OpenBlock(event["content_block"]))
        elif kind == "content_block_delta":
            self._change_block(event, data)
        elif kind == "content_block_stop":
            self._stop_block(event)
        elif kind == "message_delta":
            self._change_message(event)
        elif kind == "message_stop":
            _overwrite(self._message, {k: v for k, v in event.items() if k in _GUARDRAIL_FIELDS})
            self.complete = True
        elif kind != "ping":
            self._unfolded.append({"type": "unknown_event", "event": msgspec.json.decode(data)})

    def _start(self, message: Raw) -> None:
        if self.started:
            raise ValueError("message_start")
        self._message = fields(message)
        content = items(self._message.get("content", Raw(b"[]")))
        self._blocks = [_OpenBlock(block, stopped=True) for block in content]
        self.started = True

    def _start_block(self, index: int, block: _OpenBlock) -> None:
        if index in self._open and not self._open[index].stopped:
            raise ValueError(index)
        if block.type == "fallback":  # message_start named the model that declined.
            self._message["model"] = fields(block.fields["to"])["model"]
        if "incomplete_content" in self._message:  # It only ever holds the block that came last.
            self._message["incomplete_content"] = array([])
        self._open[index] = block
        self._blocks.append(block)

    def _extend(self, piece: _StringDelta) -> None:
        block, delta = self._open[piece.index], piece.delta
        if isinstance(delta, _Text):
            block.strings["text"].append(delta.text)
        elif isinstance(delta, _InputDelta):
            block.input.append(delta.partial_json)
        else:
            block.strings["thinking"].append(delta.thinking)

    def _change_block(self, event: dict[str, Raw], data: bytes) -> None:
        block = self._open[_decode_index(event["index"])]
        delta = fields(event["delta"])
        kind = _decode_string(delta.pop("type"))
        if kind in _PIECE_TYPES:
            self._extend(_decode_piece(data))
        elif kind == "citations_delta":
            block.citations.append(delta["citation"])
        elif kind in ("signature_delta", "compaction_delta"):
            block.changes |= delta
        else:
            self._unfolded.append({"type": "unknown_delta", "event": msgspec.json.decode(data)})

    def _stop_block(self, event: dict[str, Raw]) -> None:
        index = _decode_index(event["index"])
        block = self._open[index] if self._reopens else self._open.pop(index)
        block.stopped = True
        if event.get("incomplete") == Raw(b"true"):
            self._blocks.remove(block)
            self._message["incomplete_content"] = Raw(encode(block.as_incomplete()))
            self._unfolded.append(
                {
                    "type": "incomplete_block",
                    "block": msgspec.json.decode(block.encoded()),
                    "partial_json": "".join(block.input),
                }
            )

    def _change_message(self, event: dict[str, Raw]) -> None:
        _overwrite(self._message, fields(event.pop("delta", Raw(b"{}"))))
        reported = event.pop("usage", _NULL)
        _overwrite(self._message, event)
        if reported != _NULL:
            usage, latest = fields(self._message.get("usage", Raw(b"{}"))), fields(reported)
            if self._opened_with_another_pass(latest):
                usage.pop("cache_creation", None)
            _overwrite(usage, latest)
            self._message["usage"] = Raw(encode(usage))

    def _opened_with_another_pass(self, usage: dict[str, Raw]) -> bool:
        """Whether message_start gave the usage of a summariser, or of a model that declined."""
        iterations = usage.get("iterations", _NULL)
        first = [] if iterations == _NULL else items(iterations)[:1]
        return any(block.type in ("compaction", "fallback") for block in self._blocks) or any(
            fields(iteration).get("type") == Raw(b'"compaction"') for iteration in first
        )


def _overwrite(known: dict[str, Raw], latest: dict[str, Raw]) -> None:
    """Apply a delta's fields. Its null means "unchanged", and never replaces a value."""
    for name, value in latest.items():
        if value != _NULL or name not in known:
            known[name] = value
