"""The OpenAPI document, made from the route table."""

import inspect
import re
import types
import typing
from importlib.metadata import version
from typing import Any

import msgspec

from store.api.errors import ErrorAnswer
from store.api.event_shapes import DisplayEvent, FullEvent
from store.api.routing import ROUTES, Route
from store.context.wire import Json

EVENTS = {"FullEvent": FullEvent, "DisplayEvent": DisplayEvent}  # A run's, in each form.
_SCHEMAS = "#/components/schemas/"
_TEXT = {"type": "string"}
_DESCRIPTION = (
    "Stores Claude conversations, and what the model saw of them. Send a key or a user token in"
    " `Authorization: Bearer` or `x-api-key`. Where an answer has two shapes, the second is the"
    " display form, which is all that a user token gets. Someone else's id is a 404."
)
_ERRORS = {
    "400": "The request is malformed. The message names the field.",
    "401": "The key or token is missing, revoked or expired.",
    "403": "The caller's role may not do this.",
    "404": "The caller has nothing with that id.",
    "409": "The present state does not allow it. `details.error_code` says why.",
    "410": "The content has been erased.",
    "413": "The request, or the conversation with it, is too large.",
    "429": "A limit is reached. `retry-after` is set where a short wait may help.",
    "503": "The database is away. The same request may succeed later.",
    "default": "Any other error. The gateway passes on the model API's own.",
}
_ONLY_ON_WRITES = ("413", "429")
_IDEMPOTENCY_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "For 24 hours, the same request with the same key takes effect once.",
    "schema": _TEXT | {"minLength": 1, "maxLength": 255},
}


def document() -> Json:
    used = (shape for route in ROUTES for shape in (route.body, route.query, route.answer))
    wanted = (ErrorAnswer, *used, *EVENTS.values())
    shapes = [each for shape in wanted if shape for each in _alternatives(shape)]
    found, components = msgspec.json.schema_components(shapes, ref_template=_SCHEMAS + "{name}")
    schemas = dict(zip(shapes, found, strict=True))
    for name, union in EVENTS.items():
        components[name] = {"oneOf": [schemas[each] for each in _alternatives(union)]}
    paths: dict[str, Json] = {}
    for route in ROUTES:
        operation = _operation(route, schemas, components)
        paths.setdefault(route.path, {})[route.method.lower()] = operation
    # A query's fields have become parameters, so nothing refers to the query itself.
    queries = {_name(schemas[route.query]) for route in ROUTES if route.query}
    queries -= {_name(schemas[route.answer]) for route in ROUTES if route.answer in schemas}
    return {
        "openapi": "3.1.0",
        "info": {"title": "OnRecord", "version": version("onrecord"), "description": _DESCRIPTION},
        "paths": paths,
        "components": {
            "schemas": {name: each for name, each in components.items() if name not in queries},
            "responses": {
                status: {"description": text, "content": _json(ErrorAnswer, schemas)}
                for status, text in _ERRORS.items()
            },
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer"},
                "apiKey": {"type": "apiKey", "in": "header", "name": "x-api-key"},
            },
        },
    }


def _operation(route: Route, schemas: dict[Any, Json], components: Json) -> Json:
    summary, _, description = (inspect.getdoc(route.handler) or "").partition("\n\n")
    roles = f"Roles: {', '.join(sorted(route.roles))}." if route.roles else "Needs no key."
    media: Json = {
        name: {"schema": {"description": text}} for name, text in route.other_media.items()
    }
    if "text/event-stream" in media and "user" in route.roles:
        # OpenAPI 3.1 has no word for the data of each event.
        forms = [{"$ref": _SCHEMAS + name} for name in EVENTS]
        media["text/event-stream"]["x-event-data"] = {"anyOf": forms}
    content = (_json(route.answer, schemas) if route.answer else {}) | media
    responses: Json = {"200": {"description": summary, "content": content}} if content else {}
    for status in _ERRORS if route.roles else ("default",):
        if route.method != "GET" or status not in _ONLY_ON_WRITES:
            responses[status] = {"$ref": f"#/components/responses/{status}"}
    operation = {
        "operationId": route.handler.__name__,
        "summary": summary,
        "description": f"{description}\n\n{roles}".strip(),
        "tags": [route.handler.__module__.rpartition(".")[2]],
        "parameters": _parameters(route, schemas, components),
        "security": [{"bearer": []}, {"apiKey": []}] if route.roles else [],
        "responses": responses,
    }
    if route.body:
        is_required = bool(components[_name(schemas[route.body])]["required"])
        operation["requestBody"] = {"required": is_required, "content": _json(route.body, schemas)}
    elif route.raw_body:
        content = {name: {"schema": schema} for name, schema in route.raw_body.items()}
        operation["requestBody"] = {"required": True, "content": content}
    return operation


def _parameters(route: Route, schemas: dict[Any, Json], components: Json) -> list[Json]:
    found: list[Json] = [
        {"name": name, "in": "path", "required": True, "schema": _TEXT}
        for name in re.findall(r"{(\w+)", route.path)
    ]
    if route.query:
        query = components[_name(schemas[route.query])]
        found += [
            {"name": name, "in": "query", "required": name in query["required"]}
            | {"schema": _without_null(schema)}
            for name, schema in query["properties"].items()
        ]
    found += [
        {"name": name, "in": "header", "description": text, "schema": _TEXT}
        for name, text in route.headers.items()
    ]
    return [*found, _IDEMPOTENCY_KEY] if route.is_repeatable else found


def _json(shape: Any, schemas: dict[Any, Json]) -> Json:
    found = [schemas[each] for each in _alternatives(shape)]
    return {"application/json": {"schema": found[0] if len(found) == 1 else {"anyOf": found}}}


def _alternatives(shape: Any) -> tuple[Any, ...]:
    """A union's members, or the type alone. msgspec describes no union of untagged structs."""
    is_union = typing.get_origin(shape) in (typing.Union, types.UnionType)
    return typing.get_args(shape) if is_union else (shape,)


def _name(reference: Json) -> str:
    return str(reference.get("$ref", "")).removeprefix(_SCHEMAS)


def _without_null(schema: Json) -> Json:
    """The schema without its null: in a query string, an optional parameter is left out."""
    others = [each for each in schema.get("anyOf", ()) if each != {"type": "null"}]
    rest = {name: value for name, value in schema.items() if value is not None}
    if len(others) == 1:
        del rest["anyOf"]
        return dict(others[0]) | rest
    return rest
