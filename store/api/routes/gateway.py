"""The gateway: Anthropic's own routes, so that an SDK needs only another base URL and key."""

from functools import partial
from urllib.parse import quote

from starlette.responses import Response

from store.api import relay, schemas
from store.api.relay import Relay
from store.api.routing import WRITERS, RequestContext, read_body, route
from store.context import file_ids
from store.context.headers import API_VERSION, VERSION, WORKSPACE
from store.context.requests.envelope import BINDING_BETA
from store.context.wire import Json
from store.errors import Forbidden, InvalidInput, NotFound
from store.files import references
from store.ingest import recording
from store.ingest.incoming import Incoming, read_betas
from store.ingest.placement import Placement
from store.ingest.recording import IngestRequest, StartedCall
from store.records import offload
from store.records.change import Change
from store.upstream.capture import Capture
from store.upstream.client import MESSAGES, Outgoing
from store.usage import limits

_REQUEST = {"application/json": schemas.MESSAGES_REQUEST}
_HEADERS = {
    "onrecord-conversation": "The id of a conversation, or your own name for it.",
    "onrecord-user": "Whose conversation it is. The default is `metadata.user_id`.",
    WORKSPACE: "Refused unless the tenant's policy lists it under `workspaces`.",
    "anthropic-beta": "Passed on, as is every other `anthropic-*` header.",
}
_EVENTS = {"text/event-stream": "The API's own events, if the request has `stream`."}

_gateway_route = partial(route, repeatable=False, logged_as=None, passes_query=True)


@_gateway_route(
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
    body = await read_body(ctx.request)
    headers = await upstream_headers(ctx)
    betas = read_betas(headers.get("anthropic-beta", ""))
    policy = (await ctx.store.tenants.get(ctx.caller.tenant)).policy
    adjustments = []
    if policy.gateway_binding_report and BINDING_BETA not in betas:
        adjustments.append("binding_report_added")
        headers["anthropic-beta"] = ",".join([*betas, BINDING_BETA])
    split = partial(Incoming.of, body, headers, adjustments)
    incoming = await offload.for_messages([body], split)
    user, name = header_text(ctx, "onrecord-user"), header_text(ctx, "onrecord-conversation")

    async def begin(change: Change, placed: Placement) -> StartedCall:
        await limits.admit(change, placed.request)
        return await recording.begin(change, placed, "gateway")

    arrival = IngestRequest.of(incoming, "gateway", user, name)
    # An unstreamed call is silent until its whole answer is ready.
    silence = None if incoming.settings.get("stream") else ctx.store.config.gateway_deadline_seconds
    outgoing = Outgoing(with_query(ctx, MESSAGES), body, headers, silence)
    begun = await recording.record(ctx.store, ctx.caller, arrival, begin)
    return Relay(ctx.service, ctx.caller, arrival, begun, outgoing)


@_gateway_route("POST", f"{MESSAGES}/count_tokens", WRITERS, answer=Json, raw_body=_REQUEST)
async def count_message_tokens(ctx: RequestContext) -> Response:
    """Have the model API count a request's tokens. No model reads it, so it is not recorded."""
    body = await read_body(ctx.request)
    await references.check(ctx.store.database, ctx.caller.tenant, file_ids.in_bytes(body))
    return await _pass_on(ctx, f"{MESSAGES}/count_tokens", body)


@_gateway_route("GET", "/v1/models", WRITERS, answer=Json)
async def list_models(ctx: RequestContext) -> Response:
    """List the model API's models."""
    return await _pass_on(ctx, "/v1/models")


@_gateway_route("GET", "/v1/models/{model_id}", WRITERS, answer=Json)
async def get_model(ctx: RequestContext, model_id: str) -> Response:
    """Read what the model API says of a model."""
    if not model_id.strip("."):
        raise NotFound(f"There is no model named {model_id[:80]!r}.")
    return await _pass_on(ctx, f"/v1/models/{quote(model_id, safe='')}")


@_gateway_route("POST", f"{MESSAGES}/batches", WRITERS)
async def refuse_batch(ctx: RequestContext) -> Response:
    """Always refused: the requests of a batch would reach a model unrecorded."""
    raise Forbidden(
        "OnRecord does not pass on batches, because their requests would reach a model without"
        f" being recorded. Send each request to POST {MESSAGES}.",
        code="not_recordable",
    )


async def _pass_on(ctx: RequestContext, path: str, body: bytes | None = None) -> Response:
    upstream, headers, capture = ctx.service.upstream, await upstream_headers(ctx), Capture()
    with capture.faults():
        response = await upstream.open(
            ctx.caller.tenant, Outgoing(with_query(ctx, path), body, headers)
        )
        return relay.unstreamed(response, await response.aread())
    return relay.failure(capture.exchange())


async def upstream_headers(ctx: RequestContext) -> dict[str, str]:
    """The `anthropic-*` headers. Nothing else goes upstream, least of all the client's key."""
    given = ctx.request.headers
    headers = {
        name: ",".join(given.getlist(name)) for name in given if name.startswith("anthropic-")
    }
    for name, value in headers.items():
        if not value.isascii():
            raise InvalidInput(f"{name}: a header for the model API must be plain ASCII.")
    tenant = await ctx.store.tenants.get(ctx.caller.tenant)
    tenant.policy.check_workspace(headers.get(WORKSPACE))
    return {VERSION: API_VERSION} | headers


def with_query(ctx: RequestContext, path: str) -> str:
    query = ctx.request.scope["query_string"].decode()
    return f"{path}?{query}" if query else path


def header_text(ctx: RequestContext, name: str) -> str:
    try:
        return ctx.request.headers.get(name, "").encode("latin-1").decode()
    except UnicodeDecodeError:
        raise InvalidInput(f"{name}: must be ASCII or UTF-8.") from None
