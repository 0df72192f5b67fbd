"""Times, ids and bodies, in the forms that databases and loggers write them."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from typing import Any

import msgspec
from dateutil import parser

from store.context import wire
from store.errors import InvalidInput
from store.ingest.readers.reader import IgnoredFields, LoggedResponse

Fields = dict[str, msgspec.Raw]
Headers = Mapping[str, str | int | list[str] | None]

NULL = msgspec.Raw(b"null")
# Names of fields, without case and punctuation.
USER = ("user", "userid", "enduser", "enduserid")
_CONVERSATION = ("conversation", "conversationid", "chatid", "threadid", "session", "sessionid")
_TIME = ("timestamp", "startedat", "starttime", "createdat", "created", "time", "ts", "date")

_EVENT_STREAM = re.compile(rb"\s*(event:|data:|:)")
_YEARS = range(1974, 5000)  # Within these, seconds cannot be taken for milliseconds.
_NUMBER = re.compile(r"\d{9,}(\.\d+)?")
_COMPACT = re.compile(r"\d{14}")  # 20260305100000. As milliseconds, it would be centuries away.
_PLAIN_MONTH = re.compile(r"\d{4}|.*(jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)", re.IGNORECASE)
# dateutil would read JavaScript's "GMT+0100" as POSIX does, with the sign reversed.
_BESIDE_OFFSET = re.compile(r"(GMT|UTC)(?=[+-])|(?<=[+-]\d{4}) (\(.*\)|[A-Z]+)$|\[.*\]$")
_PERSON = re.compile(r"user(?!agent)|customer|account|e?mail|owner|person|member|^uid$")


def moment(value: object, where: str = "timestamp") -> datetime | None:
    """A time as text, or as seconds to nanoseconds since 1970. Without a zone it is in UTC."""
    value = _unwrapped(value)
    if value is None or value == "":
        return None
    found = None
    with suppress(ValueError, ArithmeticError, OSError):
        found = _parsed(value.strip() if isinstance(value, str) else value)
    if found is None or found.year not in _YEARS:
        raise InvalidInput(
            f"{where}: {value!r:.60} is not a whole date of the years {_YEARS[0]} to"
            f" {_YEARS[-1]}, with its year first or its month named, and any zone as an offset."
            " Write it like 2026-03-05T10:00:00+01:00."
        )
    return found if found.tzinfo else found.replace(tzinfo=UTC)


def identifier(value: object, where: str) -> str:
    """An id as text. A spreadsheet or a data frame writes the number 17 as 17.0."""
    value = _unwrapped(value)
    if type(value) is float and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    if value is None or type(value) in (str, int):
        return "" if value is None else str(value)
    raise InvalidInput(f"{where}: an id must be a string or a whole number.")


def take_id(fields: Fields, names: Iterable[str]) -> str:
    """Remove the fields with these names, and give the id that they agree on."""
    found = {name: identifier(value, name) for name, value in take(fields, names).items()}
    if len(given := set(found.values()) - {""}) > 1:
        raise InvalidInput(f"{' and '.join(found)} differ. Keep the one that is meant.")
    return given.pop() if given else ""


def take_conversation(fields: Fields) -> str:
    """Remove the first field that names a conversation. A session, being wider, comes last."""
    return next(filter(None, (take_id(fields, [name]) for name in _CONVERSATION)), "")


def take_time(fields: Fields) -> datetime | None:
    """Remove the first field that holds a time, and give that."""
    for wanted in _TIME:
        for name, value in take(fields, [wanted]).items():
            if found := moment(value, name):
                return found
    return None


def take(fields: Fields, names: Iterable[str]) -> dict[str, Any]:
    """Remove and decode the fields with these names, in any spelling."""
    found = [name for name in fields if _plain(name) in names]
    return {name: wire.decode(fields.pop(name), object, name) for name in found}


def ignored(fields: Fields, user: str) -> list[IgnoredFields]:
    """Note the fields that are left over. Refuses one that may say whose the record is."""
    names = [name for name, value in fields.items() if value != NULL]
    for name in [] if user else names:
        inner = wire.fields(fields[name]) if is_object(fields[name]) else {}
        for path in [name, *(f"{name}.{each}" for each in inner)]:
            if _PERSON.search(_plain(path.rpartition(".")[2])):
                raise InvalidInput(
                    f"`{path:.80}` may say whose this is. Give that as `user`, or remove it."
                )
    return [IgnoredFields([name[:80] for name in names])] if names else []


def is_object(value: msgspec.Raw) -> bool:
    return memoryview(value)[0] == ord("{")


def body(value: msgspec.Raw) -> bytes:
    """A logged body's bytes: a JSON string holds them exactly; anything else is the JSON itself."""
    data = bytes(value)
    return wire.decode(data, str).encode() if data.startswith(b'"') else as_sent(data)


def as_sent(data: bytes) -> bytes:
    """Remove a file's indentation and line ends, which were never sent."""
    return msgspec.json.format(data, indent=-1) if b"\n" in data else data


def lowered(headers: Headers | None) -> dict[str, str]:
    return {
        name.lower(): ",".join(value) if isinstance(value, list) else str(value)
        for name, value in (headers or {}).items()
        if value is not None
    }


def is_message_call(url: str) -> bool:
    return url.partition("?")[0].endswith("/messages")


def response(
    data: bytes, status: int | None = None, headers: Headers | None = None
) -> LoggedResponse:
    """A response from its body, which is a message, an error or an event stream."""
    kept = lowered(headers)
    if _EVENT_STREAM.match(data):
        return LoggedResponse(status or 200, kept | {"content-type": "text/event-stream"}, data)
    kept.pop("content-type", None)
    return LoggedResponse(status or _status_of(wire.decode_object(data, "response")), kept, data)


def _status_of(message: wire.Json) -> int:
    if message.get("type") == "error":
        raise InvalidInput('response: an error needs its status, as {"status": ..., "body": ...}.')
    if not isinstance(message.get("content"), list):
        raise InvalidInput("response: expected a message with `content`, or `status` and `body`.")
    return 200


def _parsed(value: object) -> datetime | None:
    if _COMPACT.fullmatch(str(value)):
        return datetime.strptime(str(value), "%Y%m%d%H%M%S").replace(tzinfo=UTC)
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        value = float(value)
    if isinstance(value, int | float):
        unit = next((1000**power for power in (3, 2, 1) if value > 1e8 * 1000**power), 1)
        return datetime.fromtimestamp(value / unit, UTC)
    if not (isinstance(value, str) and _PLAIN_MONTH.match(value)):
        return None
    with suppress(ValueError):
        return msgspec.convert(value, datetime)  # RFC 3339, a hundred times faster.
    # dateutil fills in what is missing, so only a whole date comes out the same both times.
    first, second = (
        parser.parse(_BESIDE_OFFSET.sub("", value), default=default, tzinfos=_zone)
        for default in (datetime(2000, 1, 1, tzinfo=UTC), datetime(2004, 3, 3, tzinfo=UTC))
    )
    return first if first == second else None


def _zone(name: str | None, offset: int | None) -> timezone:
    if name and offset is None:
        raise ValueError("An abbreviation such as CST names several zones.")
    return timezone(timedelta(seconds=offset or 0))


def _unwrapped(value: object) -> object:
    """The value within MongoDB's {"$date": ...}, {"$oid": ...} and the like."""
    while isinstance(value, dict) and len(value) == 1 and next(iter(value)).startswith("$"):
        (value,) = value.values()
    return value


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
