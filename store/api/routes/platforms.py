"""The gateway for the platforms' own clients, which get that platform's bytes back."""

from typing import NoReturn

from starlette.responses import Response

from store.api import schemas
from store.api.routes import gateway
from store.api.routes.gateway import gateway_route
from store.api.routing import WRITERS, RequestContext, read_body
from store.context.platforms import bedrock, vertex
from store.context.platforms.base import COUNT_TOKENS, MESSAGES
from store.context.platforms.endpoint import Endpoint
from store.context.requests.platform_form import checked_model
from store.context.responses import event_stream
from store.context.wire import Json
from store.errors import Forbidden, InvalidInput

_BEDROCK = "/bedrock/model/{model_or_arn}"
_VERTEX = "/vertex/projects/{project}/locations/{region}/publishers/anthropic/models/{model_id}"
_BODY = {"application/json": schemas.MESSAGES_REQUEST}
_OWN_BODY: dict[str, Json] = {"application/json": {"type": "object"}}
_FRAMES = {event_stream.MEDIA_TYPE: "Bedrock's own frames."}
_EVENTS = {"text/event-stream": "The platform's own events."}


@gateway_route("POST", f"{_BEDROCK}/invoke", WRITERS, answer=Json, raw_body=_OWN_BODY)
async def invoke_model(ctx: RequestContext, model_or_arn: str) -> Response:
    """Send a request to Bedrock's InvokeModel unchanged, and record the call."""
    return await _relay(ctx, await _on(ctx, "bedrock"), model_or_arn, stream=False)


@gateway_route(
    "POST",
    f"{_BEDROCK}/invoke-with-response-stream",
    WRITERS,
    other_media=_FRAMES,
    raw_body=_OWN_BODY,
)
async def invoke_model_streamed(ctx: RequestContext, model_or_arn: str) -> Response:
    """Send a request to Bedrock's InvokeModelWithResponseStream unchanged, and record the call."""
    return await _relay(ctx, await _on(ctx, "bedrock"), model_or_arn, stream=True)


@gateway_route("POST", f"{_BEDROCK}/count-tokens", WRITERS, answer=Json, raw_body=_OWN_BODY)
async def count_bedrock_tokens(ctx: RequestContext, model_or_arn: str) -> Response:
    """Have Bedrock count a request's tokens. No model reads it, so it is not recorded."""
    await _on(ctx, "bedrock")
    path = bedrock.model_path(checked_model(model_or_arn), "count-tokens")
    return await gateway.pass_on(ctx, path, await read_body(ctx.request))


@gateway_route("POST", f"{_BEDROCK}/converse", WRITERS)
async def refuse_converse(ctx: RequestContext, model_or_arn: str) -> Response:
    """Always refused: Converse has a schema of its own, which cannot be recorded."""
    _refuse_converse()


@gateway_route("POST", f"{_BEDROCK}/converse-stream", WRITERS)
async def refuse_converse_stream(ctx: RequestContext, model_or_arn: str) -> Response:
    """Always refused: Converse has a schema of its own, which cannot be recorded."""
    _refuse_converse()


@gateway_route("POST", f"{_VERTEX}:rawPredict", WRITERS, answer=Json, raw_body=_OWN_BODY)
async def raw_predict(ctx: RequestContext, project: str, region: str, model_id: str) -> Response:
    """Send a request to Vertex unchanged, and record the call.

    With `count-tokens` for the model, its tokens are counted, and nothing is recorded.
    """
    endpoint = await _on_vertex(ctx, project, region)
    if model_id != "count-tokens":
        return await _relay(ctx, endpoint, model_id, stream=False)
    path = vertex.model_path(endpoint.project, endpoint.region, model_id, "rawPredict")
    return await gateway.pass_on(ctx, path, await gateway.body_to_count(ctx))


@gateway_route(
    "POST", f"{_VERTEX}:streamRawPredict", WRITERS, other_media=_EVENTS, raw_body=_OWN_BODY
)
async def raw_predict_streamed(
    ctx: RequestContext, project: str, region: str, model_id: str
) -> Response:
    """Send a request for a stream to Vertex unchanged, and record the call."""
    return await _relay(ctx, await _on_vertex(ctx, project, region), model_id, stream=True)


@gateway_route(
    "POST", f"/foundry{MESSAGES}", WRITERS, answer=Json, other_media=_EVENTS, raw_body=_BODY
)
async def create_foundry_message(ctx: RequestContext) -> Response:
    """Send a request to Foundry unchanged, and record the call."""
    await _on(ctx, "foundry")
    return await gateway.record_and_relay(ctx, is_own_client=True)


@gateway_route("POST", f"/foundry{COUNT_TOKENS}", WRITERS, answer=Json, raw_body=_BODY)
async def count_foundry_tokens(ctx: RequestContext) -> Response:
    """Have Foundry count a request's tokens. No model reads it, so it is not recorded."""
    await _on(ctx, "foundry")
    return await gateway.pass_on(ctx, COUNT_TOKENS, await gateway.body_to_count(ctx))


async def _relay(ctx: RequestContext, endpoint: Endpoint, model: str, *, stream: bool) -> Response:
    address = endpoint.address(checked_model(model), stream)
    return await gateway.record_and_relay(ctx, address, is_own_client=True)


async def _on(ctx: RequestContext, platform: str) -> Endpoint:
    endpoint = (await ctx.store.tenants.get(ctx.caller.tenant)).endpoint
    if endpoint.platform.name != platform:
        raise InvalidInput(
            f"This tenant's platform is {endpoint.platform.name}, not {platform}. Use the plain"
            " Anthropic client, which reaches any, or change ONRECORD_UPSTREAM_PLATFORM or the"
            " tenant's `policy.upstream`.",
            code="wrong_platform",
        )
    return endpoint


async def _on_vertex(ctx: RequestContext, project: str, region: str) -> Endpoint:
    """A client may not choose where the operator's credentials go, nor be sent elsewhere."""
    endpoint = await _on(ctx, "vertex")
    if (project, region) != (endpoint.project, endpoint.region):
        raise Forbidden(
            f"This tenant's calls go to the project {endpoint.project} in {endpoint.region}. Give"
            " the client that `project_id` and `region`.",
            code="wrong_platform",
        )
    return endpoint


def _refuse_converse() -> NoReturn:
    raise Forbidden(
        "OnRecord does not pass on Converse, because it is not the Messages API and cannot be"
        " recorded. Use InvokeModel: boto3's `invoke_model` and its streaming form, or the SDK's"
        " AnthropicBedrock.",
        code="not_recordable",
    )
