"""Microsoft Foundry: the Messages API, with a deployment's name in the place of the model."""

from decimal import Decimal

from store.context.platforms.base import LIST_PRICE, REGIONAL_PRICE, Address, Platform


class Foundry(Platform):
    name = "foundry"
    title = "Microsoft Foundry"
    url = "https://{resource}.services.ai.azure.com/anthropic"
    url_needs = ("resource",)
    cloud = "azure"
    key_headers = ("x-api-key", "api-key")
    lacks = frozenset({"models", "fallbacks", "speed"})  # Fast mode is a deployment of its own.

    def price_factor(self, address: Address, model: str) -> Decimal | None:
        return REGIONAL_PRICE if address.region == "us" else LIST_PRICE  # The US Data Zone.
