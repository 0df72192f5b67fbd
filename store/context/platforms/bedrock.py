"""Amazon Bedrock's InvokeModel: the model in the path, headers in the body, and a binary stream."""

import base64
from collections.abc import Mapping
from decimal import Decimal
from urllib.parse import quote

from store.context import wire
from store.context.headers import BETA, FIRST_VERSION, USER_PROFILE, VERSION, read_betas
from store.context.lenient import as_list, as_object, dig
from store.context.models import BEDROCK_ID, version
from store.context.platforms.base import (
    LIST_PRICE,
    REGIONAL_PRICE,
    REGIONAL_PRICES_FROM,
    Address,
    Platform,
)
from store.context.wire import Json

SERVICE_TIER = "x-amzn-bedrock-service-tier"
_GOVERNMENT_PRICE = Decimal("1.2")
_COUNTED_MAX_TOKENS = 1024


class BedrockService(Platform):
    """What Bedrock's two ways in have in common."""

    url_needs = ("region",)
    cloud = "aws"
    lacks = frozenset(
        {"models", "files", "threads", "fallbacks", "server_tools", "mcp", "url_sources", "speed"}
    )
    max_body_bytes = 20 << 20
    pings = False
    current_version_from = (4, 7)
    own_headers = ("x-amzn-bedrock-",)

    def price_factor(self, address: Address, model: str) -> Decimal | None:
        found = BEDROCK_ID.fullmatch(address.model) or BEDROCK_ID.fullmatch(address.known_as)
        if "us-gov" in address.model or address.region.startswith("us-gov"):
            return _GOVERNMENT_PRICE
        if version(model) < REGIONAL_PRICES_FROM:
            return LIST_PRICE
        if found is None:
            return None  # An application's own profile may be global or regional.
        return LIST_PRICE if found["profile"] == "global" else REGIONAL_PRICE


class Bedrock(BedrockService):
    name = "bedrock"
    title = "Amazon Bedrock"
    url = "https://bedrock-runtime.{region}.amazonaws.com"
    signing_name = "bedrock"
    counts_edits = False
    cache_markers_from = (3, 7)
    top_level_cache_from = (4, 7)
    headers_in_body = (VERSION, BETA, USER_PROFILE)
    small_model = "global.anthropic.claude-haiku-4-5-20251001-v1:0"

    def messages_path(self, address: Address, project: str) -> str:
        action = "invoke-with-response-stream" if address.stream else "invoke"
        return model_path(address.model, action)

    def body(self, fields: Json, headers: Mapping[str, str]) -> Json:
        body = {name: value for name, value in fields.items() if name not in ("model", "stream")}
        asked = headers[VERSION]
        body["anthropic_version"] = "bedrock-2023-05-31" if asked == FIRST_VERSION else asked
        if betas := read_betas(headers.get(BETA, "")):
            own = map(str, as_list(wire.plain(body.get("anthropic_beta"))))
            body["anthropic_beta"] = list(dict.fromkeys([*own, *betas]))
        if USER_PROFILE in headers:
            body["user_profile_id"] = headers[USER_PROFILE]
        return body

    def count_request(
        self, fields: Json, headers: Mapping[str, str], address: Address, project: str
    ) -> tuple[str, Json]:
        # It counts only a request that it could answer, and for a model but not for its profile.
        budget = dig(wire.plain(fields.get("thinking")), "budget_tokens")
        limit = max(_COUNTED_MAX_TOKENS, budget + 1 if isinstance(budget, int) else 0)
        body = {"max_tokens": limit} | self.body(fields, headers)
        body.pop("user_profile_id", None)
        found = BEDROCK_ID.fullmatch(address.model) or BEDROCK_ID.fullmatch(address.known_as)
        path = model_path(found["bare"] if found else address.model, "count-tokens")
        encoded = base64.b64encode(wire.encode(body)).decode()
        return path, {"input": {"invokeModel": {"body": encoded}}}


def with_tier(response: Json, sent: Mapping[str, str], received: Mapping[str, str]) -> Json:
    """A response with Bedrock's service tier, which comes in a header, where a bill reads one."""
    tier = received.get(SERVICE_TIER) or sent.get(SERVICE_TIER, "default")
    if tier == "default":
        return response
    return response | {"usage": as_object(response.get("usage")) | {"service_tier": tier}}


def model_path(model: str, action: str) -> str:
    return f"/model/{quote(model, safe=':')}/{action}"
