"""Google's Vertex AI: the model in the path, and the API's version in the body."""

from collections.abc import Mapping
from decimal import Decimal
from urllib.parse import quote

from store.context.headers import FIRST_VERSION, VERSION
from store.context.models import version
from store.context.platforms.base import (
    LIST_PRICE,
    REGIONAL_PRICE,
    REGIONAL_PRICES_FROM,
    Address,
    Platform,
)
from store.context.wire import Json

_HOSTS = {
    "global": "aiplatform.googleapis.com",
    "us": "aiplatform.us.rep.googleapis.com",
    "eu": "aiplatform.eu.rep.googleapis.com",
}


class Vertex(Platform):
    name = "vertex"
    title = "Google Vertex AI"
    needs = ("region", "project")
    cloud = "google"
    lacks = frozenset({"models", "files", "threads", "fallbacks"})
    max_body_bytes = 30 << 20
    own_headers = ("x-vertex-ai-",)
    headers_in_body = (VERSION,)
    small_model = "claude-haiku-4-5@20251001"

    def base_url(self, place: Mapping[str, str]) -> str:
        region = place["region"]
        return f"https://{_HOSTS.get(region, f'{region}-aiplatform.googleapis.com')}/v1"

    def messages_path(self, address: Address, project: str) -> str:
        action = "streamRawPredict" if address.stream else "rawPredict"
        return model_path(project, address.region, address.model, action)

    def body(self, fields: Json, headers: Mapping[str, str]) -> Json:
        body = {name: value for name, value in fields.items() if name != "model"}
        asked = headers[VERSION]
        body["anthropic_version"] = "vertex-2023-10-16" if asked == FIRST_VERSION else asked
        return body

    def count_request(
        self, fields: Json, headers: Mapping[str, str], address: Address, project: str
    ) -> tuple[str, Json]:
        path = model_path(project, address.region, "count-tokens", "rawPredict")
        return path, self.body(fields, headers) | {"model": address.model}

    def price_factor(self, address: Address, model: str) -> Decimal | None:
        if address.region == "global" or version(model) < REGIONAL_PRICES_FROM:
            return LIST_PRICE
        return REGIONAL_PRICE if address.region else None


def model_path(project: str, region: str, model: str, action: str) -> str:
    publisher = f"/projects/{project}/locations/{region}/publishers/anthropic"
    return f"{publisher}/models/{quote(model, safe='@')}:{action}"
