"""Random conversations, held with the simulator, that mix every mechanism of the view."""

import dataclasses
import itertools
import typing

from store.simulator import Reply, Rules, Simulator
from tests.context.view_cases import (
    COMPACT,
    FROM_CODE,
    THINKING_EDIT,
    clear_thinking,
    clear_tools,
    result,
    summary,
    system,
    text,
    use,
    user,
)

BINDING = "thinking-binding-controls-2026-08-01"
BETAS = [
    "context-management-2025-06-27",
    "compact-2026-01-12",
    "compact-2026-09-04",
    "mid-conversation-system-clear-at-2026-08-21",
    "inline-tools-2026-09-15",
    "server-side-fallback-2026-07-01",
    "mcp-client-2026-09-15",
]
# The last has traits that the view does not know.
RECENT = ["claude-opus-5-5", "claude-fable-5-1", "claude-opus-4-8", "claude-opus-7"]
OLDER = ["claude-haiku-4-5", "claude-sonnet-4-5", "claude-sonnet-4-6"]
NAMES = ["read", "grep", "memory"]
TOOLS = [{"name": name, "input_schema": {"type": "object"}} for name in NAMES]
DEFERRED = {"name": "refund", "input_schema": {"type": "object"}, "defer_loading": True}
MCP_SERVER = {"type": "url", "name": "crm", "url": "https://example.com/mcp"}
SERVER_TOOLS = [
    {"type": "web_search_20260209", "name": "web_search", "allowed_domains": ["a.example"] * 60},
    {"type": "mcp_toolset", "mcp_server_name": "crm"},
]
BY_URL = [
    {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}},
    {"type": "document", "source": {"type": "file", "file_id": "file_1"}},
]


def with_random_switches(rules, rng):
    """The same clearing rule, with every other open question settled at random."""
    choices = {
        field.name: typing.get_args(field.type) or (False, True)
        for field in dataclasses.fields(Rules)
        if field.name not in ("stepped", "min_result_chars")
    }
    return dataclasses.replace(rules, **{name: rng.choice(each) for name, each in choices.items()})


class Conversation:
    def __init__(self, rules, rng, uncountable=()):
        self.uncountable = uncountable  # Any of "tools" (server tools and MCP) and "urls".
        self.rng = rng
        self.simulator = Simulator(rules=rules)
        self.ids = (f"call_{number}" for number in itertools.count())
        self.recent = self.chance(0.65)
        self.compacts = self.recent and self.chance(0.5)
        self.oddness = rng.choice([0, 0.1, 0.3])
        self.messages = [user()]
        self.running = []
        self.settings = self.new_settings()

    def chance(self, probability):
        return self.rng.random() < probability

    def odd(self):
        return self.chance(self.oddness)

    def take_turn(self):
        """Make one call, add its reply and what follows it, and give the simulator's record."""
        if self.chance(0.25):
            self.settings = self.new_settings()
        request = self.settings | {"messages": self.messages}
        if "tools" in self.uncountable:
            request |= {"tools": request["tools"] + SERVER_TOOLS, "mcp_servers": [MCP_SERVER]}
        betas = BETAS + [BINDING] * ("block_binding" in request["thinking"] or self.chance(0.7))
        on_demand = self.recent and not self.compacts and self.chance(0.1)
        if on_demand:
            request = {key: value for key, value in request.items() if key != "context_management"}
            request["compaction"] = {"type": "summarize"}
        self.simulator.script("So far, so good." if on_demand else self.new_reply())
        received = self.simulator.answer(request, betas)
        assert received.status == 200, received.error
        content = resendable(received.response["content"])
        kept = [] if on_demand else self.messages
        self.running *= not on_demand
        self.messages = [*kept, {"role": "assistant", "content": content}, *self.follow(content)]
        return received

    def new_settings(self):
        rng = self.rng
        edits = []
        if self.chance(0.5):
            keep = rng.choice([1, 1, 2, 3, "all", None])
            edits.append(clear_thinking(keep) if keep else {"type": THINKING_EDIT})
        if self.chance(0.85):
            unit, most = rng.choice([("input_tokens", 1_500), ("tool_uses", 5)])
            least = {"type": "input_tokens", "value": rng.randrange(1, 900)}
            edits.append(
                clear_tools(
                    rng.randrange(4),
                    trigger={"type": unit, "value": rng.randrange(1, most)},
                    clear_at_least=least if self.chance(0.4) else None,
                    exclude_tools=rng.sample([*NAMES, "web_search"], rng.randrange(2)),
                    clear_tool_inputs=rng.choice([False, False, True, ["read", "web_search"]]),
                )
            )
        if self.compacts:
            edits.append(COMPACT | ({"instructions": "Be brief."} if self.chance(0.3) else {}))
        binding = {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
        return {
            "model": rng.choice(RECENT if self.recent else OLDER),
            "max_tokens": 4_000,
            "system": rng.choice(["Be kind."] * 5 + ["Be quick."]),
            "tools": [*TOOLS, DEFERRED],
            "thinking": {"type": "adaptive", **binding}
            if self.recent
            else {"type": "enabled", "budget_tokens": 1_024},
            **({"context_management": {"edits": edits}} if edits else {}),
        }

    def new_reply(self):
        content = self.maybe_summary() + self.thinking()
        while self.odd():
            content += self.server_call() + self.maybe_summary() + self.thinking()
        if self.odd() and self.chance(0.3):
            return Reply(content + self.server_call(), "pause_turn")
        content.append(text())
        if self.recent and self.odd() and self.chance(0.4):
            content += [{"type": "fallback", "to": {"model": "claude-opus-4-8"}}, text()]
        for _ in range(self.rng.choice([0, 1, 1, 1, 2, 4])):
            caller = {"caller": FROM_CODE} if self.odd() else {}
            content.append(use(next(self.ids), self.rng.choice(NAMES), **caller))
        return Reply(content)

    def maybe_summary(self):
        if self.compacts and self.chance(0.15):
            return [summary(None if self.chance(0.2) else "So far, so good.")]
        return []

    def thinking(self):
        if self.recent and self.chance(0.25):
            return []
        return [{"type": "redacted_thinking"} if self.odd() else {"type": "thinking"}]

    def server_call(self):
        key = next(self.ids)
        if self.chance(0.5):
            call = use(key, "read", type="mcp_tool_use", server_name="crm")
            return [call, result(key, self.size(), type="mcp_tool_result")]
        call = use(key, "web_search", type="server_tool_use")
        return [call, result(key, self.size(), type="web_search_tool_result")]

    def size(self):
        return self.rng.randrange(1, 110) if self.odd() else self.rng.randrange(110, 3_000)

    def follow(self, content):
        if content[-1]["type"].endswith("tool_result"):
            return []
        calls = [block["id"] for block in content if block["type"] == "tool_use"]
        if self.running and self.chance(0.5):
            calls.append(self.running.pop())
        if self.chance(0.3):
            self.rng.shuffle(calls)
        results = [self.new_result(call) for call in calls]
        if not results:
            messages = [user()]
        elif self.odd():
            messages = self.rng.choice([[user(*results, "Also.")], [user(*results), user()]])
        else:
            messages = [user(*results)]
        return [*messages, self.system_message()] if self.recent and self.odd() else messages

    def new_result(self, call):
        block = result(call, self.size())
        if "urls" in self.uncountable and self.chance(0.1):
            return block | {"content": [self.rng.choice(BY_URL)]}
        if not self.odd():
            return block
        reference = {"type": "tool_reference", "tool_name": "refund"}
        change = self.rng.choice(
            [{"is_error": True}, {"status": "running"}, {"content": [reference]}]
        )
        self.running += [call] * ("status" in change)
        return block | change

    def system_message(self):
        named = {"type": "tool_reference", "name": self.rng.choice(["grep", "refund"])}
        defined = {"type": "tool_definition", "definition": TOOLS[0] | {"name": "ship"}}
        return self.rng.choice(
            [
                system(),
                system(clear_at="next_user_message"),
                system({"type": "tool_addition", "tool": self.rng.choice([named, defined])}),
                system({"type": "tool_removal", "tool": named}),
            ]
        )


def resendable(content):
    """A reply without the thinking that came before its fallback marker."""
    kinds = [block["type"] for block in content]
    marker = kinds.index("fallback") if "fallback" in kinds else 0
    return [each for each in content[:marker] if "thinking" not in each["type"]] + content[marker:]
