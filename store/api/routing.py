"""The route table. Each route names the roles that may use it, so none can be added unguarded.

A handler's signature says what it takes: `body` and `query` are decoded into their annotated
types, and any other parameter comes from the path. The OpenAPI document is made from the same.
Unless a route says otherwise, each conversation that it names or lists gets an access log entry.
"""

import asyncio
import codecs
import gzip
import inspect
import io
import typing
import zlib
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar, cast

import msgspec
from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import Response

from store.access import disclosures
from store.access.keys import ApiKeys
from store.api import display_form
from store.api.schemas import Form
from store.calls.tracing import Tracing
from store.context import display, wire
from store.context.message import Body
from store.context.settings import Notice
from store.conversations import appending, conversations
from store.errors import Forbidden, InvalidInput, OnRecordError, TooLarge, Unauthenticated
from store.records import idempotency, ids, offload
from store.records.callers import Caller, Role
from store.records.change import Change
from store.records.snapshot import Snapshot
from store.records.store import Store
from store.upstream.client import Upstream

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])
T = TypeVar("T")

Roles = frozenset[Role]
PUBLIC: Roles = frozenset()
ADMINS: Roles = frozenset({"admin"})
WRITERS: Roles = ADMINS | {"app"}
AUDITORS: Roles = ADMINS | {"auditor"}
READERS: Roles = WRITERS | AUDITORS
USERS: Roles = frozenset({"user"})  # A route that admits them answers them in the display form.

MAX_USER_BODY_BYTES = 32 << 20
MAX_USER_MESSAGES = 100

_MAX_TRACEPARENT = 128
_NOBODY = Caller(0, "user", "", user="")


class NoFields(msgspec.Struct):
    """The query of a handler that takes none."""


class Dispatcher(Protocol):
    """A worker in this process."""

    async def offer(self, change: Change) -> None: ...


@dataclass(slots=True)
class Service:
    store: Store
    upstream: Upstream
    worker: Dispatcher | None = None
    is_closing: bool = False


@dataclass(slots=True)
class RequestContext:
    """One authenticated request."""

    request: Request
    service: Service
    store: Store
    caller: Caller

    @property
    def is_user(self) -> bool:
        return self.caller.role == "user"

    def allow_users(self, given: msgspec.Struct, *names: str) -> None:
        """Refuse a user token that sets any field but these, so a new field starts out closed."""
        for each in msgspec.structs.fields(given) if self.is_user else ():
            factory = each.default_factory
            default = each.default if factory is msgspec.NODEFAULT else factory()
            if each.name not in names and getattr(given, each.name) != default:
                raise Forbidden(f"{each.encode_name}: a user token may not set this.")

    def is_display(self, form: Form) -> bool:
        return self.is_user or form == "display"

    async def read_messages(self, messages: Sequence[msgspec.Raw]) -> list[Body]:
        """Parse a request's messages. A user token may send only a few, in the display form."""
        if not self.is_user:
            return await appending.read_bodies(messages)
        if len(messages) > MAX_USER_MESSAGES:
            raise TooLarge(f"messages: a user token sends at most {MAX_USER_MESSAGES} at once.")
        checked = [display.from_user(raw, f"messages.{n}") for n, raw in enumerate(messages)]
        return await appending.read_bodies(checked)

    async def report(
        self, conversation_id: str, notices: Sequence[Notice] = ()
    ) -> conversations.ConversationReport | display_form.DisplayConversation:
        """A conversation's report, in the form that the caller may read."""
        report = await conversations.report(await self.conversation(conversation_id), notices)
        return display_form.conversation(report) if self.is_user else report

    async def conversation(self, conversation_id: str) -> Snapshot:
        return await self.store.read(self.caller, ids.parse_conversation(conversation_id))

    async def change(self, conversation_id: str, work: Callable[[Change], Awaitable[T]]) -> T:
        return await self.store.change(self.caller, ids.parse_conversation(conversation_id), work)


@dataclass(frozen=True, slots=True)
class Route:
    method: str
    path: str
    roles: Roles
    handler: Callable[..., Awaitable[Any]]
    body: Any
    query: Any
    answer: Any  # The JSON answer's type, or a union of them, if it has one.
    other_media: Mapping[str, str]  # Media type -> description.
    raw_body: Mapping[str, wire.Json]  # Media type -> schema, where the handler reads the body.
    headers: Mapping[str, str]  # Name -> description, of those that the handler reads.
    is_repeatable: bool  # Whether it honours an Idempotency-Key.
    logged_as: str | None  # None if it shows only ids and the answer to the caller's own run.
    passes_query: bool  # Whether its query is the model API's to judge.

    async def respond(self, request: Request) -> Response:
        service: Service = request.app.state.service
        caller = await _authenticate(service.store, request) if self.roles else _NOBODY
        request.state.caller = caller
        if self.roles:
            check_role(caller, self.roles)
        try:
            return await self._handle(request, service, caller)
        except OnRecordError as error:
            if self.roles and caller.role == "user":
                raise display_form.error(error) from error
            raise

    async def _handle(self, request: Request, service: Service, caller: Caller) -> Response:
        arguments, data = dict(request.path_params), b""
        if self.body:
            limit = MAX_USER_BODY_BYTES if caller.role == "user" else wire.MAX_BODY_BYTES
            # Windows editors put the mark before a file that is then sent with `curl -d @file`.
            data = (await read_body(request, limit)).removeprefix(codecs.BOM_UTF8)
            if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise InvalidInput("body: JSON must be encoded as UTF-8, and this is UTF-16.")
            arguments["body"] = wire.decode(data or b"{}", self.body)
        if self.query:
            arguments["query"] = read_fields(request.query_params.multi_items(), self.query)
        elif request.scope["query_string"] and not self.passes_query:
            read_fields(request.query_params.multi_items(), NoFields)
        if self.is_repeatable and (key := request.headers.get("idempotency-key")) is not None:
            route = f"{self.method} {request.scope['path']} {request.scope['query_string']}"
            caller = replace(
                caller, repeatable=idempotency.repeatable(key, caller.user, route, data)
            )
        if service.store.shared(Tracing).export and (parent := request.headers.get("traceparent")):
            caller = replace(caller, traceparent=parent[:_MAX_TRACEPARENT])
        ctx = RequestContext(request, service, service.store, caller)
        asked = f"{self.method} {self.path}"
        named = request.path_params.values() if self.logged_as else ()
        kind = self.logged_as or disclosures.READ_TRANSCRIPT
        async with disclosures.logged(service.store, caller, kind, asked, named):
            result = await self.handler(ctx, **arguments)
        return result if isinstance(result, Response) else json_response(wire.encode(result))


ROUTES: list[Route] = []


def route(
    method: str,
    path: str,
    roles: Roles,
    *,
    answer: Any = None,
    other_media: Mapping[str, str] | None = None,
    raw_body: Mapping[str, wire.Json] | None = None,
    headers: Mapping[str, str] | None = None,
    repeatable: bool = True,
    logged_as: str | None = disclosures.READ_CONVERSATION,
    passes_query: bool = False,
) -> Callable[[Handler], Handler]:
    """Add a handler to the table. `answer` describes the JSON of one that returns a Response."""

    def register(handler: Handler) -> Handler:
        hints = typing.get_type_hints(handler, include_extras=True)
        returned = hints["return"]
        is_response = inspect.isclass(returned) and issubclass(returned, Response)
        added = Route(
            method,
            path,
            roles,
            handler,
            body=hints.get("body"),
            query=hints.get("query"),
            answer=answer or (None if is_response else returned),
            other_media=other_media or {},
            raw_body=raw_body or {},
            headers=headers or {},
            is_repeatable=repeatable and method != "GET",
            logged_as=logged_as,
            passes_query=passes_query,
        )
        ROUTES.append(added)
        return handler

    return register


def json_response(
    data: bytes, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(data, status, headers, "application/json")


async def read_body(request: Request, limit: int = wire.MAX_BODY_BYTES) -> bytes:
    too_large = TooLarge(f"The request body is larger than {limit:,} bytes.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    chunks, size = [], 0
    async for chunk in request.stream():
        chunks.append(chunk)
        if (size := size + len(chunk)) > limit:
            raise too_large
    body = await offload.for_messages(chunks, lambda: b"".join(chunks))
    if (encoding := request.headers.get("content-encoding", "").lower()) in ("", "identity"):
        return body
    if encoding not in ("gzip", "x-gzip"):
        raise InvalidInput(f"content-encoding: {encoding[:40]!r} is not taken. Use gzip, or none.")
    try:
        body = await asyncio.to_thread(gzip.GzipFile(fileobj=io.BytesIO(body)).read, limit + 1)
    except (OSError, EOFError, zlib.error):
        raise InvalidInput("body: is not whole gzip data, as `content-encoding` says.") from None
    if len(body) > limit:
        raise too_large
    return body


def check_role(caller: Caller, roles: Roles) -> None:
    if caller.role not in roles:
        allowed = " or ".join(sorted(roles))
        raise Forbidden(f"The role {caller.role} may not do this. It takes {allowed}.")


def read_fields(pairs: Sequence[tuple[str, str]], shape: type[T], where: str = "query") -> T:
    """Decode the fields of a query or a form into a struct."""
    given, known = dict(pairs), cast(msgspec.Struct, shape).__struct_encode_fields__
    # A misspelt filter would otherwise return everything, as if it had matched.
    if unknown := set(given).difference(known):
        problem = f"is not one of {', '.join(known)}" if known else "is not known: none is taken"
        raise InvalidInput(f"{where}: {min(unknown)[:80]!r} {problem}.")
    if len(given) < len(pairs):
        ((repeated, _),) = Counter(name for name, _ in pairs).most_common(1)
        raise InvalidInput(f"{where}: {repeated!r} is given more than once.")
    try:
        return msgspec.convert(given, shape, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"{where}: {error}") from None


async def _authenticate(store: Store, request: Request) -> Caller:
    scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
    secret = bearer.strip() if scheme.lower() == "bearer" else request.headers.get("x-api-key")
    if scheme == "AWS4-HMAC-SHA256" and not secret:
        # An AWS client that can only sign is given the key as its access key id, which it sends.
        secret = bearer.partition("Credential=")[2].partition("/")[0]
    if not secret:
        raise Unauthenticated("Send an OnRecord key in `Authorization: Bearer` or `x-api-key`.")
    return await store.shared(ApiKeys).authenticate(secret)
