"""What every platform has to say of itself. The defaults are those of Anthropic's own API."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Literal

import msgspec

from store.context import wire
from store.context.headers import BETA, FIRST_VERSION, USER_PROFILE, VERSION, read_betas
from store.context.models import version
from store.context.wire import Json

MESSAGES = "/v1/messages"
COUNT_TOKENS = f"{MESSAGES}/count_tokens"
LIST_PRICE = Decimal(1)
REGIONAL_PRICE = Decimal("1.1")
REGIONAL_PRICES_FROM = (4, 5)

Feature = Literal[
    "models", "files", "threads", "fallbacks", "server_tools", "mcp", "url_sources", "speed"
]
Cloud = Literal["anthropic", "aws", "google", "azure"]
Version = tuple[int, int]

# Fields of a body that stand for headers, on the platforms that take them there.
BODY_FIELDS = {
    "anthropic_version": VERSION,
    "user_profile_id": USER_PROFILE,
    "anthropic_beta": BETA,
}


class Address(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where a call went, which on some platforms its body does not say. It is a stored format."""

    platform: str
    model: str = ""  # The platform's own id.
    stream: bool = False
    region: str = ""
    known_as: str = ""  # The model behind an id that does not tell.

    def settings(self, body: Json) -> Json:
        """A body's fields as the Messages API would have them."""
        values = {name: value for name, value in body.items() if name not in BODY_FIELDS}
        values |= {"model": self.model} if self.model else {}
        return values | {"stream": True} if self.stream else values

    def headers(self, body: Json, sent: Mapping[str, str]) -> dict[str, str]:
        """The headers that were sent, with those that the body's own fields stand for."""
        found = dict(sent)
        for field, name in BODY_FIELDS.items():
            value = body.get(field)
            if isinstance(value, list) and name == BETA:
                value = ",".join(dict.fromkeys([*map(str, value), *read_betas(sent.get(BETA, ""))]))
            if isinstance(value, str) and value:
                found[name] = value
        if found.get(VERSION, "").startswith(("bedrock-", "vertex-")):
            found[VERSION] = FIRST_VERSION
        return found


class Platform:
    name = "anthropic"
    title = "the Claude API"
    url = "https://api.anthropic.com"  # A template, of the fields of an endpoint.
    url_needs: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()  # Fields that an endpoint must have even with a URL of its own.
    cloud: Cloud = "anthropic"  # Whose credentials it takes.
    signing_name = ""  # The service in a SigV4 signature.
    key_headers: tuple[str, ...] = ()  # Where a key goes, if not in `Authorization: Bearer`.

    lacks: frozenset[Feature] = frozenset()
    max_body_bytes = wire.MAX_BODY_BYTES
    counts_edits = True  # A token count gives the size before context edits, as well as after.
    pings = True  # Without them, a long think is silence.
    cache_markers_from: Version = (0, 0)
    top_level_cache_from: Version = (0, 0)
    current_version_from: Version = (0, 0)  # Older models take only the API's first version.
    own_headers: tuple[str, ...] = ()  # Prefixes of its headers that change what a request means.
    headers_in_body: tuple[str, ...] = ()
    small_model = "claude-haiku-4-5"

    def has(self, feature: Feature) -> bool:
        return feature not in self.lacks

    def base_url(self, place: Mapping[str, str]) -> str:
        """The URL that the SDK's client would use."""
        return self.url.format_map(place)

    def messages_path(self, address: Address, project: str) -> str:
        return MESSAGES

    def api_version(self, asked: str, model: str) -> str:
        """The version to ask a model for. The first takes all that the current one does."""
        return asked if version(model) >= self.current_version_from else FIRST_VERSION

    def body(self, fields: Json, headers: Mapping[str, str]) -> Json:
        """A Messages request's fields, as this platform takes them. Values are not looked into."""
        return fields

    def count_request(
        self, fields: Json, headers: Mapping[str, str], address: Address, project: str
    ) -> tuple[str, Json]:
        """The path and the body that count a request's tokens."""
        return COUNT_TOKENS, fields

    def price_factor(self, address: Address, model: str) -> Decimal | None:
        """What a model's list price is multiplied by at an address. None if that is not known."""
        return LIST_PRICE
