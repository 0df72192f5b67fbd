"""Request bodies, and an application's own log of requests with their responses."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Annotated, NamedTuple

import msgspec
from anthropic.types.beta.message_create_params import MessageCreateParamsStreaming

from store.context import wire
from store.errors import InvalidInput
from store.ingest.readers import values
from store.ingest.readers.reader import (
    BadRecord,
    Item,
    LeftOut,
    LoggedRequest,
    LoggedResponse,
    Reader,
    Record,
)
from store.ingest.readers.values import NULL, Fields

_OF_A_REQUEST = {
    *MessageCreateParamsStreaming.__annotations__,
    *("temperature", "top_p", "top_k", "output_format", "anthropic_version", "anthropic_beta"),
}
_ANSWER = re.compile(r"reply|answer|output(?!_config|_format)|completion|result|choices|response.")
_Status = Annotated[int, msgspec.Meta(ge=100, le=599)]


class _RequestFields(msgspec.Struct):
    body: msgspec.Raw
    path: str = "/v1/messages"
    url: str | None = None
    headers: values.Headers | None = None
    timestamp: object = None


class _ResponseFields(msgspec.Struct):
    body: msgspec.Raw = NULL
    body_raw: msgspec.Raw = NULL
    status: _Status | None = None
    status_code: _Status | None = None
    headers: values.Headers | None = None
    timestamp: object = None


class _LogFields(NamedTuple):
    """What a record says about the calls within it."""

    record: Record
    user: str = ""
    conversation: str = ""
    at: datetime | None = None
    is_in_recording: bool = False

    def within(self, fields: Fields) -> "_LogFields":
        """Remove the log's own fields, which override those further out."""
        return self._replace(
            user=values.take_id(fields, values.USER) or self.user,
            conversation=values.take_conversation(fields) or self.conversation,
            at=values.take_time(fields) or self.at,
        )


def read(records: Iterable[Record]) -> Iterator[Item]:
    for record in records:
        yield from _items(_LogFields(record), dict(record.fields))


def _items(context: _LogFields, fields: Fields) -> list[Item]:
    context = context.within(fields)
    if len(kinds := [name for name in ("exchanges", "request", "messages") if name in fields]) != 1:
        raise InvalidInput(
            f"expected one of exchanges, request and messages, and found {len(kinds)}."
        )
    if "exchanges" in fields:
        pairs = wire.decode(fields.pop("exchanges"), list[msgspec.Raw], "exchanges")
        found: list[Item] = [*values.ignored(fields, context.user)]
        for index, pair in enumerate(pairs):
            try:
                inner = wire.decode(pair, Fields, "pair")
                inner.pop("exchanges", None)
                found += _items(context._replace(is_in_recording=True), inner)
            except InvalidInput as error:
                record = context.record
                found.append(BadRecord(record.file, record.line, f"exchanges.{index}: {error}"))
        return found
    if "response" not in fields and (name := next(filter(_ANSWER.match, fields), "")):
        raise InvalidInput(f"`{name:.80}` may hold a reply. Give that as `response`, or remove it.")
    if "request" in fields:
        call = _call(context, _request(fields.pop("request")), fields.pop("response", NULL))
        user = call.user if isinstance(call, LoggedRequest) else "left out"
        return [*values.ignored(fields, user), call]
    return _body(context, fields)


def _body(context: _LogFields, fields: Fields) -> list[Item]:
    """A request's fields at the top of a record, with or without its `response`."""
    record, response = context.record, fields.pop("response", None)
    title = values.take_id(fields, ["title"])
    own = {name: fields.pop(name) for name in list(fields) if name in _OF_A_REQUEST}
    metadata = wire.fields(own["metadata"]) if values.is_object(own.get("metadata", NULL)) else {}
    if metadata.keys() - {"user_id"}:  # The API takes no other key, so this is the log's own.
        context = context._replace(user=context.user or values.take_id(metadata, values.USER))
        fields["metadata"] = own.pop("metadata")
    if response is None:
        context, times = _take_from_messages(context, own)
    is_whole = own == record.fields
    body = values.as_sent(record.data if is_whole else wire.encode(own))
    if response is not None:
        call = _call(context, _RequestFields(msgspec.Raw(body)), response)
        if isinstance(call, LoggedRequest):
            # Every request has these two. Without them, the log has only a part of what was sent.
            is_part = not own.keys() >= {"model", "max_tokens"}
            call = msgspec.structs.replace(call, is_rebuilt=is_part, title=title)
        return [*values.ignored(fields, context.user), call]
    history = LoggedRequest(
        file=record.file,
        line=record.line,
        body=body,
        user=context.user,
        conversation=context.conversation,
        title=title,
        started_at=context.at or max(filter(None, times), default=None),
        message_times=times,
    )
    return [*values.ignored(fields, context.user), history]


def _take_from_messages(
    context: _LogFields, own: Fields
) -> tuple[_LogFields, tuple[datetime | None, ...]]:
    """Remove the times and owners that a log has put on a history's messages."""
    messages, times = [], []
    for raw in wire.decode(own["messages"], list[msgspec.Raw], "messages"):
        fields = wire.fields(raw) if values.is_object(raw) else {}
        size, inner = len(fields), context._replace(at=None).within(fields)
        for name in ("user", "conversation"):
            if getattr(context, name) not in ("", getattr(inner, name)):
                raise InvalidInput(f"messages: these belong to more than one {name}.")
        context = inner._replace(at=context.at)
        messages.append(bytes(raw) if len(fields) == size else wire.encode(fields))
        times.append(inner.at)
    if any(times) or context.user or context.conversation:
        own["messages"] = wire.array(messages)
    return context, tuple(times)


def _request(given: msgspec.Raw) -> _RequestFields:
    if values.is_object(given) and {"body", "url"} & (fields := wire.fields(given)).keys():
        return wire.decode(wire.encode({"body": NULL} | fields), _RequestFields, "request")
    return _RequestFields(given)


def _call(context: _LogFields, request: _RequestFields, response: msgspec.Raw) -> Item:
    if not values.is_message_call(request.url or request.path):
        return LeftOut("not_a_message_call")
    if request.body == NULL:
        return LeftOut("no_request")
    headers = values.lowered(request.headers)
    answer, ended_at = _answer(response)
    return LoggedRequest(
        file=context.record.file,
        line=context.record.line,
        body=values.body(request.body),
        is_call=True,
        is_in_recording=context.is_in_recording,
        headers=headers,
        answer=answer,
        user=context.user or headers.get("onrecord-user", ""),
        conversation=context.conversation or headers.get("onrecord-conversation", ""),
        started_at=context.at or values.moment(request.timestamp, "request.timestamp"),
        ended_at=ended_at,
    )


def _answer(given: msgspec.Raw) -> tuple[LoggedResponse | None, datetime | None]:
    if given == NULL:
        return None, None
    response = _ResponseFields(given)
    if values.is_object(given) and {"body", "body_raw"} & wire.fields(given).keys():
        response = wire.decode(given, _ResponseFields, "response")
    body = values.body(response.body if response.body_raw == NULL else response.body_raw)
    answer = values.response(body, response.status or response.status_code, response.headers)
    return answer, values.moment(response.timestamp, "response.timestamp")


READER = Reader(
    "request bodies, alone or with their responses",
    lambda record: any(map(record.has, ("request", "exchanges", "messages"))),
    read,
)
