"""Requests of the Message Batches API with their results, matched by `custom_id`."""

from collections.abc import Iterable, Iterator
from posixpath import dirname
from typing import Literal

import msgspec

from store.context import wire
from store.context.lenient import as_text, dig
from store.errors import InvalidInput
from store.ingest.readers import values
from store.ingest.readers.reader import BadRecord, Item, LeftOut, LoggedRequest, Reader, Record
from store.ingest.readers.values import NULL

_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "timeout_error": 504,
    "overloaded_error": 529,
}
_NO_PARTNER = "no {} in this import has this custom_id. Import a batch's two files together."
_SEVERAL = "several batches use this custom_id. Give each a folder, or import one at a time."


class _BatchResult(msgspec.Struct):
    type: Literal["succeeded", "errored", "canceled", "expired"]
    message: msgspec.Raw = NULL
    error: msgspec.Raw = NULL


def _accepts(record: Record) -> bool:
    return record.has("custom_id", "params") or record.has("custom_id", "result")


def _group(record: Record) -> str:
    return "#" + values.take_id(dict(record.fields), ["customid"])


def _read(records: Iterable[Record]) -> Iterator[Item]:
    """An id is unique only within its batch, so where it recurs the folders tell them apart."""
    found = list(records)
    batches: dict[str, list[Record]] = {}
    is_one_batch = all(len(_distinct(found, name)) <= 1 for name in ("params", "result"))
    for record in found:
        batches.setdefault("" if is_one_batch else dirname(record.file), []).append(record)
    for batch in batches.values():
        try:
            yield from _call(_distinct(batch, "params"), _distinct(batch, "result"))
        except InvalidInput as error:
            yield from (BadRecord(record.file, record.line, str(error)) for record in batch)


def _distinct(records: list[Record], name: str) -> list[Record]:
    having = (record for record in reversed(records) if record.has(name))
    return list({values.body(record.fields[name]): record for record in having}.values())


def _call(requests: list[Record], results: list[Record]) -> list[Item]:
    if len(requests) > 1 or len(results) > 1:
        raise InvalidInput(_SEVERAL)
    if not results:
        raise InvalidInput(_NO_PARTNER.format("result"))
    result = wire.decode(results[0].fields["result"], _BatchResult, "result")
    answer = None
    if result.type == "succeeded":
        answer = values.response(values.body(result.message))
    elif result.type == "errored":
        error = wire.decode_object(result.error, "result.error")
        kind = as_text(dig(error, "error", "type") or error.get("type"))
        answer = values.response(values.body(result.error), _STATUSES.get(kind, 500))
    if not requests:
        if answer:
            raise InvalidInput(_NO_PARTNER.format("request"))
        return [LeftOut("no_request")]
    record = requests[0]
    rest = {
        name: value
        for name, value in (results[0].fields | record.fields).items()
        if name not in ("custom_id", "params", "result")
    }
    entry = LoggedRequest(
        file=record.file,
        line=record.line,
        body=values.body(record.fields["params"]),
        is_call=answer is not None,  # One that expired or was cancelled reached no model.
        answer=answer,
        user=values.take_id(rest, values.USER),
        conversation=values.take_conversation(rest),
        started_at=values.take_time(rest),
    )
    return [*values.ignored(rest, entry.user), entry]


READER = Reader("batch requests with their results", _accepts, _read, _group)
