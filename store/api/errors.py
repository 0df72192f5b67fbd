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


async def log_refusal(request: Request, error: OnRecordError) -> None:
    """Log a known caller's refusal under the route's template, since a path can hold content."""
    caller = getattr(request.state, "caller", None)
    if caller is not None and caller.tenant:
        asked = f"{request.method} {request.scope['route'].path}"
        store = request.app.state.service.store
        await refusal_log.record(store, caller, error, asked, request.path_params.values())


async def handle(request: Request, error: Exception) -> Response:
    if isinstance(error, OnRecordError):
        await log_refusal(request, error)
        return answer(error)
    if isinstance(error, ClientDisconnect):
        return answer(InvalidInput("The connection closed before the request was complete."))
    if isinstance(error, HTTPException):
        where = f"{request.method} {request.scope['path'][:200]!r}"
        response = answer(NotFound(f"There is no route for {where}. See /openapi.json."))
        response.status_code = error.status_code
        response.headers.update(error.headers or {})
        return response
    return answer(OnRecordError("OnRecord failed unexpectedly. Its log has the details."))


HANDLERS = dict.fromkeys((OnRecordError, ClientDisconnect, HTTPException, Exception), handle)
