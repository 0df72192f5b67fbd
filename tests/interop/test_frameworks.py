"""The guide's recipes, run with the real frameworks through the gateway.

Each chat has three turns, and each turn two parallel tool calls. A variant changes one line of a
recipe, so that the framework rewrites its history within those few turns.
"""

import asyncio
import json
import re
from pathlib import Path

import pytest

from store.simulator import Fault, Simulator
from tests.interop.environments import OFFLINE, npm_environment, python_environment
from tests.support.commands import execute
from tests.support.messages import text, text_of
from tests.support.verified import findings
from tests.support.world import sqlite_only

pytestmark = sqlite_only

GUIDE = Path(__file__).parents[2] / "docs/guides/record-an-agent-framework.md"
TRIPS = [("Basel", "Bern"), ("Lyon", "Nice"), ("Graz", "Linz")]
QUESTIONS = [f"Should I go to {one} or {other}?" for one, other in TRIPS]
INTENTS = [f"I will look up {one} and {other}." for one, other in TRIPS]
ANSWERS = [f"Both {one} and {other} will be fine." for one, other in TRIPS]
RESULTS = [f"Sunny in {city}, with a light wind from the west." for trip in TRIPS for city in trip]
SUMMARY = "The user is choosing between cities."

SUMMARISE = 'SummarizationMiddleware(model, trigger=("messages", 6), keep=("messages", 2))'
CLEAR = "ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=1, keep=2)])"
CLEAR_INPUTS = CLEAR.replace("keep=2", "keep=2, clear_tool_inputs=True")
CACHE = "AnthropicPromptCachingMiddleware()"
MIDDLEWARE = """
from langchain.agents.middleware import *
from langchain_anthropic.middleware import *
from langchain_core.decisions import BaseDecisionModel, ClassifierResponse
from langchain_core.messages import trim_messages

class Decider(BaseDecisionModel):  # LangChain ships none. This one routes to each model in turn.
    turn: int = 0
    _provider = property(lambda self: "test")

    def _classify(self, state, questions):
        self.turn += 1
        route = {"type": "choice", "choice": "ab"[self.turn % 2], "probabilities": {}}
        answers = {"choice": route | {"confidence": 1}, "noul": {"type": "noul", "noul": 0}}
        found = {name: answers[each.type] for name, each in questions.items()}
        return ClassifierResponse(model=self.model, answers=found)

other = model.model_copy(update={"model": "claude-opus-5-5"})
routes = {"a": ModelChoice(model=model, criteria="A"), "b": ModelChoice(model=other, criteria="B")}

@wrap_model_call
def window(request, handler):
    kept = trim_messages(request.messages, max_tokens=6, token_counter=len, start_on="human")
    return handler(request.override(messages=kept))

"""
API_CLEARS = """max_tokens=1024, betas=["context-management-2025-06-27"], context_management={
    "edits": [{
        "type": "clear_tool_uses_20250919",
        "trigger": {"type": "tool_uses", "value": 2},
        "keep": {"type": "tool_uses", "value": 2},
    }]
}"""
PRUNED = 'messages: pruneMessages({ messages, toolCalls: "before-last-message" }),'


def with_middleware(*names):
    return "LangChain", {r"middleware = \[[^]]*]": f"{MIDDLEWARE}middleware = [{', '.join(names)}]"}


# The heading of a recipe, and what to replace in it.
CLIENTS = {
    "tool-runner": ("Anthropic's tool runner", {}),
    "tool-runner-clearing": (
        "Anthropic's tool runner",
        {"max_tokens=1024": API_CLEARS, 'west."': 'west." + " No rain." * 40'},
    ),
    "pydantic-ai": ("Pydantic AI", {}),
    "pydantic-ai-window": ("Pydantic AI", {"message_history=history": r"\g<0>[-4:]"}),
    "langchain": ("LangChain", {}),
    "langchain-summary": with_middleware(SUMMARISE),
    "langchain-clearing": with_middleware(CLEAR),
    "langchain-window": with_middleware("window"),
    "langchain-all": with_middleware(SUMMARISE, CLEAR_INPUTS, CACHE, "TodoListMiddleware()"),
    "openai-agents": ("OpenAI Agents on LiteLLM", {}),
    "vercel-ai": ("Vercel AI SDK", {}),
    "vercel-ai-pruning": (
        "Vercel AI SDK",
        {"{ stepCountIs": "{ pruneMessages, stepCountIs", "(?<=model, )messages,": PRUNED},
    ),
}
NO_NAME = {', "onrecord-conversation": "trip-1"': ""}


class Forecaster:
    """A model that looks up both cities of each question and then answers, or else summarises."""

    def __init__(self):
        self.turn = -1

    def __call__(self, seen):
        if not seen.tools:
            return SUMMARY
        if "ToolSelectionResponse" in seen.tools:  # LangChain's selector asks which to offer.
            return [{"type": "tool_use", "name": seen.tools[0], "input": {"tools": ["forecast"]}}]
        if seen.messages[-1]["content"][-1]["type"] == "tool_result":
            return ANSWERS[self.turn]
        self.turn += 1
        thinking = {"type": "thinking", "thinking": "Two cities, so two calls."}
        calls = [
            {"type": "tool_use", "name": "forecast", "input": {"city": city}}
            for city in TRIPS[self.turn]
        ]
        return [*[thinking] * seen.source.thinks, text(INTENTS[self.turn]), *calls]


def recipe(heading, changes):
    """The language and the code of a section of the guide, after what the Python ones share."""
    opening, *sections = GUIDE.read_text().split("\n## ")
    (section,) = (each for each in sections if each.startswith(heading))
    fence = re.compile(r"```(\w+)\n(.*?)```", re.DOTALL)
    language, code = fence.search(section).groups()
    if language == "python":
        code = fence.search(opening)[2] + code
    for pattern, replacement in changes.items():
        code, count = re.subn(pattern, replacement, code)
        assert count == 1, pattern
    return language, code


async def chat(world, folder, closed_port, language, code):
    """Ask the questions through a recipe, and give the lines that it printed."""
    if language == "python":
        program = [await asyncio.to_thread(python_environment, "frameworks"), "chat.py"]
        code += f"\nfor question in {QUESTIONS!r}:\n    print(ask(question))\n"
    else:
        packages = await asyncio.to_thread(npm_environment, "vercel-ai")
        (folder / "node_modules").symlink_to(packages / "node_modules")
        program = ["node", "chat.mjs"]
        code += f"\nfor (const each of {json.dumps(QUESTIONS)}) console.log(await ask(each));\n"
    (folder / program[1]).write_text(code)
    # Whatever still tries to reach another host meets a closed port.
    proxies = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
    variables = OFFLINE | dict.fromkeys(proxies, f"http://127.0.0.1:{closed_port}")
    variables |= {"ONRECORD_URL": world.url, "ONRECORD_API_KEY": (await world.caller("app")).key}
    out, _ = await execute(*program, variables=variables, cwd=folder)
    return out.splitlines()


async def assert_is_true_record(world):
    (conversation,) = await world.all("/v1/conversations", user="u-17")
    assert len(await world.all("/v1/conversations")) == 1
    path = f"/v1/conversations/{conversation['id']}"
    assert await world.all(f"{path}/branches") == []

    transcript = await world.messages(conversation["id"])
    said = [words for turn in zip(QUESTIONS, INTENTS, ANSWERS, strict=True) for words in turn]
    assert [words for each in transcript if (words := text_of(each)) not in ("", SUMMARY)] == said
    assert all(each["call_id"] for each in transcript if each["role"] == "assistant")
    stored = json.dumps([each["content"] for each in transcript])
    assert [stored.count(result) for result in RESULTS] == [1] * len(RESULTS)

    calls = await world.calls(conversation["id"])
    assert [await world.rebuilt(call["id"]) for call in calls] == [e.body for e in world.sent]
    for call, received in zip(calls, world.sent, strict=True):
        read = received.passes[-1].text if received.status == 200 else ""
        view = await world.get(f"/v1/calls/{call['id']}/view")
        for phrase in (*said, *RESULTS, SUMMARY):
            assert (phrase in json.dumps(view["messages"])) == (phrase in read), (call, phrase)
            asked = await world.get(f"/v1/calls/{call['id']}/ask", phrase=phrase)
            was_seen = asked["answer"] in ("seen", "summary_only")
            assert was_seen == (phrase in read), (call, asked)
            # The API reports how many results it cleared, but not which.
            assert asked["certain"] or "context_management" in received.json, (call, asked)
            assert asked["answer"] != "cannot_tell", (call, asked)
    assert await findings(world.store) == []


@pytest.mark.parametrize("naming", [{}, NO_NAME], ids=["named", "unnamed"])
@pytest.mark.parametrize("client", CLIENTS)
async def test_a_chat_is_one_true_conversation(new_world, tmp_path, closed_port, client, naming):
    world = await new_world(Simulator(responder=Forecaster()))
    heading, changes = CLIENTS[client]

    printed = await chat(world, tmp_path, closed_port, *recipe(heading, changes | naming))

    assert printed == ANSWERS
    # Each variant is there to take something out of the model's view, and no plain recipe does.
    last = world.sent[-1].passes[-1].text
    assert (RESULTS[0] not in last) == bool(changes)
    await assert_is_true_record(world)


OTHER_MIDDLEWARE = {
    "limits-and-errors": [
        "ModelCallLimitMiddleware(run_limit=9), ToolCallLimitMiddleware(run_limit=9)",
        "ToolRetryMiddleware(), ToolErrorMiddleware(lambda *_: None)",
        "ModelRefusalMiddleware(), AnthropicPauseTurnMiddleware()",
        "HumanInTheLoopMiddleware({'forecast': False})",
    ],
    "tools": [
        "StateClaudeMemoryMiddleware(), StateClaudeTextEditorMiddleware()",
        "StateFileSearchMiddleware()",
    ],
    "retry": ["ModelRetryMiddleware(initial_delay=0, retry_on=(Exception,))"],
    "fallback": ["ModelFallbackMiddleware(other)"],
    "redaction": ["PIIMiddleware('x', detector='fine|look', apply_to_output=True)"],
    "emulator": ["LLMToolEmulator(model=model)"],
    "selector": ["LLMToolSelectorMiddleware(model=model)"],
    "shell-and-files": [
        "ShellToolMiddleware('.'), FilesystemFileSearchMiddleware(root_path='.')",
        "FilesystemClaudeMemoryMiddleware(root_path='.')",
        "FilesystemClaudeTextEditorMiddleware(root_path='.')",
        "ToolSearchMiddleware(searchable_tools=['glob_search'])",
    ],
    "bash-and-decisions": [
        "ClaudeBashToolMiddleware('.'), FilesystemFileSearchMiddleware(root_path='.')",
        "ProviderToolSearchMiddleware(searchable_tools=['glob_search'])",
        "ModelRouterMiddleware(choices=routes, instructions='?', classifier=Decider(model='r'))",
        "AutoModeMiddleware(tools=['forecast'], classifier=Decider(model='a'))",
    ],
}


@pytest.mark.parametrize("naming", [{}, NO_NAME], ids=["named", "unnamed"])
@pytest.mark.parametrize("kind", OTHER_MIDDLEWARE)
async def test_other_middleware_makes_no_branch(new_world, tmp_path, closed_port, kind, naming):
    world = await new_world(Simulator(responder=Forecaster()))
    if kind in ("retry", "fallback"):
        world.sim.script(Fault("400"))
    heading, changes = with_middleware(*OTHER_MIDDLEWARE[kind])

    await chat(world, tmp_path, closed_port, *recipe(heading, changes | naming))

    found = await world.all("/v1/conversations")
    (conversation,) = (each for each in found if each["message_count"] > 2)
    assert await world.all(f"/v1/conversations/{conversation['id']}/branches") == []
    said = [words for turn in zip(QUESTIONS, INTENTS, ANSWERS, strict=True) for words in turn]
    assert list(filter(None, await world.said(conversation["id"]))) == said
    # Without a name, nothing ties these helpers' prompts to the chat.
    assert len(found) == (7 if kind in ("emulator", "selector") and naming else 1)
    assert await findings(world.store) == []


async def test_a_helper_with_the_parent_header_stays_out_of_the_chat(
    new_world, tmp_path, closed_port
):
    world = await new_world(Simulator(responder=Forecaster()))
    headers = {"onrecord-user": "u-17", "onrecord-parent": "trip-1"}
    model = f"ChatAnthropic(model=MODEL, base_url=URL, api_key=KEY, default_headers={headers})"
    selecting = recipe(*with_middleware(f"LLMToolSelectorMiddleware(model={model})"))

    assert await chat(world, tmp_path, closed_port, *selecting) == ANSWERS

    (parent,) = await world.all("/v1/conversations", parent_conversation_id="none")
    assert await world.all(f"/v1/conversations/{parent['id']}/branches") == []
    assert [words for words in await world.said(parent["id"]) if words in QUESTIONS] == QUESTIONS
    children = await world.all("/v1/conversations", parent_conversation_id=parent["id"])
    assert sum(each["call_count"] for each in children) == parent["call_count"] == 6
