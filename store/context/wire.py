"""JSON as it travels: decoding with errors that name the cause, and joining without re-encoding."""

import re
from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec

from store.errors import InvalidInput

Json = dict[str, Any]
T = TypeVar("T")

MAX_BODY_BYTES = 128 * 1024 * 1024
MAX_DEPTH = 200

# Escapes are consumed left to right, so "ud83d" after an escaped backslash is not taken for one.
_ESCAPE = re.compile(
    rb"\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})|\\.", re.IGNORECASE
)
_TOO_DEEP = f"JSON is nested more than {MAX_DEPTH} levels deep. Flatten it."

encode = msgspec.json.Encoder(decimal_format="string").encode
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_items = msgspec.json.Decoder(list[msgspec.Raw]).decode


def decode(data: bytes | msgspec.Raw, shape: type[T], where: str = "body") -> T:
    """Decode JSON into `shape`, or raise InvalidInput saying what is wrong and where."""
    try:
        return msgspec.json.decode(data, type=shape)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"{where}: {error}") from None
    except msgspec.DecodeError as error:
        raise InvalidInput(f"{where}: {_lone_surrogate(bytes(data)) or error}") from None
    except UnicodeDecodeError:
        raise InvalidInput(f"{where}: JSON must be encoded as UTF-8.") from None
    except RecursionError:
        raise InvalidInput(f"{where}: {_TOO_DEEP}") from None


def decode_object(data: bytes | msgspec.Raw, where: str = "body") -> Json:
    """Decode a JSON object of any shape, within the nesting limit."""
    value: Json = decode(data, dict, where)
    check_depth(value, where)
    return value


def check_depth(value: Json, where: str) -> None:
    level: list[Any] = [value]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) in (dict, list)
        ]
        if not level:
            return
    raise InvalidInput(f"{where}: {_TOO_DEEP}")


def fields(data: bytes | msgspec.Raw) -> dict[str, msgspec.Raw]:
    """Split an object that is known to be valid into its fields, each still in its own bytes."""
    return _decode_fields(data)


def items(data: bytes | msgspec.Raw) -> list[msgspec.Raw]:
    """Split an array that is known to be valid into its items, each still in its own bytes."""
    return _decode_items(data)


def plain(value: object) -> object:
    """A field's value, whether or not it is still in its own bytes."""
    return decode(value, object) if isinstance(value, msgspec.Raw) else value


def array(encoded: Iterable[bytes]) -> msgspec.Raw:
    return msgspec.Raw(b"[%b]" % b",".join(encoded))


def _lone_surrogate(data: bytes) -> str | None:
    # msgspec reports half a surrogate pair as truncated input, which sends people the wrong way.
    for escape in _ESCAPE.finditer(data):
        if escape[1]:
            return (
                f"the escape {escape[1].decode()} at byte {escape.start()} is a lone surrogate:"
                " half of a character, usually left by cutting a string. The API refuses it."
            )
    return None
