"""Beta headers, and what each model takes."""

import typing

from anthropic.types import AnthropicBetaParam

from store.context.requests.envelope import BETAS
from tests.support.api import code_of
from tests.support.messages import SETTINGS, assistant, user
from tests.support.world import sqlite_only

NOT_NEEDED = {
    "It belongs to another endpoint": """
        admin-ip-allowlist-2026-10-22 admin-user-sign-out-2026-10-08 agent-memory-2026-07-22
        analytics-usage-cost-2026-08-24 ce-claude-code-managed-settings-2026-10-06
        ce-connectors-2026-09-16 ce-plugins-2026-09-01 ce-project-tags-2026-10-09
        dreaming-2026-04-21 efs-2026-10-01 experimental-claude-tag-2026-10-21
        google-managed-data-controls-2026-09-01 managed-agents-2026-04-01 mcp-tunnels-2026-06-22
        output-300k-2026-03-24 platform-efs-attestation-2026-11-05 spend-limit-reads-2026-09-26
        telemetry-destinations-2026-08-11 user-profiles-billing-2026-10-01 webhooks-2026-10-07
        user-profiles-2026-03-24 user-profiles-2026-08-18 user-profiles-2026-09-04
    """,
    "No field calls for it: the caller opts in through `betas`": """
        context-1m-2025-08-07 dev-full-thinking-2025-05-14 interleaved-thinking-2025-05-14
        model-context-window-exceeded-2025-08-26 output-128k-2025-02-19
        thinking-token-count-2026-05-13
    """,
    "Another version of it is added": """
        mcp-client-2025-04-04 mcp-client-2025-11-20 mcp-client-2026-11-21
        mid-conversation-tool-changes-2026-07-01 server-side-fallback-2026-06-01
    """,
    "Its field is refused in settings": """
        fallback-credit-2026-06-01 fallback-credit-2026-07-01 message-threads-2026-08-12
    """,
}


def test_every_beta_of_the_sdk_is_added_when_needed_or_named_as_not_needed():
    listed = set(typing.get_args(typing.get_args(AnthropicBetaParam)[1]))
    assert listed - set(BETAS.values()) == set(" ".join(NOT_NEEDED.values()).split())


@sqlite_only
async def test_settings_that_need_a_beta_get_it(world):
    tools = ["computer_20241022", "computer_20250124", "computer_20251124"]
    for settings in [
        {"thinking": {"type": "adaptive", "display": "updates"}},
        {"thinking": {"type": "adaptive", "display": "titles"}},
        {"server_timeout_minutes": 15},
        {"tools": [{"type": "code_execution_20250522", "name": "code_execution"}]},
        *({"tools": [{"type": kind, "name": "computer"}]} for kind in tools),
    ]:
        assert (await world.run(await world.create(settings), "Hi"))["error"] is None


@sqlite_only
async def test_prefill_and_a_thinking_budget_are_refused_by_the_models_number(world):
    budget = {"thinking": {"type": "enabled", "budget_tokens": 1024}, "max_tokens": 2048}
    for model, takes_prefill, takes_budget in [
        ("claude-3-7-sonnet-20250219", True, True),
        ("claude-sonnet-4-20250514", True, True),
        ("claude-haiku-4-5-20251001", True, True),
        ("claude-sonnet-4-6", False, True),
        ("claude-opus-4-7", False, False),
        ("claude-fable-5", False, False),
        ("claude-opus-6", False, False),
    ]:
        conversation = await world.create({"model": model})
        await world.run(conversation, "Hi", assistant("{"), status=200 if takes_prefill else 400)
        body = {"settings": SETTINGS | budget | {"model": model}}
        await world.post("/v1/conversations", body, status=200 if takes_budget else 400)
    assert [each.error for each in world.sent] == [None] * 3


@sqlite_only
async def test_sonnet_5_takes_no_system_message(world):
    conversation = await world.create({"model": "claude-sonnet-5"}, messages=[user("Hi")])
    refused = await world.run(conversation, {"role": "system", "content": "Be brief."}, status=400)
    assert code_of(refused) == "system_messages_unsupported"
