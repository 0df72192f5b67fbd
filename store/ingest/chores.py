"""What a request's own words show: whether an application wrote it, to get a chore done.

Only the opening of the system prompt and of the last prompt is read, where instructions stand.
"""

import re

from store.context import wire
from store.context.lenient import as_text, dig, objects
from store.context.wire import Json
from store.ingest.incoming import Incoming

_OPENING = 300  # Characters.
_TOOL_SELECTION = "ToolSelectionResponse"  # What LangChain's tool selector calls its answer.
_SUMMARISER = "<role>\nContext Extraction Assistant\n</role>"  # How LangChain's prompt begins.
_CHAT_TITLE = re.compile(
    r"\btitle\b[^.?!\n]{0,80}\b(this|the|following) (conversation|chat|first message)\b"
    r"|\b(conversation|chat) title\b",
    re.IGNORECASE,
)
_BARE = re.compile(r"[^:\n]{0,120}")  # One short line, which quotes no chat to be given a title.
_CHORE = re.compile(r"\b(titles?\b|summari[sz]|summary|classif|follow.up questions)", re.IGNORECASE)


def is_evident(incoming: Incoming) -> bool:
    """Whether a lone prompt asks which tools to offer, or for the chat's summary or title."""
    if len(incoming.raws) != 1:
        return False
    if tools := objects(incoming.settings.get("tools")):
        return [tool.get("name") for tool in tools] == [_TOOL_SELECTION]
    if dig(incoming.settings, "output_config", "format", "schema", "title") == _TOOL_SELECTION:
        return True
    system, prompt = _openings(incoming)
    instructions = [system] if _BARE.fullmatch(prompt.strip()) else [system, prompt]
    return any(each.startswith(_SUMMARISER) or _CHAT_TITLE.search(each) for each in instructions)


def is_mentioned(incoming: Incoming) -> bool:
    """Whether the request speaks of a chore, such as a summary. A person may do so too."""
    return any(map(_CHORE.search, _openings(incoming)))


def system_text(settings: Json) -> str:
    return _text(settings.get("system"))


def _text(content: object) -> str:
    return as_text(content) or " ".join(as_text(block.get("text")) for block in objects(content))


def _openings(incoming: Incoming) -> tuple[str, str]:
    incoming.facts(len(incoming.raws) - 1)  # Raises if it is no message.
    prompt = _text(wire.decode_object(incoming.raws[-1]).get("content"))
    return system_text(incoming.settings)[:_OPENING], prompt[:_OPENING]
