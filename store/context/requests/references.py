"""The tools that a history refers to. A call of a tool that is gone is fine; a reference is not."""

from store.context.blocks import DEFINES, tool_key
from store.context.history.window import Window
from store.context.requests import builtin_tools
from store.context.settings import Notice, Settings


def undeclared(settings: Settings, window: Window) -> set[str]:
    """The tools that messages refer to, but that neither the settings nor a message defines."""
    if any("name" not in tool for tool in settings.tools):
        return set()  # Only the API knows the members of a toolset.
    known = {*map(tool_key, settings.tools), *builtin_tools.names(settings.options)}
    missing = set()
    for block in (block for message in window.sent for block in message.facts.blocks):
        for action, name in ((entry[0], entry[1:]) for entry in block.tools):
            if action == DEFINES:
                known.add(name)
            elif name not in known and block.type != "compaction" and not name.startswith("mcp:"):
                missing.add(name)
    return missing


def describe(names: set[str]) -> str:
    return f"The history refers to tools that are not declared: {', '.join(sorted(names))}."


def warnings(settings: Settings, window: Window) -> list[Notice]:
    if not (names := undeclared(settings, window)):
        return []
    way_out = "The API refuses that. Declare them again, or repair the conversation."
    return [Notice("tool_still_referred_to", f"{describe(names)} {way_out}")]
