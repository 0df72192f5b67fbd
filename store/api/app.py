"""Putting the service together."""

from functools import cache

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from store.api import cors, errors, monitoring, openapi, routes
from store.api.routing import ROUTES, Service, json_response
from store.context import wire

# Routes are tried in order, and every turn takes one of these.
_HOT = (("POST", "/v1/conversations/{conversation_id}/runs"), ("POST", "/v1/messages"))
_document = cache(lambda: wire.encode(openapi.document()))


def create_app(service: Service) -> Starlette:
    routes.load()
    ordered = sorted(ROUTES, key=lambda route: (route.method, route.path) not in _HOT)
    app = Starlette(
        routes=[Route(each.path, each.respond, methods=[each.method]) for each in ordered],
        exception_handlers=errors.HANDLERS,
    )
    app.add_route("/openapi.json", _describe)
    app.router.redirect_slashes = False
    app.state.service = service
    app.add_middleware(monitoring.Timing)
    cors.install(app, service.store.config)
    return app


async def _describe(request: Request) -> Response:
    return json_response(_document())
