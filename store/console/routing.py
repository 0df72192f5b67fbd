"""The table of pages. Each names its roles, and each post is checked, so none can be unguarded.

As with a route, a handler's signature says what it takes: `query` or `form` is decoded into its
annotated type, and any other parameter comes from the path. When a form is refused, the page that
holds it is drawn again with the error.
"""

import typing
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar
from urllib.parse import parse_qsl, unquote, urlsplit

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import compile_path

from store.access import access_log, disclosures, people, refusal_log
from store.access.keys import ApiKeys
from store.api.routing import (
    AUDITORS,
    NoFields,
    RequestContext,
    Roles,
    Service,
    check_role,
    read_body,
)
from store.console import cookies, forms, once, proxy, rendering
from store.console.forms import RefusedForm
from store.console.rendering import link
from store.conversations.conversations import ConversationSummary, summary
from store.errors import Forbidden, OnRecordError, Unauthenticated
from store.ledger.checkpoints import MAX_NOTE_LENGTH
from store.records import ids
from store.records.snapshot import Snapshot
from store.retention import holds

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
        return rendering.render(template, self.frame | values, self.refused.status)

    @property
    def refused(self) -> RefusedForm:
        """True if the page is being drawn to show what is wrong with one of its forms."""
        refused: RefusedForm = self.frame["refused"]
        return refused

    async def log(self, kind: str, snapshot: Snapshot, **detail: object) -> None:
        await access_log.record(self.store, self.caller, kind, detail, conversation=snapshot.id)

    async def actor_names(self) -> dict[str, str]:
        """What to call each of the tenant's keys and people, by id."""
        keys = await self.store.shared(ApiKeys).of_tenant(self.caller.tenant)
        names = {key.id: key.name or key.role.capitalize() for key in keys}
        everybody = await people.of_tenant(self.store, self.caller.tenant)
        return names | {person.id: person.name for person in everybody}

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
    has_form: bool  # Whether its query comes from a form on the page itself.
    acts: bool  # False for a post that only reads, and so is answered afresh each time.

    async def respond(self, request: Request) -> Response:
        rendering.PREFIX.set(proxy.public_address(request).prefix)
        frame: dict[str, Any] = {"address": rendering.PageAddress(request), "caller": None}
        frame["refused"] = RefusedForm()
        try:
            response = await self._answer(request, frame)
        except Unauthenticated:
            back = str(frame["address"]) if self.method == "GET" else None
            response = redirect(link("sign-in", next=back if back != link() else None))
        except OnRecordError as error:
            await self._log_refusal(request, frame, error)
            frame["refused"] = RefusedForm()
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
        if not self.roles:
            arguments = self._arguments(request, dict(request.query_params), fields)
            return await self.handler(request, **arguments)
        session = await cookies.resume(service.store, request)
        caller, frame["signed_in"] = session.signed_in.caller, session.signed_in
        tenant = await service.store.tenants.get(caller.tenant)
        frame |= {"caller": caller, "tenant": tenant.name, "form_token": session.form_token}
        check_role(caller, self.roles)
        ctx = PageContext(request, service, service.store, caller, frame)
        if self.method == "GET":
            return await self._get(ctx)
        cookies.check_form(session, fields.pop("form_token", ""))
        return await self._post(ctx, fields)

    async def _get(self, ctx: PageContext) -> Response:
        """Draw the page. Each field that is refused is left out, and shown with its error."""
        query = dict(ctx.request.query_params)
        refused = RefusedForm("GET", ctx.frame["address"].path, dict(query))
        named = ids.find_all([*ctx.request.path_params.values(), query.get("conversation", "")])
        if named:
            ctx.frame["held_by"] = await holds.names_on(ctx.store, ctx.caller, named[0][0])
        while True:
            try:
                return await self._call(ctx, query, {})
            except OnRecordError as error:
                if not self.has_form or query.pop(refused.add(error, tuple(query)), None) is None:
                    raise
                await self._log_refusal(ctx.request, ctx.frame, error)
                ctx.frame["refused"] = refused

    async def _post(self, ctx: PageContext, fields: dict[str, str]) -> Response:
        """Act on a form. If it is refused, draw the page that it came from, with the error."""
        sent, source = dict(fields), fields.pop("form_page", "")
        fields.pop("form_id", None)
        act = partial(self._call, ctx, dict(ctx.request.query_params), fields)
        try:
            return await (once.answer(ctx, sent, act) if self.acts else act())
        except OnRecordError as error:
            found = _page_at(source, ctx.request)
            if not found or isinstance(error, Unauthenticated | Forbidden):
                raise
            await self._log_refusal(ctx.request, ctx.frame, error)
            refused = RefusedForm("POST", ctx.frame["address"].path, fields)
            refused.add(error, getattr(self.form, "__struct_encode_fields__", ()))
        route, request = found
        check_role(ctx.caller, route.roles)
        frame = ctx.frame | {"address": rendering.PageAddress(request), "refused": refused}
        return await route._get(PageContext(request, ctx.service, ctx.store, ctx.caller, frame))

    async def _call(
        self, ctx: PageContext, query: dict[str, str], fields: dict[str, str]
    ) -> Response:
        arguments = self._arguments(ctx.request, query, fields)
        kind, asked = disclosures.READ_CONVERSATION, f"{self.method} {self.path}"
        named = ctx.request.path_params.values()
        async with disclosures.logged(ctx.store, ctx.caller, kind, asked, named):
            return await self.handler(ctx, **arguments)

    def _arguments(
        self, request: Request, query: dict[str, str], fields: dict[str, str]
    ) -> dict[str, Any]:
        arguments = dict(request.path_params)
        if self.query:
            arguments["query"] = forms.read(query, self.query)
        elif self.roles:
            forms.read(query, NoFields)
        if self.form:
            arguments["form"] = forms.read(fields, self.form, "form")
        return arguments

    async def _log_refusal(
        self, request: Request, frame: dict[str, Any], error: OnRecordError
    ) -> None:
        if caller := frame["caller"]:
            store, asked = request.app.state.service.store, f"{self.method} {self.path}"
            named = [*request.path_params.values(), request.query_params.get("conversation", "")]
            await refusal_log.record(store, caller, error, asked, named)


PAGES: list[PageRoute] = []


def page(
    method: str, path: str, roles: Roles = AUDITORS, *, has_form: bool = False, acts: bool = True
) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        hints = typing.get_type_hints(handler, include_extras=True)
        query, form = hints.get("query"), hints.get("form")
        added = PageRoute(method, f"/console{path}", roles, handler, query, form, has_form, acts)
        PAGES.append(added)
        return handler

    return register


def redirect(path: str) -> Response:
    return RedirectResponse(path, 303)


def _page_at(address: str, request: Request) -> tuple[PageRoute, Request] | None:
    """The page at a console address, with the request that would ask for it."""
    if not address.startswith(link()):
        return None
    parts = urlsplit("/console" + address.removeprefix(link()))
    path = unquote(parts.path)
    for each in PAGES:
        found = compile_path(each.path)[0].match(path)
        if found and each.method == "GET" and each.roles and ":path" not in each.path:
            asked = {"method": "GET", "path": path, "query_string": parts.query.encode()}
            return each, Request({**request.scope, **asked, "path_params": found.groupdict()})
    return None
