"""What can go wrong, by what the caller would do about it.

A message gives the fact and the way out. `status` and `kind` follow Anthropic's error conventions.
"""


class OnRecordError(Exception):
    status = 500
    kind = "api_error"

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code


class InvalidInput(OnRecordError):
    status = 400
    kind = "invalid_request_error"


class Unauthenticated(OnRecordError):
    status = 401
    kind = "authentication_error"


class Forbidden(OnRecordError):
    status = 403
    kind = "permission_error"


class NotFound(OnRecordError):
    status = 404
    kind = "not_found_error"


class Conflict(OnRecordError):
    """The request is well formed, but the conversation is not in a state to take it."""

    status = 409
    kind = "conflict_error"


class Erased(OnRecordError):
    status = 410
    kind = "erased_error"


class TooLarge(OnRecordError):
    status = 413
    kind = "request_too_large"


class LimitReached(OnRecordError):
    status = 429
    kind = "rate_limit_error"

    def __init__(self, message: str, *, code: str, retry_after: int | None = None) -> None:
        super().__init__(message, code=code)
        self.retry_after = retry_after


class UpstreamError(OnRecordError):
    """The model API failed a request that was not part of a run."""

    status = 502


class UpstreamRefusal(UpstreamError):
    """The model API answered such a request with an error of its own."""

    def __init__(self, status: int, kind: str, message: str) -> None:
        super().__init__(f"The model API answered {status}: {message}", code=kind)
        self.answer = status, kind, message


class Unavailable(OnRecordError):
    """The database cannot be reached for now; the same request may succeed later."""

    status = 503
    kind = "overloaded_error"


class Corrupt(OnRecordError):
    """Stored data does not match the digest taken when it was written."""


class Misconfigured(OnRecordError):
    """The operator has to change a setting."""
