"""What a cloud refuses that Anthropic's own API takes."""

from store.simulator.blocks import nested
from store.simulator.dialects import Dialect
from store.simulator.errors import ApiError
from store.simulator.request import API_VERSION, Request

_SERVER_TOOLS = ("web_search", "web_fetch", "code_execution", "advisor", "mcp_toolset")


def check_platform(request: Request, dialect: Dialect) -> None:
    for name in dialect.refused_fields:
        if request.json.get(name) is not None:
            raise ApiError(f"{name}: Extra inputs are not permitted")
    for block in request.blocks if dialect.refused_sources else ():
        for part in nested(block.data):
            if part.get("type") in dialect.refused_sources:
                raise ApiError(f"{block.path}: {part['type']} sources are not supported")
    if not dialect.is_bedrock:
        return
    for at, tool in enumerate(request.tools):
        if tool.type.startswith(_SERVER_TOOLS):
            raise ApiError(
                f"tools.{at}: Input tag '{tool.type}' found using 'type' does not match any of the"
                " expected tags"
            )
    is_legacy = request.model.version < (4, 7)
    if is_legacy and request.version >= API_VERSION:
        raise ApiError(f"anthropic_version: {request.version} is not supported for this model")
    if is_legacy and request.fields.cache_control and dialect.name == "bedrock":
        raise ApiError("cache_control: Extra inputs are not permitted")
