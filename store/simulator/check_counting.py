"""What a request for a message may hold, and a token count may not."""

from store.simulator.blocks import nested
from store.simulator.errors import ApiError
from store.simulator.request import Request

_SERVER_TOOLS = ("web_search", "web_fetch", "code_execution", "tool_search_tool")
_NOT_HERE = "not supported in the count_tokens endpoint"


def check_countable(request: Request) -> None:
    parts = [part for block in request.blocks for part in nested(block.data)]
    kinds = [tool.type for tool in request.tools]
    kinds += [str(p["definition"].get("type")) for p in parts if p.get("definition")]
    if names := ", ".join(kind for kind in kinds if kind.startswith(_SERVER_TOOLS)):
        raise ApiError(
            f"Server tools are {_NOT_HERE}: {names}. Use the /v1/messages endpoint instead."
        )
    if request.json.get("mcp_servers") or "mcp_toolset" in kinds:
        raise ApiError(f"MCP servers are {_NOT_HERE}.")
    if any(part.get("type") in ("url", "file") for part in parts):
        raise ApiError(f"URL and file sources are {_NOT_HERE}.")
