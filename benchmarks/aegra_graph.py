"""The one-node graph that Aegra serves. It runs in Aegra's environment, not in OnRecord's."""

import json
import os

from langchain_anthropic import ChatAnthropic
from langgraph.graph import START, MessagesState, StateGraph

_settings = json.loads(os.environ["BENCHMARK_SETTINGS"])
_model = ChatAnthropic(
    model=_settings["model"],
    max_tokens=_settings["max_tokens"],
    base_url=os.environ["BENCHMARK_UPSTREAM"],
    api_key="dummy",
).bind_tools(_settings["tools"])


async def answer(state):
    return {
        "messages": [await _model.ainvoke([("system", _settings["system"]), *state["messages"]])]
    }


graph = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer").compile()
