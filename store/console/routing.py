"""The table of pages. Each names its roles, and each post is checked, so none can be unguarded.

As with a route, a handler's signature says what it takes: `query` or `form` is decoded into its
annotated type, and any other parameter comes from the path.
"""

import typing
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import parse_qsl

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from store.access import access_log, disclosures, refusal_log
from store.api.routing import (
    AUDITORS,
    NoFields,
    RequestContext,
    Roles,
    Service,
    check_role,
    read_body,
    read_fields,
)
from store.console import cookies, rendering
from store.console.rendering import link
from store.conversations.conversations import ConversationSummary, summary
from store.errors import OnRecordError, Unauthenticated
from store.ledger.checkpoints import MAX_NOTE_LENGTH
from store.records import ids
from store.records.snapshot import Snapshot

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Response]])

HEADERS = {
    "content-security-policy": (
        "default-src 'none'; style-src 'self'; img-src 'self' data:; form-action 'self';"
        " base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "cache-control": "no-store",  # Erased content must not linger in a browser's cache.
}
_MAX_FORM_BYTES = 2 * MAX_NOTE_LENGTH  # A pasted checkpoint is the largest field.


@dataclass(slots=True)
class PageContext(RequestContext):
    """One request from a browser that is signed in."""

    frame: dict[str, Any]  # What the layout around every page needs.

    def render(self, template: str, **values: Any) -> Response:
        return rendering.render(template, self.frame | values)

    async def log(self, kind: str, snapshot: Snapshot, **detail: object) -> None:
        await access_log.record(self.store, self.caller, kind, detail, conversation=snapshot.id)

    async def scope(self, conversation_id: str | None) -> ConversationSummary | None:
        """The conversation, erased or not, to which a page is narrowed."""
        if conversation_id is None:
            return None
        conversation = ids.parse_conversation(conversation_id)
        row = (await self.store.read(self.caller, conversation, erased_too=True)).row
        if row.erased_at is None:
            disclosures.opened(conversation)
        return summary(row)


@dataclass(frozen=True, slots=True)
class PageRoute:
    method: str
    path: str
    roles: Roles  # With none, the handler is given the bare request.
    handler: Callable[..., Awaitable[Response]]
    query: Any
    form: Any

    async def respond(self, request: Request) -> Response:
        frame: dict[str, Any] = {"address": rendering.Address(request), "caller": None}
        try:
            response = await self._answer(request, frame)
        except Unauthenticated:
            back = str(frame["address"]) if self.method == "GET" else None
            response = redirect(link("sign-in", next=back if back != link() else None))
        except OnRecordError as error:
            if caller := frame["caller"]:
                store, asked = request.app.state.service.store, f"{self.method} {self.path}"
                scope = request.query_params.get("conversation", "")
                named = [*request.path_params.values(), scope]
                await refusal_log.record(store, caller, error, asked, named)
            response = rendering.render("error.html", frame | {"error": error}, error.status)
        for name, value in HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    async def _answer(self, request: Request, frame: dict[str, Any]) -> Response:
        service: Service = request.app.state.service
        fields: dict[str, str] = {}
        if self.method == "POST":
            cookies.check_origin(request)
            body = await read_body(request, _MAX_FORM_BYTES)
            fields = dict(parse_qsl(body.decode(errors="replace")))
        ctx: PageContext | Request = request
        if self.roles:
            session = await cookies.resume(service.store, request)
            caller = session.caller
            tenant = await service.store.tenants.get(caller.tenant)
            frame |= {"caller": caller, "tenant": tenant.name, "form_token": session.form_token}
            check_role(caller, self.roles)
            if self.method == "POST":
                cookies.check_form(session, fields.pop("form_token", ""))
            ctx = PageContext(request, service, service.store, caller, frame)
        arguments = dict(request.path_params)
        if self.query:
            arguments["query"] = _read(request.query_params, self.query)
        elif self.roles:
            _read(request.query_params, NoFields)
        if self.form:
            arguments["form"] = _read(fields, self.form, "form")
        if not isinstance(ctx, PageContext):
            return await self.handler(ctx, **arguments)
        kind, asked = disclosures.READ_CONVERSATION, f"{self.method} {self.path}"
        named = request.path_params.values()
        async with disclosures.logged(service.store, ctx.caller, kind, asked, named):
            return await self.handler(ctx, **arguments)


PAGES: list[PageRoute] = []


def page(method: str, path: str, roles: Roles = AUDITORS) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        hints = typing.get_type_hints(handler, include_extras=True)
        query, form = hints.get("query"), hints.get("form")
        PAGES.append(PageRoute(method, f"/console{path}", roles, handler, query, form))
        return handler

    return register


def redirect(path: str) -> Response:
    return RedirectResponse(path, 303)


def _read(given: Mapping[str, str], shape: Any, where: str = "query") -> Any:
    """Decode a query or a form. Blank fields count as absent, and values are stripped."""
    known = shape.__struct_encode_fields__
    pairs = [(name, value.strip()) for name, value in given.items()]
    return read_fields([each for each in pairs if each[1] or each[0] not in known], shape, where)
