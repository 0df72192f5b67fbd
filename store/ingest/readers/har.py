"""HAR files, as browsers, proxies and test recorders write them. Each entry is one record."""

import base64
import gzip
import io
import zlib
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import Annotated

import msgspec

from store.context import wire
from store.errors import InvalidInput
from store.ingest.readers import values
from store.ingest.readers.reader import Item, LeftOut, LoggedRequest, Reader, Record


class _Header(msgspec.Struct):
    name: str
    value: str | int | list[str] | None = None


class _Content(msgspec.Struct):
    text: str | None = None
    encoding: str | None = None


class _HarRequest(msgspec.Struct, rename="camel"):
    method: str
    url: str
    headers: list[_Header] = []
    post_data: _Content | None = None


class _HarResponse(msgspec.Struct):
    status: Annotated[int, msgspec.Meta(le=599)] = 0  # Below 100 if none came.
    headers: list[_Header] = []
    content: _Content | None = None


class _HarEntry(msgspec.Struct, rename="camel"):
    started_date_time: str
    request: _HarRequest
    response: _HarResponse | None = None
    time: Annotated[float, msgspec.Meta(le=1e10)] | None = None  # Milliseconds.


def _read(records: Iterable[Record]) -> Iterator[Item]:
    for record in records:
        entry = record.decode(_HarEntry)
        request, response = entry.request, entry.response
        if request.method.upper() != "POST" or not values.is_message_call(request.url):
            yield LeftOut("not_a_message_call")
            continue
        if not (body := _bytes(request.post_data)):
            yield LeftOut("no_request")
            continue
        if "model" not in wire.decode(body, values.Fields, "request.postData"):
            yield LeftOut("not_a_message_call")  # Many other sites have a route of that name.
            continue
        answer = None
        # A browser often saves no body of a stream. What came back is then unknown.
        if response and response.status >= 100:
            data = _bytes(response.content)
            if data or response.status != 200:
                answer = values.response(data, response.status, _headers(response.headers))
        headers = _headers(request.headers)
        started_at = values.moment(entry.started_date_time, "startedDateTime")
        yield LoggedRequest(
            file=record.file,
            line=record.line,
            body=body,
            is_call=True,
            headers=headers,
            answer=answer,
            user=headers.get("onrecord-user", ""),
            conversation=headers.get("onrecord-conversation", ""),
            started_at=started_at,
            ended_at=started_at and started_at + timedelta(milliseconds=max(entry.time or 0, 0)),
        )


def _headers(headers: list[_Header]) -> dict[str, str]:
    found: dict[str, list[str]] = {}
    for header in headers:
        for name, value in values.lowered({header.name: header.value}).items():
            found.setdefault(name, []).append(value)
    return values.lowered(found)


def _bytes(content: _Content | None) -> bytes:
    if content is None or not content.text:
        return b""
    text = content.text
    if content.encoding != "base64":
        return text.encode()
    # Polly.JS writes a list of chunks, and leaves them compressed.
    chunks = wire.decode(text.encode(), list[str], "content.text") if text[0] == "[" else [text]
    try:
        data = b"".join(map(base64.b64decode, chunks))
        if data.startswith(b"\x1f\x8b"):
            return gzip.open(io.BytesIO(data)).read(wire.MAX_BODY_BYTES)
    except (ValueError, OSError, EOFError, zlib.error) as error:
        raise InvalidInput(f"content.text: {error}") from None
    return data


READER = Reader("HAR files", lambda record: record.has("startedDateTime", "request"), _read)
