"""What a token count refuses, per-message effort, and resumption tokens."""

import pytest

from store.simulator import Reply, Simulator
from store.simulator.check_settings import KNOWN_BETAS
from tests.simulator.build import BINDING_MODEL, assistant, request, result, use, user

HI = user("Hi")
EFFORT = {"role": "system", "content": [], "output_config": {"effort": "low"}}
IMAGE = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}
FILE = {"type": "document", "source": {"type": "file", "file_id": "file_1"}}


@pytest.mark.parametrize(
    "body",
    [
        request(tools=[{"type": "web_search_20260209", "name": "web_search"}]),
        request(mcp_servers=[{"type": "url", "name": "crm", "url": "https://example.com"}]),
        request([user(FILE)]),
        request([HI, assistant(use("a")), user(result("a", [IMAGE]))]),
    ],
)
def test_a_count_refuses_some_of_what_a_call_takes(body):
    assert Simulator().answer(body, KNOWN_BETAS).error is None
    assert "count_tokens" in Simulator().count_tokens(body, KNOWN_BETAS).error


def test_effort_needs_its_beta_and_binds_later_thinking():
    sim, start = Simulator(), [HI, assistant("Hello")]
    body = request([*start, EFFORT, HI], model=BINDING_MODEL)
    assert "output_config: Extra inputs" in sim.answer(body).error
    sim.script([{"type": "thinking"}, {"type": "text", "text": "Yes"}])
    rest = [assistant(*sim.answer(body, KNOWN_BETAS).response["content"]), HI]
    for middle, is_bound in [([EFFORT, HI], True), ([HI, EFFORT], False), ([HI], False)]:
        got = sim.answer(request([*start, *middle, *rest], model=BINDING_MODEL), KNOWN_BETAS)
        assert (got.error is None) == is_bound


def test_a_paused_turn_goes_on_only_with_its_token_and_the_same_request():
    sim, enabled = Simulator(), {"type": "enabled"}
    sim.script(Reply("So far", "server_timeout"))
    paused = sim.answer(request([HI], resumption=enabled), KNOWN_BETAS).response
    given = enabled | {"token": paused["stop_details"]["resumption"]["token"]}

    def code(**fields):
        got = sim.answer(request([HI, assistant(*paused["content"])], **fields), KNOWN_BETAS)
        return got.error and got.response["error"]["details"]["error_code"]

    assert code(resumption=enabled) == "resumption_token_required"
    assert code(resumption=given, system="New") == "resumption_request_changed"
    assert code(resumption=given) is None
