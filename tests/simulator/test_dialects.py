"""The simulator as each platform: the SDK's own client reads it, and it refuses what that does."""

import anthropic
import httpx2
import pytest

from store.simulator import Fault, Simulator
from tests.support.messages import MODEL, user

NEW, OLD = f"/model/us.anthropic.{MODEL}", "/model/us.anthropic.claude-haiku-4-5-20251001-v1:0"
VERTEX = f"/projects/p/locations/global/publishers/anthropic/models/{MODEL}:rawPredict"
HELLO = {"max_tokens": 9, "messages": [user("Hi")]}
CURRENT = {"anthropic_version": "2026-10-21"}
FIRST = {"anthropic_version": "bedrock-2023-05-31"}
BY_URL = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}


@pytest.fixture(scope="module")
def served():
    simulator = Simulator()
    with simulator.serve() as url:
        yield simulator, url


def test_the_sdks_bedrock_client_reads_its_stream_and_its_errors(served):
    simulator, url = served
    simulator.script("Hello.", Fault("error_event"), Fault("429"))
    request = HELLO | {"model": f"us.anthropic.{MODEL}"}
    options = {"api_key": "dummy", "aws_region": "us-east-1", "max_retries": 0}
    with anthropic.AnthropicBedrock(base_url=url, **options) as client:
        with client.messages.stream(**request) as stream:
            final = stream.get_final_message()
        assert (final.id[:9], final.model, final.content[0].text) == ("msg_bdrk_", MODEL, "Hello.")
        with pytest.raises(anthropic.APIStatusError, match="serviceUnavailableException"):
            list(client.messages.create(stream=True, **request))
        with pytest.raises(anthropic.RateLimitError):
            client.messages.create(**request)


@pytest.mark.parametrize(
    ("platform", "path", "fields", "status", "named"),
    [
        ("bedrock", f"{NEW}/invoke", {}, 400, "anthropic_version: Field required"),
        ("bedrock", f"{NEW}/invoke", CURRENT | {"model": MODEL}, 400, "model: Extra"),
        ("bedrock", f"{NEW}/invoke", CURRENT | {"stream": True}, 400, "stream: Extra"),
        ("bedrock", f"{NEW}/invoke", CURRENT | {"anthropic_beta": ["new"]}, 400, "invalid beta"),
        ("bedrock", f"{NEW}/invoke", CURRENT | {"messages": [user([BY_URL])]}, 400, "url sources"),
        ("bedrock", f"{NEW}/invoke", CURRENT | {"system": "a" * (20 << 20)}, 413, "bytes"),
        ("bedrock", f"{OLD}/invoke", CURRENT, 400, "not supported for this model"),
        (
            "bedrock",
            f"{OLD}/invoke",
            FIRST | {"cache_control": {"type": "ephemeral"}},
            400,
            "cache",
        ),
        ("bedrock", f"/model/{MODEL}/invoke", CURRENT, 400, "model identifier is invalid"),
        ("bedrock", f"{NEW}/count-tokens", CURRENT, 400, "invokeModel"),
        ("bedrock", "/v1/messages", {"model": MODEL}, 404, "Not found"),
        (
            "bedrock-messages",
            "/v1/messages",
            {
                "model": f"anthropic.{MODEL}",
                "tools": [{"type": "web_search_20260209", "name": "w"}],
            },
            400,
            "does not match any of the expected tags",
        ),
        ("vertex", VERTEX, FIRST, 400, "Invalid API version"),
        ("vertex", VERTEX, CURRENT | {"thread": {"type": "create"}}, 400, "thread: Extra"),
        ("vertex", VERTEX.replace(MODEL, "claude-haiku-4-5-20251001"), CURRENT, 404, "NOT_FOUND"),
        ("foundry", "/v1/messages", {"model": "nobody"}, 404, "DeploymentNotFound"),
        ("foundry", "/v1/messages", {"model": MODEL, "fallbacks": "default"}, 400, "fallbacks"),
        ("aws", "/v1/messages", {"model": MODEL}, 400, "anthropic-workspace-id"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "",
)
def test_a_platform_refuses(served, platform, path, fields, status, named):
    simulator, url = served
    simulator.platform = platform
    headers = {"authorization": "Bearer dummy"}
    response = httpx2.post(
        url + path, json=HELLO | fields, headers=headers, trust_env=False, verify=False
    )
    assert (response.status_code, named in response.text) == (status, True), response.text
