"""Bedrock's model invocation logs, with the files in which it keeps bodies over 100 KB."""

import re
from collections.abc import Iterable, Iterator

import msgspec

from store.context import wire
from store.context.lenient import as_text
from store.context.platforms.base import Address
from store.context.responses import sse
from store.context.responses.exchange import error_body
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
from store.ingest.readers.values import NULL

_BODY_FILE = re.compile(r"(?:^|/)data/([^/]+)_(input|output)\.json(\.gz)?$")
_PERMISSION_CHECK = "amazon-bedrock-logs-permission-check"
_STATUSES = {
    "ValidationException": 400,
    "ServiceQuotaExceededException": 400,
    "AccessDeniedException": 403,
    "ResourceNotFoundException": 404,
    "ModelTimeoutException": 408,
    "ModelErrorException": 424,
    "ThrottlingException": 429,
    "ModelNotReadyException": 429,
    "InternalServerException": 500,
    "ServiceUnavailableException": 503,
}


class _Invocation(msgspec.Struct, rename="camel"):
    timestamp: object
    request_id: str
    operation: str
    model_id: str
    region: str = ""
    input: values.Fields | None = None
    output: values.Fields | None = None
    error_code: str | None = None
    request_metadata: values.Fields | None = None


def _accepts(record: Record) -> bool:
    is_log = bytes(record.fields.get("schemaType", b"")) == b'"ModelInvocationLog"'
    return is_log or bool(_BODY_FILE.search(record.file)) or record.file.endswith(_PERMISSION_CHECK)


def _group(record: Record) -> str:
    found = _BODY_FILE.search(record.file)
    return found[1] if found else values.take_id(dict(record.fields), ["requestid"])


def _read(records: Iterable[Record]) -> Iterator[Item]:
    logs: list[Record] = []
    files: dict[str, dict[str, list[bytes]]] = {"input": {}, "output": {}}
    for record in records:
        if found := _BODY_FILE.search(record.file):
            files[found[2]].setdefault(record.file, []).append(record.data)
        elif record.file.endswith(_PERMISSION_CHECK):
            yield LeftOut("not_a_conversation")
            return
        else:
            logs.append(record)
    if not logs:
        raise InvalidInput("the log record that this body belongs to is not in this import.")
    bodies = {side: next(iter(found.values()), []) for side, found in files.items()}
    for record in logs:
        try:
            yield from _call(record, record.decode(_Invocation), bodies)
        except InvalidInput as error:
            yield BadRecord(record.file, record.line, str(error))


def _call(record: Record, log: _Invocation, bodies: dict[str, list[bytes]]) -> list[Item]:
    if log.operation.startswith("Converse") and "anthropic." in log.model_id:
        raise InvalidInput(
            "Bedrock rewrites a Converse request, so the log does not show what the model was"
            " sent. Only InvokeModel calls can be imported."
        )
    if not log.operation.startswith("InvokeModel"):
        return [LeftOut("not_a_message_call")]
    request = _parts(log.input, "input", bodies)
    if not request:
        return [LeftOut("no_request")]
    body = values.as_sent(request[0])
    if not wire.decode(body, values.Fields, "input").keys() >= {"anthropic_version", "messages"}:
        return [LeftOut("not_a_message_call")]
    is_stream = log.operation.endswith("Stream")
    labels = dict(log.request_metadata or {})
    entry = LoggedRequest(
        file=record.file,
        line=record.line,
        body=body,
        is_call=True,
        address=Address("bedrock", log.model_id, is_stream, log.region),
        answer=_answer(log, _parts(log.output, "output", bodies), is_stream),
        user=values.take_id(labels, values.USER),
        conversation=values.take_conversation(labels),
        started_at=values.moment(log.timestamp),
    )
    rest = {f"requestMetadata.{name}": value for name, value in labels.items()}
    return [*values.ignored(rest, entry.user), entry]


def _parts(given: values.Fields | None, side: str, bodies: dict[str, list[bytes]]) -> list[bytes]:
    """A body, or the events of a stream."""
    given = given or {}
    if (inline := given.get(f"{side}BodyJson", NULL)) != NULL:
        data = values.body(inline)
        is_list = data.startswith(b"[")
        return list(map(bytes, wire.decode(data, list[msgspec.Raw], side))) if is_list else [data]
    if (path := given.get(f"{side}BodyS3Path", NULL)) != NULL and not bodies[side]:
        raise InvalidInput(
            f"its {side} is in {bytes(path).decode(errors='replace'):.400}. Import the log"
            " together with its `data` folder."
        )
    return bodies[side]


def _answer(log: _Invocation, parts: list[bytes], is_stream: bool) -> LoggedResponse | None:
    headers = {"x-amzn-requestid": log.request_id}
    if not parts:
        status = _STATUSES.get(log.error_code or "")
        error = error_body("api_error", log.error_code or "")
        return LoggedResponse(status, headers, error) if status else None
    if not is_stream:
        return values.response(values.as_sent(parts[0]), headers=headers)
    events = (
        sse.frame(as_text(wire.decode_object(part, "output").get("type")), msgspec.Raw(part))
        for part in map(values.as_sent, parts)
    )
    return values.response(b"".join(events), headers=headers)


READER = Reader("Bedrock's invocation logs", _accepts, _read, _group)
