"""Classifying a file's records: histories, logged calls, and what has to be left out."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated, Literal

import msgspec

from store.context import wire
from store.context.blocks import read_facts
from store.errors import InvalidInput
from store.ingest.logs import Record

Reason = Literal["no_request", "not_a_message_call", "unknown_thread", "incomplete_history"]

_NULL = msgspec.Raw(b"null")
_NO_ROLE_OR_REQUEST = (
    "expected a message (with `role`), a request body (with `messages`), or a logged call (with"
    " `request` and `response`)."
)
_EVENT_STREAM = re.compile(rb"\s*(event:|data:|:)")
_YEARS = range(1974, 5000)  # Within these, seconds cannot be taken for milliseconds.
_Headers = dict[str, str | int | list[str] | None]


@dataclass(frozen=True, slots=True)
class LoggedResponse:
    status: int
    headers: dict[str, str]
    body: bytes


@dataclass(frozen=True, slots=True)
class LoggedRequest:
    """A request from a file. Without `is_call`, only its messages and settings are imported."""

    line: int
    body: bytes
    is_call: bool = False
    is_in_recording: bool = False
    headers: dict[str, str] = field(default_factory=dict)
    answer: LoggedResponse | None = None
    started_at: datetime | None = None


@dataclass(frozen=True, slots=True)
class LeftOut:
    reason: Reason


@dataclass(frozen=True, slots=True)
class BadRecord:
    line: int
    message: str


Item = LoggedRequest | LeftOut | BadRecord


class _PairFields(msgspec.Struct):
    request: msgspec.Raw
    response: msgspec.Raw = _NULL
    timestamp: datetime | Annotated[float, msgspec.Meta(ge=0, le=1e14)] | None = None
    user: str | None = None
    conversation: str | None = None


class _RequestFields(msgspec.Struct):
    body: msgspec.Raw
    path: str = "/v1/messages"
    url: str | None = None
    headers: _Headers | None = None


class _ResponseFields(msgspec.Struct):
    body: msgspec.Raw
    status: Annotated[int, msgspec.Meta(ge=100, le=599)] | None = None
    status_code: Annotated[int, msgspec.Meta(ge=100, le=599)] | None = None
    headers: _Headers | None = None


def read(records: Iterable[Record]) -> Iterator[Item]:
    """Turn records into items. Consecutive messages, on lines or in an array, are one history."""
    history = _HistoryBuilder()
    record = None
    for record in map(_as_object, records):
        try:
            fields = _fields(record)
        except InvalidInput as error:
            yield from history.reject(record, str(error))
            continue
        if "role" in fields:
            yield from history.add(record)
            continue
        yield from history.close()
        try:
            yield from _items(record, fields)
        except InvalidInput as error:
            yield BadRecord(record.line, str(error))
    yield from history.close()
    if record is None:
        yield BadRecord(1, "the file is empty.")


class _HistoryBuilder:
    """Collects messages into a history. One bad message rejects it all, as a gap would be false."""

    def __init__(self) -> None:
        self._line = 0
        self._array = 0
        self._raws: list[bytes] = []
        self._size = 0
        self._is_rejected = False

    def add(self, record: Record) -> Iterator[Item]:
        if self._array != record.array:
            yield from self.close()
        self._array, self._line = record.array, self._line or record.line
        self._size += len(record.data)
        try:
            read_facts(record.data)
        except InvalidInput as error:
            yield from self.reject(record, str(error))
        if self._size > wire.MAX_BODY_BYTES and not self._is_rejected:
            yield from self.reject(record, f"more than {wire.MAX_BODY_BYTES:,} bytes of history.")
        if not self._is_rejected:
            self._raws.append(_as_sent(record.data))

    def reject(self, record: Record, message: str) -> Iterator[Item]:
        if self._array != record.array:
            yield from self.close()
        self._array, self._is_rejected = record.array, True
        yield BadRecord(record.line, message)

    def close(self) -> Iterator[Item]:
        if self._line and self._is_rejected:
            yield LeftOut("incomplete_history")
        elif self._line:
            yield LoggedRequest(self._line, wire.encode({"messages": wire.array(self._raws)}))
        self._line, self._raws, self._size, self._is_rejected = 0, [], 0, False


def _as_object(record: Record) -> Record:
    """Wrap an array within an array as a request body, since it is a history."""
    is_history = record.array and record.data.startswith(b"[")
    return record._replace(data=b'{"messages":%b}' % record.data) if is_history else record


def _fields(record: Record) -> dict[str, msgspec.Raw]:
    if record.fault:
        raise InvalidInput(record.fault)
    if b"\x00" in record.data[:8]:
        raise InvalidInput("JSON must be encoded as UTF-8, and this looks like UTF-16 or binary.")
    return wire.decode(record.data, dict[str, msgspec.Raw], "record")


def _items(record: Record, fields: dict[str, msgspec.Raw]) -> Iterator[Item]:
    if "exchanges" in fields:
        pairs = wire.decode(fields["exchanges"], list[msgspec.Raw], "exchanges")
        for index, pair in enumerate(pairs):
            try:
                yield _call(record.line, pair, "pair", is_in_recording=True)
            except InvalidInput as error:
                yield BadRecord(record.line, f"exchanges.{index}: {error}")
    elif "request" in fields:
        yield _call(record.line, record.data, "record")
    elif "messages" in fields:
        yield LoggedRequest(record.line, _as_sent(record.data))
    else:
        raise InvalidInput(_NO_ROLE_OR_REQUEST)


def _call(line: int, raw: bytes | msgspec.Raw, where: str, is_in_recording: bool = False) -> Item:
    pair = wire.decode(raw, _PairFields, where)
    request = _RequestFields(pair.request)
    if _is_wrapped(pair.request):
        request = wire.decode(pair.request, _RequestFields, "request")
    if request.body == _NULL:
        return LeftOut("no_request")
    if not (request.url or request.path).partition("?")[0].endswith("/messages"):
        return LeftOut("not_a_message_call")
    named = {"onrecord-user": pair.user, "onrecord-conversation": pair.conversation}
    headers = _lowered(request.headers) | _lowered(dict(named))
    body, answer = _body(request.body), _answer(pair.response)
    return LoggedRequest(
        line, body, True, is_in_recording, headers, answer, _moment(pair.timestamp)
    )


def _answer(given: msgspec.Raw) -> LoggedResponse | None:
    if given == _NULL:
        return None
    response = (
        wire.decode(given, _ResponseFields, "response")
        if _is_wrapped(given)
        else _ResponseFields(given)
    )
    body, headers = _body(response.body), _lowered(response.headers)
    status = response.status or response.status_code
    if _EVENT_STREAM.match(body):
        return LoggedResponse(status or 200, headers | {"content-type": "text/event-stream"}, body)
    headers.pop("content-type", None)
    return LoggedResponse(status or _status_of(wire.decode_object(body, "response")), headers, body)


def _status_of(response: wire.Json) -> int:
    if response.get("type") == "error":
        raise InvalidInput('response: an error needs its status, as {"status": ..., "body": ...}.')
    if not isinstance(response.get("content"), list):
        raise InvalidInput("response: expected a message with `content`, or `status` and `body`.")
    return 200


def _is_wrapped(value: msgspec.Raw) -> bool:
    return memoryview(value)[0] == ord("{") and "body" in wire.fields(value)


def _body(value: msgspec.Raw) -> bytes:
    """A logged body's bytes: a JSON string holds them exactly; anything else is the JSON itself."""
    data = bytes(value)
    return wire.decode(data, str).encode() if data.startswith(b'"') else _as_sent(data)


def _as_sent(data: bytes) -> bytes:
    """Remove a file's indentation and line ends, which were never sent."""
    return msgspec.json.format(data, indent=-1) if b"\n" in data else data


def _lowered(headers: _Headers | None) -> dict[str, str]:
    return {
        name.lower(): ",".join(value) if isinstance(value, list) else str(value)
        for name, value in (headers or {}).items()
        if value is not None
    }


def _moment(timestamp: datetime | float | None) -> datetime | None:
    if isinstance(timestamp, float):
        timestamp = datetime.fromtimestamp(timestamp / (1000 if timestamp > 1e11 else 1), UTC)
    if timestamp and timestamp.year not in _YEARS:
        raise InvalidInput(f"timestamp: no call was made in the year {timestamp.year}.")
    return timestamp
