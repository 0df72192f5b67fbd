"""Copies of a request that `count_tokens` takes.

It refuses server tools, MCP servers, and images or documents that the API would have to load. Each
gets a stand-in in the same place. Their true sizes are unknown, so such a count is an estimate.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from store.context import text, wire
from store.context.blocks import HAS_REMOTE, REFERS, TOOL_CHANGES, Facts, read_facts
from store.context.lenient import as_object, as_text, dig, objects
from store.context.view.reading import Sent
from store.context.wire import Json
from store.upstream.padding import filler

MEDIA_TOKENS = 1_600  # About an image of the usual full size, or one page of a PDF.
_SERVER_TOOL = re.compile(r"web_search_|web_fetch_|code_execution_|tool_search_tool_|mcp_toolset")
_CHARACTERS_PER_TOKEN = 5  # Of a signature, which is the reasoning in base64.


class Countable(NamedTuple):
    settings: Json
    messages: list[Sent]
    tools: bool  # Whether any tool has a stand-in.
    media: int  # How many images and documents have one.

    @property
    def is_altered(self) -> bool:
        """Whether anything has a stand-in. Thinking bound to the request then no longer fits."""
        return self.tools or bool(self.media)


def countable(
    settings: Json, messages: Sequence[Sent], media_tokens: int = MEDIA_TOKENS
) -> Countable:
    """The request with stand-ins, block for block. One that needs none is left as it is."""
    replacer = _Replacer(media_tokens)
    copies = [replacer.message(each) if _may_change(each.facts) else each for each in messages]
    tools = [replacer.tool(tool) for tool in objects(settings.get("tools"))]
    if not (replacer.tools or settings.get("mcp_servers")):
        return Countable(settings, copies, tools=False, media=replacer.media)
    # A search may have found tools that only an MCP server defines.
    blocks = (block for each in messages for block in each.facts.blocks)
    found = {entry[1:] for block in blocks for entry in block.tools if entry[0] == REFERS}
    missing = sorted(found - {as_text(tool.get("name")) for tool in tools} - replacer.defined)
    tools += [_tool(name) | {"defer_loading": True} for name in missing]
    kept = {name: value for name, value in settings.items() if name != "mcp_servers"}
    return Countable(kept | {"tools": tools}, copies, tools=True, media=replacer.media)


def thinking_tokens(block: Json) -> int:
    """A guess at the size of the reasoning that a thinking block carries."""
    return len(as_text(block.get("signature") or block.get("data"))) // _CHARACTERS_PER_TOKEN


def with_longer_prompt(settings: Json, tokens: int) -> Json:
    if tokens <= 0:
        return settings
    system = settings.get("system") or []
    blocks = [{"type": "text", "text": system}] if isinstance(system, str) else system
    return settings | {"system": [*blocks, filler(tokens)]}


def _may_change(facts: Facts) -> bool:
    return any(block.flags & HAS_REMOTE or block.type in TOOL_CHANGES for block in facts.blocks)


def _tool(name: str) -> Json:
    return {"name": name, "input_schema": {"type": "object"}}


def _toolset_name(server: object) -> str:
    return re.sub(r"[^\w-]", "_", f"mcp_{server}", flags=re.ASCII)[:64]


class _Replacer:
    def __init__(self, media_tokens: int) -> None:
        self.tools = False
        self.media = 0
        self.defined: set[str] = set()  # Tools that a message defines.
        self._media_tokens = media_tokens

    def message(self, message: Sent) -> Sent:
        blocks = text.blocks_of(message.raw)
        copies = self._part(blocks)
        if copies == blocks:
            return message
        raw = wire.encode({**wire.fields(message.raw), "content": copies})
        return Sent(message.id, raw, read_facts(raw))

    def tool(self, tool: Json) -> Json:
        if not _SERVER_TOOL.match(as_text(tool.get("type"))):
            # The code that may call it is gone. Such a request has a server tool in any case.
            return {name: value for name, value in tool.items() if name != "allowed_callers"}
        self.tools = True
        name = as_text(tool.get("name")) or _toolset_name(tool.get("mcp_server_name"))
        return _tool(name) | {key: tool[key] for key in ("defer_loading",) if key in tool}

    def _part(self, part: Any) -> Any:
        if isinstance(part, list):
            return [self._part(item) for item in part]
        if not isinstance(part, dict):
            return part
        kind = part.get("type")
        if kind in ("tool_addition", "tool_removal"):
            return part | {"tool": self._changed_tool(as_object(part.get("tool")))}
        if kind == "container_upload" or dig(part, "source", "type") in ("url", "file"):
            self.media += 1
            words = filler(self._media_tokens)
            if kind != "document":
                return words
            # Citations number the documents, so it stays one.
            source = {"type": "text", "media_type": "text/plain", "data": words["text"]}
            return part | {"source": source}
        return part | {key: self._part(part[key]) for key in ("content", "source") if key in part}

    def _changed_tool(self, tool: Json) -> Json:
        if definition := as_object(tool.get("definition")):
            self.defined.add(as_text(definition.get("name")))
            is_refused = _SERVER_TOOL.match(as_text(definition.get("type")))
            return tool | {"definition": self.tool(definition)} if is_refused else tool
        if server := tool.get("server_name"):
            self.tools = True
            return {"type": "tool_reference", "name": _toolset_name(server)}
        return tool
