"""How each platform takes a Messages request, and how it answers.

Bedrock's InvokeModel and Vertex are known by their paths. The others have Anthropic's own paths.
"""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import msgspec

from store.simulator import frames
from store.simulator.blocks import Json
from store.simulator.check_settings import KNOWN_BETAS
from store.simulator.delivery import ReadyResponse
from store.simulator.errors import ApiError
from store.simulator.log import Received
from store.simulator.request import API_VERSION, typed
from store.simulator.steps import COUNT_PATH, MESSAGES_PATH

_FIRST_VERSION = "2023-06-01"
_BEDROCK_PATH = re.compile(r"/model/(?P<id>.+)/(?P<action>invoke|invoke-with-[\w-]+|count-tokens)")
_VERTEX_PATH = re.compile(
    r"(/v1)?/projects/[^/]+/locations/[^/]+/publishers/anthropic/models"
    r"/(?P<id>[^/]+):(?P<action>rawPredict|streamRawPredict)"
)
_BEDROCK_ID = re.compile(r"(arn:\S+/)?(?P<profile>[a-z-]+\.)?anthropic\.(?P<name>.+?)(-v\d(:\d)?)?")
_NOWHERE = ("server-side-fallback", "fast-mode")
_BEDROCK_ERRORS = {
    400: (400, "ValidationException"),
    401: (403, "AccessDeniedException"),
    403: (403, "AccessDeniedException"),
    404: (400, "ValidationException"),
    413: (413, "ValidationException"),
    429: (429, "ThrottlingException"),
    504: (408, "ModelTimeoutException"),
    529: (503, "ServiceUnavailableException"),
}
_GOOGLE_ERRORS = {401: "UNAUTHENTICATED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}


@dataclass(frozen=True)
class Dialect:
    name: str = "anthropic"
    max_bytes: int = 128 * 1024 * 1024
    id_prefix: str = "msg"
    id_headers: tuple[str, ...] = ("request-id",)
    schemes: tuple[str, ...] = ("bearer", "x-api-key")
    refused_paths: tuple[str, ...] = ()
    refused_fields: tuple[str, ...] = ()
    refused_betas: tuple[str, ...] = ()  # Each is how a name begins.
    refused_sources: tuple[str, ...] = ()

    @property
    def is_bedrock(self) -> bool:
        return self.name.startswith("bedrock")

    def check_key(self, headers: Mapping[str, str]) -> None:
        """Refuse a request without a credential of a kind that the platform takes. Any will do."""
        scheme, _, token = headers.get("authorization", "").partition(" ")
        given = {name for name in ("x-api-key", "api-key") if headers.get(name)}
        if not given.union([scheme.lower()] * bool(token)).intersection(self.schemes):
            raise ApiError("x-api-key header is required", 401)
        if self.name == "aws" and "anthropic-workspace-id" not in headers:
            raise ApiError("anthropic-workspace-id header is required")

    def read(self, received: Received, body: Json, names: Mapping[str, str]) -> Json:
        """The Messages request that a body stands for. `names` has deployments and profiles."""
        if self.name == "bedrock":
            body = _from_bedrock(received, body)
        elif self.name == "vertex":
            body = _from_vertex(received, body)
        refused = [beta for beta in received.betas if beta.startswith(self.refused_betas)]
        if self.name == "bedrock" and (refused or not KNOWN_BETAS.issuperset(received.betas)):
            raise ApiError("invalid beta flag")
        if refused:
            raise ApiError(f"Unexpected value(s) `{refused[0]}` for the `anthropic-beta` header.")
        model = body.get("model")
        if self.name == "anthropic" or not isinstance(model, str):
            return body
        return body | {"model": names.get(model) or self._model(model, received)}

    def _model(self, given: str, received: Received) -> str:
        if self.name == "vertex" and re.search(r"-\d{8}$", given):
            raise ApiError(f"Publisher Model `{given}` was not found.", 404)
        if self.name == "vertex":
            return given.removesuffix("@default").replace("@", "-")
        if not self.is_bedrock:
            return given
        if not (found := _BEDROCK_ID.fullmatch(given)):
            raise ApiError("The provided model identifier is invalid.")
        if found["profile"] and self.name == "bedrock" and received.route == COUNT_PATH:
            raise ApiError("The provided model doesn't support counting tokens.")
        return found["name"]

    def answer(self, received: Received, outcome: ReadyResponse) -> ReadyResponse:
        """A response of Anthropic's own API, as this platform gives it."""
        status, message = outcome.status, received.error
        outcome.id_headers = self.id_headers
        if self.is_bedrock:
            outcome.events = [event for event in outcome.events if event["type"] != "ping"]
        if self.name == "vertex" and status in _GOOGLE_ERRORS:
            error = {"code": status, "message": message, "status": _GOOGLE_ERRORS[status]}
            outcome.body = msgspec.json.encode([{"error": error}])
        elif self.name == "foundry" and status in (401, 404):
            code = "DeploymentNotFound" if status == 404 else "401"
            outcome.body = msgspec.json.encode({"error": {"code": code, "message": message}})
        elif self.name == "bedrock":
            _to_bedrock(received, outcome)
        return outcome


_ON_BEDROCK = Dialect(
    "bedrock-messages",
    max_bytes=20 * 1024 * 1024,
    id_prefix="msg_bdrk",
    schemes=("bearer", "x-api-key", "aws4-hmac-sha256"),
    refused_paths=("/v1/models", "/v1/files"),
    refused_fields=("thread", "fallbacks", "mcp_servers", "speed"),
    refused_betas=(*_NOWHERE, "message-threads", "mcp-client", "files-api", "advisor", "code-exec"),
    refused_sources=("url", "file"),
)
DIALECTS = {
    each.name: each
    for each in (
        Dialect(),
        _ON_BEDROCK,
        replace(
            _ON_BEDROCK,
            name="bedrock",
            id_headers=("x-amzn-requestid",),
            schemes=("bearer", "aws4-hmac-sha256"),
            refused_paths=("/v1/",),
        ),
        Dialect(
            "vertex",
            max_bytes=30 * 1024 * 1024,
            id_prefix="msg_vrtx",
            schemes=("bearer",),
            refused_paths=("/v1/",),
            refused_fields=("thread", "fallbacks"),
            refused_betas=("server-side-fallback", "message-threads", "files-api"),
            refused_sources=("file",),
        ),
        Dialect(
            "foundry",
            id_headers=("request-id", "apim-request-id"),
            schemes=("bearer", "x-api-key", "api-key"),
            refused_paths=("/v1/models",),
            refused_fields=("fallbacks", "speed"),
            refused_betas=_NOWHERE,
        ),
        Dialect(
            "aws",
            id_headers=("request-id", "x-amzn-requestid"),
            schemes=("bearer", "x-api-key", "aws4-hmac-sha256"),
        ),
        Dialect("google-cloud", schemes=("bearer",)),
    )
}


def recognise(received: Received, usual: str) -> None:
    """Note which platform a request is for, and which of the API's routes it stands for."""
    received.platform = usual
    if found := _BEDROCK_PATH.fullmatch(received.path) or _VERTEX_PATH.fullmatch(received.path):
        received.platform = "bedrock" if found.re is _BEDROCK_PATH else "vertex"
        received.route = (
            COUNT_PATH if "count-tokens" in found.group("id", "action") else MESSAGES_PATH
        )
    elif received.path.startswith(DIALECTS[usual].refused_paths):
        received.route = ""
        raise ApiError("Not found", 404)


def _from_bedrock(received: Received, body: Json) -> Json:
    model, action = received.path.removeprefix("/model/").rsplit("/", 1)
    if received.route == COUNT_PATH:
        try:
            body = msgspec.json.decode(base64.b64decode(body["input"]["invokeModel"]["body"]))
            budget = (body.get("thinking") or {}).get("budget_tokens", 0)
            is_answerable = body["max_tokens"] > budget
        except (AttributeError, LookupError, TypeError, ValueError):
            is_answerable = False
        if not is_answerable:
            raise ApiError("input.invokeModel.body: must be a whole request, with `max_tokens`")
    body = _without_version(received, body, "bedrock-2023-05-31", "model", "stream")
    received.betas = typed(body.pop("anthropic_beta", []), list[str])  # It reads no header.
    return body | {"model": model} | ({"stream": True} if action.endswith("stream") else {})


def _from_vertex(received: Received, body: Json) -> Json:
    if received.route == COUNT_PATH:
        return _without_version(received, body, "vertex-2023-10-16")
    model = received.path.rpartition("/")[2].rpartition(":")[0]
    body = _without_version(received, body, "vertex-2023-10-16", "model")
    received.betas += typed(body.pop("anthropic_beta", []), list[str])
    return body | {"model": model}


def _without_version(received: Received, body: Json, first: str, *forbidden: str) -> Json:
    if extra := body.keys() & forbidden:
        raise ApiError(f"{min(extra)}: Extra inputs are not permitted")
    given = body.get("anthropic_version")
    if given not in (first, API_VERSION):
        raise ApiError(f"anthropic_version: {'Invalid API version' if given else 'Field required'}")
    received.version = _FIRST_VERSION if given == first else API_VERSION
    return {name: value for name, value in body.items() if name != "anthropic_version"}


def _to_bedrock(received: Received, outcome: ReadyResponse) -> None:
    if outcome.status != 200:
        outcome.status, kind = _BEDROCK_ERRORS.get(outcome.status, (500, "InternalServerException"))
        outcome.headers["x-amzn-errortype"] = f"{kind}:http://internal.amazon.com/coral/"
        outcome.body = msgspec.json.encode({"message": received.error})
    elif received.route == COUNT_PATH:
        outcome.body = msgspec.json.encode({"inputTokens": received.response["input_tokens"]})
    elif outcome.events:
        usage = received.response["usage"]
        counts = {
            "inputTokenCount": usage["input_tokens"],
            "outputTokenCount": usage["output_tokens"],
        }
        outcome.events[-1] |= {"amazon-bedrock-invocationMetrics": counts}
        outcome.headers["content-type"] = frames.MEDIA_TYPE
        outcome.encode = frames.binary_frame
