"""A response's usage read as a list of iterations, each with its model and whether it is billed.

Reading never fails. Whatever is missing or malformed counts as nothing, and is marked as such.
"""

from dataclasses import dataclass
from functools import cached_property

import msgspec

from store.context.lenient import as_list, as_object, as_text, dig
from store.context.models import base_name
from store.context.wire import Json

_BILLED_REFUSALS = ("bio", "frontier_llm", "reasoning_extraction")
# Blocks that show work which the top-level usage leaves out.
_ITEMISED_ONLY = ("compaction", "advisor_tool_result", "fallback")
_MAX_COUNT = 10**9  # Far above any real call.
_FREE_CODE_SINCE = "20260209"  # From this version on, the web tools make code execution free.


class Tokens(msgspec.Struct, frozen=True, array_like=True, gc=False):
    input_tokens: int = 0
    output_tokens: int = 0
    cache_creation_input_tokens: int = 0
    cache_read_input_tokens: int = 0

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_creation_input_tokens + other.cache_creation_input_tokens,
            self.cache_read_input_tokens + other.cache_read_input_tokens,
        )

    @property
    def prompt(self) -> int:
        return self.input_tokens + self.cache_creation_input_tokens + self.cache_read_input_tokens


@dataclass(slots=True)
class Iteration:
    type: str
    model: str
    tokens: Tokens
    write_1h: int
    billed: bool = True

    @property
    def answers(self) -> bool:
        return self.type in ("message", "fallback_message")


class ReportedUsage:
    """What one response says it used. `doubtful` is set once a part of that is unknown."""

    def __init__(self, response: Json, request_model: str, tools: object = None) -> None:
        self.doubtful = False
        self.usage = as_object(response.get("usage"))
        self.blocks = [as_object(block) for block in as_list(response.get("content"))]
        self.model = as_text(response.get("model")) or request_model

        reported = self.usage.get("iterations")
        entries = [as_object(entry) for entry in as_list(reported)]
        self.doubtful |= bool(reported) and not entries
        self.fell_back = any(entry.get("type") == "fallback_message" for entry in entries)
        unnamed = request_model if self.fell_back else self.model
        self.iterations = [self._read(entry, unnamed) for entry in entries]
        self.itemised = bool(entries)

        in_doubt = self.doubtful
        self.top_level = self._read(self.usage | {"type": "message"}, self.model)
        if self.itemised:
            self.doubtful = in_doubt  # The top level is then only shown, never billed.
        else:
            self.iterations = [self.top_level]
            self.doubtful |= any(block.get("type") in _ITEMISED_ONLY for block in self.blocks)

        self.answering = [iteration for iteration in self.iterations if iteration.answers]
        self.web_searches = self._read_server_tools(response, tools)
        if self.fell_back:
            self._waive_declined_hops()
        if response.get("stop_reason") == "refusal" and self.answering:
            self._waive_refusal(response)

    @cached_property
    def prompt_tokens(self) -> int:
        """The prompt tokens of all the iterations together."""
        return sum(iteration.tokens.prompt for iteration in self.iterations)

    @cached_property
    def answering_models(self) -> set[str]:
        return {iteration.model for iteration in self.answering}

    def _count(self, value: object) -> int:
        if type(value) is int and 0 <= value <= _MAX_COUNT:
            return value
        self.doubtful = True
        return 0

    def _read(self, entry: Json, model: str) -> Iteration:
        tokens = Tokens(
            self._count(entry.get("input_tokens")),
            self._count(entry.get("output_tokens")),
            self._count(entry.get("cache_creation_input_tokens") or 0),
            self._count(entry.get("cache_read_input_tokens") or 0),
        )
        split = as_object(entry.get("cache_creation"))
        write_5m = self._count(split.get("ephemeral_5m_input_tokens") or 0)
        write_1h = self._count(split.get("ephemeral_1h_input_tokens") or 0)
        # Writes of unstated lifetime are priced as the cheaper kind.
        self.doubtful |= write_5m + write_1h < tokens.cache_creation_input_tokens
        kind = as_text(entry.get("type"))
        is_own = kind in ("message", "compaction")
        model = as_text(entry.get("model")) or (model if is_own else "unknown")
        return Iteration(kind, model, tokens, min(write_1h, tokens.cache_creation_input_tokens))

    def _read_server_tools(self, response: Json, tools: object) -> int:
        requests = dict(as_object(self.usage.get("server_tool_use")))
        searches = self._count(requests.pop("web_search_requests", None) or 0)
        requests.pop("web_fetch_requests", None)  # Free beyond its tokens.
        # Container time is charged by the hour, and no response reports it.
        ran_code = bool(response.get("container")) or any(
            block.get("type") == "server_tool_use"
            and "code_execution" in as_text(block.get("name"))
            for block in self.blocks
        )
        ran_code |= bool(requests.pop("code_execution_requests", None))
        self.doubtful |= (ran_code and not _is_code_free(tools)) or any(requests.values())
        return searches

    def _waive_declined_hops(self) -> None:
        categories = {
            base_name(as_text(dig(block, "from", "model"))): dig(block, "trigger", "category")
            for block in self.blocks
            if block.get("type") == "fallback"
        }
        spoke = {base_name(self.model)}
        for iteration in self.answering:
            model = base_name(iteration.model)
            if iteration.tokens.output_tokens or iteration.type == "fallback_message":
                spoke.add(model)
            if model not in spoke:
                iteration.billed = categories.get(model) in _BILLED_REFUSALS
                self.doubtful |= model not in categories

    def _waive_refusal(self, response: Json) -> None:
        after = self.blocks[-1].get("type") if self.blocks else "start"
        silent = after in ("start", "fallback", "compaction")
        billed = dig(response, "stop_details", "category") in _BILLED_REFUSALS
        if silent and not billed and not response.get("incomplete_content"):
            last = self.answering[-1]
            last.billed = False
            # Output may have been withheld, and a summary may count as output.
            self.doubtful |= last.tokens.output_tokens > 0 or after == "compaction"


def _is_code_free(tools: object) -> bool:
    kinds = (as_text(as_object(tool).get("type")).rpartition("_") for tool in as_list(tools))
    return any(
        name in ("web_search", "web_fetch") and version.isdecimal() and version >= _FREE_CODE_SINCE
        for name, _, version in kinds
    )
