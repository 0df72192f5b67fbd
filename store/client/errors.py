"""What the client raises, by what the caller would do about it."""

import msgspec


class OnRecordError(Exception):
    """The base of every error that the client raises."""


class ConnectionFailed(OnRecordError):
    """No answer came, retries included. A write may still have taken effect."""


class ApiError(OnRecordError):
    """The service answered with an error. Branch on `code` where there is one."""

    def __init__(self, status: int, kind: str, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.type = kind  # Empty if the answer was not OnRecord's own, but a proxy's, say.
        self.code = code
        self.retry_after: float | None = None


class InvalidRequest(ApiError):
    """400."""


class Unauthenticated(ApiError):
    """401."""


class Forbidden(ApiError):
    """403."""


class NotFound(ApiError):
    """404, which is also the answer for someone else's id."""


class Conflict(ApiError):
    """409: the conversation is not in a state to take the request."""


class Erased(ApiError):
    """410."""


class TooLarge(ApiError):
    """413."""


class LimitReached(ApiError):
    """429: a budget or a concurrency limit."""


class ServerError(ApiError):
    """500 and above."""


_BY_STATUS: dict[int, type[ApiError]] = {
    400: InvalidRequest,
    401: Unauthenticated,
    403: Forbidden,
    404: NotFound,
    409: Conflict,
    410: Erased,
    413: TooLarge,
    429: LimitReached,
}
_STATUS_IN_STREAM = {"authentication_error": 401, "not_found_error": 404, "erased_error": 410}


class _Details(msgspec.Struct):
    error_code: str | None = None


class _Error(msgspec.Struct):
    type: str
    message: str
    details: _Details | None = None


class _Answer(msgspec.Struct):
    error: _Error


def from_answer(body: bytes, status: int | None = None) -> ApiError:
    """The error in an answer's body. One in an event has no status of its own."""
    try:
        error = msgspec.json.decode(body, type=_Answer).error
    except (msgspec.DecodeError, UnicodeDecodeError):
        error = _Error("", f"HTTP {status}: {body[:200].decode(errors='replace')!r}")
    status = status or _STATUS_IN_STREAM.get(error.type, 500)
    kind = _BY_STATUS.get(status, ServerError if status >= 500 else ApiError)
    return kind(status, error.type, error.message, (error.details or _Details()).error_code)
