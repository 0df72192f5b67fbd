"""The platforms that serve Claude. Each is one module: its features as data, and its dialect."""

from collections.abc import Callable
from decimal import Decimal
from functools import partial

from store.context.models import BEDROCK_ID, VERTEX_ID
from store.context.platforms.aws import ClaudeOnAws
from store.context.platforms.base import Address, Platform
from store.context.platforms.bedrock import Bedrock
from store.context.platforms.bedrock_messages import BedrockMessages
from store.context.platforms.foundry import Foundry
from store.context.platforms.google_cloud import GoogleCloud
from store.context.platforms.vertex import Vertex

PLATFORMS = {
    kind.name: kind()
    for kind in (Platform, Bedrock, BedrockMessages, Vertex, Foundry, ClaudeOnAws, GoogleCloud)
}

PriceFactor = Callable[[str], Decimal | None]  # By model. None where it is not known.


def implied_address(model: str) -> Address | None:
    """The address that the form of an id gives away, for a call whose own is not known."""
    if "." in model and BEDROCK_ID.fullmatch(model):
        return Address(Bedrock.name, model)
    return Address(Vertex.name, model) if "@" in model and VERTEX_ID.fullmatch(model) else None


def price_factor(address: Address | None, model: str) -> PriceFactor | None:
    """What a call's list prices are multiplied by. None for a call to Anthropic's own API."""
    address = address or implied_address(model)
    return partial(PLATFORMS[address.platform].price_factor, address) if address else None
