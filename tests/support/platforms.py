"""The service on each platform, with the simulator standing in for it."""

import pytest

from store.simulator import Simulator
from tests.support.messages import MODEL

# Each platform's settings, and its id for the tests' usual model.
PLACES = {
    "bedrock": ({"region": "us-east-1"}, f"us.anthropic.{MODEL}"),
    "bedrock-messages": ({"region": "us-east-1"}, f"anthropic.{MODEL}"),
    "vertex": ({"region": "us-east5", "project": "acme"}, f"{MODEL}@default"),
    "foundry": ({}, "support-chat"),
    "aws": ({"region": "us-east-1", "workspace": "wrkspc_1"}, MODEL),
    "google-cloud": ({}, MODEL),
}
OLD_ON_BEDROCK = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
PROFILE = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1b2c3"

each_platform = pytest.mark.parametrize("platform", PLACES)


def model_on(platform):
    return PLACES[platform][1]


async def world_on(new_world, platform, simulator=None, **config):
    deployments = {"support-chat": MODEL, PROFILE: MODEL}
    sim = Simulator(platform=platform, deployments=deployments, **(simulator or {}))
    place = {f"upstream_{name}": value for name, value in PLACES[platform][0].items()}
    return await new_world(sim, upstream_platform=platform, **place | config)
