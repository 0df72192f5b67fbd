"""The errors of a cloud's own front door, in the terms of Anthropic's API."""

import msgspec

from store.context import wire
from store.context.lenient import as_text, dig
from store.context.wire import Json

_KINDS = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    408: "timeout_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}
# What Bedrock can send within a stream, each with the status that it would have outside one.
_STREAM_STATUS = {
    "validationexception": 400,
    "modeltimeoutexception": 408,
    "throttlingexception": 429,
    "serviceunavailableexception": 503,
}


def read(body: bytes, status: int | None) -> Json | None:
    """The `error` object for Bedrock's, Google's or Azure's error. None for any other body."""
    try:
        found = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        return None
    found = found[0] if isinstance(found, list) and found else found
    if dig(found, "error", "type"):
        return None
    message = dig(found, "error", "message") or dig(found, "message") or dig(found, "Message")
    if not as_text(message):
        return None
    code = dig(found, "error", "code")  # Within a stream, only this has Google's status.
    status = code if status in (None, 200) and isinstance(code, int) else status
    return {"type": _KINDS.get(status or 0, "api_error"), "message": message}


def stream_error(exception: str, detail: bytes | str) -> bytes:
    """The data of an `error` event, for an exception in Bedrock's stream."""
    status = _STREAM_STATUS.get(exception.lower(), 500)
    body = detail if isinstance(detail, bytes) else wire.encode({"message": detail})
    error = read(body, status) or {"type": _KINDS.get(status, "api_error"), "message": exception}
    details = {"details": {"error_code": exception}} if exception else {}
    return wire.encode({"type": "error", "error": error | details})
