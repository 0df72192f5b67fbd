"""What a request asks for that its platform lacks."""

from collections.abc import Iterable, Iterator

from store.context import wire
from store.context.history.turns import Problem
from store.context.lenient import as_list, as_text, dig, objects
from store.context.models import version
from store.context.platforms.base import Feature, Platform
from store.context.wire import Json

CODE = "unsupported_on_platform"

_NAMES: dict[Feature, str] = {
    "models": "Models API",
    "files": "Files API",
    "threads": "threads",
    "fallbacks": "server-side fallback",
    "server_tools": "server tools",
    "mcp": "MCP connector",
    "url_sources": "URL sources",
    "speed": "`speed` setting",
}
_FIELDS: dict[str, Feature] = {
    "thread": "threads",
    "fallbacks": "fallbacks",
    "mcp_servers": "mcp",
    "speed": "speed",
}
_TOOLS: dict[str, Feature] = {
    **dict.fromkeys(("web_search_", "web_fetch_", "code_execution_", "advisor_"), "server_tools"),
    "mcp_toolset": "mcp",
}
_SOURCES: dict[str, Feature] = {"url": "url_sources", "file": "files"}


def lacking(platform: Platform, feature: Feature) -> str:
    return f"{platform.title} has no {_NAMES[feature]}."


def in_settings(platform: Platform, model: str, values: Json) -> Problem | None:
    used = [(name, feature) for name, feature in _FIELDS.items() if values.get(name)]
    for index, tool in enumerate(objects(values.get("tools"))):
        kind = as_text(tool.get("type"))
        used += [
            (f"tools.{index}.{kind}", f) for start, f in _TOOLS.items() if kind.startswith(start)
        ]
    if values.get("cache_control") and (0, 0) < version(model) < platform.top_level_cache_from:
        reason = f"{platform.title} takes no top-level cache marker for {model}. Mark a block."
        return Problem(CODE, "cache_control", reason)
    return _first(platform, used)


def in_messages(
    platform: Platform, raws: Iterable[bytes], where: str = "messages"
) -> Problem | None:
    """The first source that the platform cannot load. Few messages have to be parsed for it."""
    signs = [b'"%b"' % kind.encode() for kind, each in _SOURCES.items() if not platform.has(each)]
    used = (
        (f"{where}.{position}.{path}", feature)
        for position, raw in enumerate(raws if signs else ())
        if b'"source"' in raw and any(sign in raw for sign in signs)
        for path, feature in _sources(dig(wire.decode(raw, object), "content"), "content")
    )
    return _first(platform, used)


def _sources(blocks: object, path: str) -> Iterator[tuple[str, Feature]]:
    for index, block in enumerate(as_list(blocks)):
        if feature := _SOURCES.get(as_text(dig(block, "source", "type"))):
            yield f"{path}.{index}.source", feature
        yield from _sources(dig(block, "content"), f"{path}.{index}.content")
        yield from _sources(dig(block, "source", "content"), f"{path}.{index}.source.content")


def _first(platform: Platform, used: Iterable[tuple[str, Feature]]) -> Problem | None:
    found = ((field, feature) for field, feature in used if not platform.has(feature))
    return next((Problem(CODE, field, lacking(platform, each)) for field, each in found), None)
