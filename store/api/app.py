"""The Starlette application: routes, error handlers and middleware."""

from functools import cache

from starlette.applications import Starlette
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from store.api import errors, monitoring, openapi, routes
from store.api.routing import ROUTES, Service, json_response
from store.context import wire
from store.upstream.files import FILES

# Routes are tried in order, and every turn takes one of these.
_HOT = (("POST", "/v1/conversations/{conversation_id}/runs"), ("POST", "/v1/messages"))
_CORS_REQUEST_HEADERS = (
    "authorization",
    "content-type",
    "idempotency-key",
    "last-event-id",
    "x-api-key",
)
_CORS_RESPONSE_HEADERS = (
    "onrecord-call-id",
    "onrecord-conversation-id",
    "onrecord-run-id",
    "retry-after",
    "x-should-retry",
)
_PREFLIGHT_SECONDS = 7200
_document = cache(lambda: wire.encode(openapi.document()))


def create_app(service: Service) -> Starlette:
    routes.load()
    ordered = sorted(ROUTES, key=lambda route: (route.method, route.path) not in _HOT)
    app = Starlette(
        routes=[
            Route(_pattern(each.path), each.respond, methods=[each.method]) for each in ordered
        ],
        exception_handlers=errors.HANDLERS,
    )
    for each in ROUTES:
        if each.passes_query and each.path.startswith(FILES):  # Where `AnthropicFoundry` looks.
            app.add_route(f"/foundry{each.path}", each.respond, methods=[each.method])
    app.add_route("/openapi.json", _openapi)
    app.router.redirect_slashes = False
    app.state.service = service
    app.add_middleware(monitoring.Timing)
    if origins := service.store.config.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            # An origin copied from an address bar has a slash that the browser will not send.
            allow_origins=[origin.lower().rstrip("/") for origin in origins],
            allow_methods=("GET", "POST", "PATCH", "DELETE"),
            allow_headers=_CORS_REQUEST_HEADERS,
            expose_headers=_CORS_RESPONSE_HEADERS,
            max_age=_PREFLIGHT_SECONDS,
        )
    return app


def _pattern(path: str) -> str:
    return path.replace("{model_or_arn}", "{model_or_arn:path}")  # An ARN holds a slash.


async def _openapi(request: Request) -> Response:
    return json_response(_document())
