"""A model's id in any platform's form gets that model's traits, and its price in that region."""

from datetime import date
from decimal import Decimal

import pytest

from store.context.billing.cost import bill
from store.context.billing.prices import Prices, dollars
from store.context.models import base_name, traits, version
from store.context.platforms import price_factor
from store.context.platforms.base import Address

PRICES = Prices.load()
ARN = "arn:aws:bedrock:eu-west-1:123456789012"
OWN_PROFILE = f"{ARN}:application-inference-profile/a1b2c3"


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("anthropic.claude-haiku-4-5-20251001-v1:0", "claude-haiku-4-5"),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", "claude-sonnet-4-5"),
        ("us-gov.anthropic.claude-3-7-sonnet-20250219-v1:0:200k", "claude-3-7-sonnet"),
        ("global.anthropic.claude-opus-4-6-v1", "claude-opus-4-6"),
        ("anthropic.claude-opus-5-5", "claude-opus-5-5"),
        (f"{ARN}:inference-profile/eu.anthropic.claude-sonnet-5-5", "claude-sonnet-5-5"),
        ("arn:aws:bedrock:us-east-1::foundation-model/anthropic.claude-opus-5", "claude-opus-5"),
        ("claude-sonnet-4-5@20250929", "claude-sonnet-4-5"),
        ("claude-3-5-sonnet-v2@20241022", "claude-3-5-sonnet"),
        ("claude-opus-4-6@default", "claude-opus-4-6"),
    ],
)
def test_an_id_names_its_model(model, name):
    assert (base_name(model), traits(model), version(model)) == (name, traits(name), version(name))
    assert PRICES.on(model, date.max) is PRICES.on(name, date.max) is not None


@pytest.mark.parametrize("model", [OWN_PROFILE, "support-chat", "amazon.nova-pro-v1:0"])
def test_an_id_that_does_not_tell_has_no_traits_and_no_price(model):
    assert (base_name(model), traits(model).compacts, PRICES.knows(model)) == (model, None, False)


@pytest.mark.parametrize(
    ("address", "served_by", "cost", "lower_bound"),
    [
        (Address("bedrock", "global.anthropic.claude-opus-5"), "claude-opus-5", "5", False),
        (Address("bedrock", "us.anthropic.claude-opus-5"), "claude-opus-5", "5.5", False),
        (Address("bedrock", "us-gov.anthropic.claude-opus-5"), "claude-opus-5", "6", False),
        (Address("bedrock", "us.anthropic.claude-opus-4-1-v1:0"), "claude-opus-4-1", "15", False),
        (Address("bedrock", OWN_PROFILE), "claude-opus-5", "5", True),
        (
            Address("bedrock", OWN_PROFILE, known_as="eu.anthropic.claude-opus-5"),
            "claude-opus-5",
            "5.5",
            False,
        ),
        (Address("bedrock-messages", "anthropic.claude-opus-5"), "claude-opus-5", "5.5", False),
        (Address("vertex", "claude-opus-5", region="global"), "claude-opus-5", "5", False),
        (Address("vertex", "claude-opus-5", region="us-east5"), "claude-opus-5", "5.5", False),
        (Address("vertex", "claude-opus-5"), "claude-opus-5", "5", True),
        (Address("foundry", "chat"), "claude-opus-5", "5", False),
        (Address("foundry", "chat", region="us"), "claude-opus-5", "5.5", False),
        (Address("foundry", "chat"), "chat", "0", True),
        (Address("aws", "claude-opus-5", region="us-east-1"), "claude-opus-5", "5", False),
    ],
)
def test_a_million_input_tokens_cost_what_the_region_charges(address, served_by, cost, lower_bound):
    response = {"model": served_by, "usage": {"input_tokens": 10**6, "output_tokens": 0}}
    factor = price_factor(address, address.model)
    found = bill(response, address.model, PRICES, date(2027, 1, 4), True, None, factor)
    assert (dollars(found.cost), found.lower_bound) == (Decimal(cost), lower_bound)
