"""Choosing a platform, for the service or for one tenant."""

import asyncio
import json
import typing

import anthropic
import pytest

from store.config import Config, PlatformName
from store.context.platforms import PLATFORMS
from store.errors import Misconfigured
from store.records.endpoints import Endpoints
from store.simulator import Simulator
from tests.support.api import code_of
from tests.support.platforms import model_on
from tests.support.world import sqlite_only

pytestmark = pytest.mark.usefixtures("quick_changes")


def endpoint(platform, **place):
    given = {f"upstream_{name}": value for name, value in ({"url": None} | place).items()}
    return Endpoints(Config.load(upstream_platform=platform, **given)).service


def test_each_platform_has_the_url_of_the_sdks_client_for_it():
    aws, google = (
        {"api_key": "dummy", "aws_region": "eu-west-1"},
        {"project": "p", "workspace": "w"},
    )
    vertex = {"access_token": "dummy", "project_id": "p"}
    pairs = [  # These clients are made, and never used.
        (endpoint("anthropic"), anthropic.Anthropic(api_key="dummy")),
        (endpoint("bedrock", region="eu-west-1"), anthropic.AnthropicBedrock(**aws)),
        (endpoint("bedrock-messages", region="eu-west-1"), anthropic.AnthropicBedrockMantle(**aws)),
        (endpoint("aws", region="eu-west-1"), anthropic.AnthropicAWS(workspace_id="w", **aws)),
        (
            endpoint("foundry", resource="r"),
            anthropic.AnthropicFoundry(resource="r", api_key="dummy"),
        ),
        (
            endpoint("google-cloud", **google),
            anthropic.AnthropicGoogleCloud(
                project="p", workspace_id="w", token_provider=lambda: "dummy"
            ),
        ),
        *(
            (
                endpoint("vertex", region=each, project="p"),
                anthropic.AnthropicVertex(region=each, **vertex),
            )
            for each in ("global", "eu", "us-east5")
        ),
    ]
    for ours, client in pairs:
        with client:
            assert ours.url == str(client.base_url).rstrip("/")
    assert (
        {ours.platform.name for ours, _ in pairs}
        == set(PLATFORMS)
        == set(typing.get_args(PlatformName))
    )


@pytest.mark.parametrize(
    ("platform", "place", "named"),
    [
        ("azure", {}, "ONRECORD_UPSTREAM_PLATFORM"),
        ("bedrock", {}, "ONRECORD_UPSTREAM_REGION"),
        ("bedrock", {"region": "us east"}, "ONRECORD_UPSTREAM_REGION"),
        ("vertex", {"region": "global", "url": "http://127.0.0.1:1"}, "ONRECORD_UPSTREAM_PROJECT"),
        ("foundry", {"resource": "r", "models": "chat"}, "ONRECORD_UPSTREAM_MODELS"),
    ],
)
def test_a_setting_that_is_missing_or_wrong_is_named(platform, place, named):
    with pytest.raises(Misconfigured, match=named):
        endpoint(platform, **place)


def test_the_environment_gives_a_key_only_for_anthropics_own_api(monkeypatch):
    def key(platform):
        found = Config.load(upstream_platform=platform).upstream_api_key
        return found and found.get_secret_value()

    monkeypatch.setenv("ANTHROPIC_API_KEY", "anthropics")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy-id")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret")
    assert {name: key(name) for name in PLATFORMS if key(name)} == {"anthropic": "anthropics"}


async def test_one_tenant_moves_to_bedrock_with_its_conversation_and_no_key_goes_astray(new_world):
    bedrock = Simulator(platform="bedrock")
    serving = bedrock.serve()
    url = await asyncio.to_thread(serving.__enter__)
    world = await new_world(upstream_origins=url)
    world.stack.push_async_callback(asyncio.to_thread, serving.__exit__, None, None, None)
    acme = await world.caller("admin", "acme")
    await acme.patch("/v1/tenant", {"upstream_key": "anthropics"})
    conversation = await acme.create()
    await acme.run(conversation, "Hi")

    upstream = {
        "platform": "bedrock",
        "url": url,
        "models": {model_on("bedrock"): "claude-sonnet-5-5"},
    }
    assert (await acme.set_policy(upstream=upstream))["policy"]["upstream"] == upstream
    assert "another platform" in (await acme.run(conversation, "Again"))["error"]["message"]
    await acme.patch("/v1/tenant", {"upstream_key": None})
    assert "No upstream key" in (await acme.run(conversation))["error"]["message"]
    await acme.patch("/v1/tenant", {"upstream_key": "bedrocks"})
    other = await world.another()
    other.key = acme.key
    assert "model_mapped" in await acme.adjustments(await other.run(conversation))
    await world.run(await world.create(), "Hi")

    assert [call["platform"] for call in await acme.calls(conversation)] == ["anthropic", "bedrock"]
    assert [each.headers["authorization"] for each in bedrock.requests] == ["Bearer bedrocks"]
    assert [each.headers["authorization"] for each in world.sent] == [
        "Bearer anthropics",
        "Bearer dummy",
    ]
    vertex = {"platform": "vertex", "region": "global", "project": "p"}
    assert (await acme.set_policy(upstream=vertex))["policy"]["upstream"] == vertex
    assert (await acme.set_policy(upstream=None))["policy"]["upstream"] is None


@sqlite_only
async def test_a_tenant_cannot_point_the_service_at_an_address_of_its_choice(world, closed_port):
    here = f"http://127.0.0.1:{closed_port}"
    vertex = {"platform": "vertex", "region": "global", "project": "p"}
    account = {"client_email": "a@b.example", "private_key": "k"}
    for upstream, key, named in (
        ({"platform": "anthropic", "url": here}, "k", "ONRECORD_UPSTREAM_ORIGINS"),
        (vertex, account | {"token_uri": here}, "ONRECORD_UPSTREAM_ORIGINS"),
        (vertex, {"type": "external_account"}, "client_email"),
        ({"platform": "foundry", "resource": "127.0.0.1/"}, "k", "resource"),
        ({"platform": "bedrock"}, "k", "policy.upstream.region"),
        (None, account, "takes a key"),
    ):
        given = key if isinstance(key, str) else json.dumps(key)
        body = {"policy": {"upstream": upstream}, "upstream_key": given}
        answer = await world.patch("/v1/tenant", body, status=400)
        assert named in answer["error"]["message"]
        assert "ORIGINS" not in named or code_of(answer) == "origin_not_allowed"
    tenant = await world.get("/v1/tenant")
    assert (tenant["policy"]["upstream"], tenant["has_upstream_key"]) == (None, False)
