"""The gateway: Anthropic's own routes, so that an SDK needs only another base URL and key."""

from functools import partial
from urllib.parse import quote

from starlette.responses import Response

from store.api import errors, platform_requests, relay, schemas
from store.api.relay import Relay
from store.api.routing import WRITERS, RequestContext, json_response, read_body, route
from store.context import file_ids, wire
from store.context.headers import API_VERSION, VERSION, WORKSPACE, read_betas
from store.context.platforms.base import COUNT_TOKENS, Address
from store.context.requests import unsupported
from store.context.requests.envelope import BINDING_BETA
from store.context.responses.exchange import error_body
from store.context.wire import Json
from store.errors import Forbidden, InvalidInput, NotFound, UpstreamRefusal
from store.files import references
from store.ingest import recording, sender_headers
from store.ingest.incoming import Incoming
from store.ingest.placement import Placement
from store.ingest.recording import StartedCall
from store.records import offload
from store.records.change import Change
from store.upstream.capture import Capture
from store.upstream.client import MESSAGES, Outgoing
from store.usage import limits

_REQUEST = {"application/json": schemas.MESSAGES_REQUEST}
_HEADERS = {
    **sender_headers.DESCRIBED,
    WORKSPACE: "Refused unless the tenant's policy lists it under `workspaces`.",
    "anthropic-beta": "Passed on, as is every other `anthropic-*` header.",
}
_EVENTS = {"text/event-stream": "The API's own events, if the request has `stream`."}

gateway_route = partial(route, repeatable=False, logged_as=None, passes_query=True)


@gateway_route(
    "POST",
    MESSAGES,
    WRITERS,
    answer=Json,
    other_media=_EVENTS,
    raw_body=_REQUEST,
    headers=_HEADERS,
)
async def create_message(ctx: RequestContext) -> Response:
    """Send a Messages request to the model API unchanged, and record the call.

    The response has two more headers: `onrecord-call-id` and `onrecord-conversation-id`.
    """
    return await record_and_relay(ctx)


async def record_and_relay(
    ctx: RequestContext, address: Address | None = None, *, is_own_client: bool = False
) -> Response:
    """Make the call. `address` is what the path of a platform's own client says."""
    body = await read_body(ctx.request)
    headers = await upstream_headers(ctx)
    betas = read_betas(headers.get("anthropic-beta", ""))
    tenant = await ctx.store.tenants.get(ctx.caller.tenant)
    policy, endpoint = tenant.policy, tenant.endpoint
    adjustments = []
    if policy.gateway_binding_report and BINDING_BETA not in betas:
        adjustments.append("binding_report_added")
        headers["anthropic-beta"] = ",".join([*betas, BINDING_BETA])
    if endpoint.is_first_party:
        split = partial(Incoming.of, body, headers, adjustments)
        incoming = await offload.for_messages([body], split)
    else:
        prepare = partial(platform_requests.prepare, endpoint, address, body, headers, adjustments)
        body, headers, incoming = await offload.for_messages([body], prepare)

    async def begin(change: Change, placed: Placement) -> StartedCall:
        await limits.admit(change, placed.request)
        return await recording.begin(change, placed, "gateway")

    arrival = sender_headers.read(incoming, partial(header_text, ctx))
    # An unstreamed call is silent until its whole answer is ready.
    silence = None if incoming.settings.get("stream") else ctx.store.config.gateway_deadline_seconds
    path, address = with_query(ctx, MESSAGES), incoming.frame.address
    limit = incoming.settings.get("max_tokens")
    outgoing = Outgoing(path, body, headers, silence, address=address, max_tokens=limit)
    begun = await recording.record(ctx.store, ctx.caller, arrival, begin)
    translates = not (endpoint.is_first_party or is_own_client)
    return Relay(ctx.service, ctx.caller, arrival, begun, outgoing, translates=translates)


@gateway_route("POST", COUNT_TOKENS, WRITERS, answer=Json, raw_body=_REQUEST)
async def count_message_tokens(ctx: RequestContext) -> Response:
    """Have the model API count a request's tokens. No model reads it, so it is not recorded."""
    body, tenant = await body_to_count(ctx), ctx.caller.tenant
    if (await ctx.store.tenants.get(tenant)).endpoint.is_first_party:
        return await pass_on(ctx, COUNT_TOKENS, body)
    try:
        counted = await ctx.service.upstream.count_tokens(tenant, body, await upstream_headers(ctx))
    except UpstreamRefusal as refusal:
        status, kind, message = refusal.answer
        return json_response(error_body(kind, message), status)
    return json_response(wire.encode(counted))


@gateway_route("GET", "/v1/models", WRITERS, answer=Json)
async def list_models(ctx: RequestContext) -> Response:
    """List the model API's models."""
    return await _ask_models_api(ctx, "/v1/models")


@gateway_route("GET", "/v1/models/{model_id}", WRITERS, answer=Json)
async def get_model(ctx: RequestContext, model_id: str) -> Response:
    """Read what the model API says of a model."""
    if not model_id.strip("."):
        raise NotFound(f"There is no model named {model_id[:80]!r}.")
    return await _ask_models_api(ctx, f"/v1/models/{quote(model_id, safe='')}")


@gateway_route("POST", f"{MESSAGES}/batches", WRITERS)
async def refuse_batch(ctx: RequestContext) -> Response:
    """Always refused: the requests of a batch would reach a model unrecorded."""
    raise Forbidden(
        "OnRecord does not pass on batches, because their requests would reach a model without"
        f" being recorded. Send each request to POST {MESSAGES}.",
        code="not_recordable",
    )


async def body_to_count(ctx: RequestContext) -> bytes:
    body = await read_body(ctx.request)
    await references.check(ctx.store.database, ctx.caller.tenant, file_ids.in_bytes(body))
    return body


async def _ask_models_api(ctx: RequestContext, path: str) -> Response:
    platform = (await ctx.store.tenants.get(ctx.caller.tenant)).endpoint.platform
    if not platform.has("models"):
        raise NotFound(unsupported.lacking(platform, "models"), code=unsupported.CODE)
    return await pass_on(ctx, path)


async def pass_on(ctx: RequestContext, path: str, body: bytes | None = None) -> Response:
    upstream, headers, capture = ctx.service.upstream, await upstream_headers(ctx), Capture()
    with capture.faults():
        response = await upstream.open(
            ctx.caller.tenant, Outgoing(with_query(ctx, path), body, headers)
        )
        return relay.unstreamed(response, await response.read())
    return errors.for_client(ctx.request.scope["path"], relay.failure(capture.exchange()))


async def upstream_headers(ctx: RequestContext) -> dict[str, str]:
    """The `anthropic-*` headers and the platform's own. The client's key never goes upstream."""
    tenant, given = await ctx.store.tenants.get(ctx.caller.tenant), ctx.request.headers
    prefixes = ("anthropic-", *tenant.endpoint.platform.own_headers)
    headers = {name: ",".join(given.getlist(name)) for name in given if name.startswith(prefixes)}
    for name, value in headers.items():
        if not value.isascii():
            raise InvalidInput(f"{name}: a header for the model API must be plain ASCII.")
    tenant.check_workspace(headers.get(WORKSPACE))
    return {VERSION: API_VERSION} | headers


def with_query(ctx: RequestContext, path: str) -> str:
    query = ctx.request.scope["query_string"].decode()
    return f"{path}?{query}" if query else path


def header_text(ctx: RequestContext, name: str) -> str:
    try:
        return ctx.request.headers.get(name, "").encode("latin-1").decode()
    except UnicodeDecodeError:
        raise InvalidInput(f"{name}: must be ASCII or UTF-8.") from None
