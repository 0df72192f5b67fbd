"""The one place where errors become HTTP, in the shape that Anthropic's API uses."""

from typing import Literal

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from store.access import refusal_log
from store.api.routing import json_response
from store.context import wire
from store.errors import InvalidInput, LimitReached, NotFound, OnRecordError

_BEDROCK_ERRORS = {
    400: "ValidationException",
    401: "UnrecognizedClientException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    413: "ValidationException",
    429: "ThrottlingException",
    503: "ServiceUnavailableException",
    504: "ModelTimeoutException",
}
# What a path begins with when a client's base URL is wrong, and what is wrong with it.
_WRONG_BASES = {
    "/messages": "The path lacks `/v1`. This client adds none, so end its base URL with `/v1`.",
    "/v1/v1/": "The path has `/v1` twice. This client adds it, so leave it out of its base URL.",
    "/model/": "A Bedrock client's base URL ends with `/bedrock`.",
    "/projects/": "A Vertex client's base URL ends with `/vertex`.",
    "/vertex/v1/": "A Vertex client's base URL ends with `/vertex`, without `/v1`.",
    "/foundry/anthropic/": "A Foundry client's base URL ends with `/foundry`.",
}


class Details(msgspec.Struct):
    error_code: str


class Error(msgspec.Struct, omit_defaults=True):
    type: str
    message: str
    details: Details | None = None


class ErrorAnswer(msgspec.Struct):
    type: Literal["error"]
    error: Error


def body(error: OnRecordError) -> ErrorAnswer:
    details = Details(error.code) if error.code else None
    return ErrorAnswer("error", Error(error.kind, str(error), details))


def answer(error: OnRecordError) -> Response:
    headers = {}
    if isinstance(error, LimitReached) and error.retry_after is not None:
        headers["retry-after"] = str(error.retry_after)
    elif error.status < 500:
        headers["x-should-retry"] = "false"  # Anthropic's SDKs would retry a 409 or a 429.
    return json_response(wire.encode(body(error)), error.status, headers)


def for_client(path: str, response: Response) -> Response:
    """One of OnRecord's own errors, with what boto3 looks for added if it is a Bedrock client's."""
    if not path.startswith("/bedrock/"):
        return response
    error = wire.decode_object(bytes(response.body))
    response.body = wire.encode(error | {"message": error["error"]["message"]})
    response.headers["content-length"] = str(len(response.body))
    kind = _BEDROCK_ERRORS.get(response.status_code, "InternalServerException")
    response.headers["x-amzn-errortype"] = kind
    return response


async def log_refusal(request: Request, error: OnRecordError) -> None:
    """Log a known caller's refusal under the route's template, since a path can hold content."""
    caller = getattr(request.state, "caller", None)
    if caller is not None and caller.tenant:
        asked = f"{request.method} {request.scope['route'].path}"
        store = request.app.state.service.store
        await refusal_log.record(store, caller, error, asked, request.path_params.values())


async def handle(request: Request, error: Exception) -> Response:
    return for_client(request.scope["path"], await _answer_to(request, error))


async def _answer_to(request: Request, error: Exception) -> Response:
    if isinstance(error, OnRecordError):
        await log_refusal(request, error)
        return answer(error)
    if isinstance(error, ClientDisconnect):
        return answer(InvalidInput("The connection closed before the request was complete."))
    if isinstance(error, HTTPException):
        path = request.scope["path"]
        hints = (hint for start, hint in _WRONG_BASES.items() if path.startswith(start))
        where, hint = f"{request.method} {path[:200]!r}", next(hints, "See /openapi.json.")
        response = answer(NotFound(f"There is no route for {where}. {hint}"))
        response.status_code = error.status_code
        response.headers.update(error.headers or {})
        return response
    return answer(OnRecordError("OnRecord failed unexpectedly. Its log has the details."))


HANDLERS = dict.fromkeys((OnRecordError, ClientDisconnect, HTTPException, Exception), handle)
