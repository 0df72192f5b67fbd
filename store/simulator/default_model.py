"""The model that answers when nothing is scripted.

It repeats nothing from its context unless asked for the code words, so whatever is cleared or
compacted is really out of sight afterwards.
"""

import re

from store.simulator.blocks import CHARS_PER_TOKEN, Json
from store.simulator.log import Seen

_CODE_WORD = re.compile(r"CODE-[A-Za-z0-9]+")
_ASKS_FOR_CODE_WORDS = re.compile(r"\b(list|what|which)\b.{0,80}\bcode[ -]?words?\b", re.IGNORECASE)


def answer(seen: Seen) -> tuple[list[Json], str | None]:
    """The content of a reply, and its stop reason if it was cut short."""
    request = seen.source
    content: list[Json] = []
    if request.thinks:
        display = request.fields.thinking.display if request.fields.thinking else None
        is_shown = display != "omitted" if display else request.model.takes_thinking_budget
        content.append({"type": "thinking", "thinking": "Simulated thinking." if is_shown else ""})
    if request.forces_tool and seen.tools:
        name = (request.fields.tool_choice or {}).get("name", seen.tools[0])
        return [*content, {"type": "tool_use", "name": name, "input": {}}], None
    if _is_asked_for_code_words(seen):
        words = ", ".join(dict.fromkeys(_CODE_WORD.findall(seen.text)))
        text = f"I can see: {words}" if words else "I can see none."
    else:
        count = len(seen.shown)
        text = f"Simulated reply to {count} block{'s' * (count != 1)} of context."
    kept = text[: (request.fields.max_tokens or 0) * CHARS_PER_TOKEN]
    content += [{"type": "text", "text": kept}] if kept else []
    return content, None if kept == text else "max_tokens"


def summarize(seen: Seen) -> str:
    summary = f"Simulated summary of {len(seen.shown)} blocks and {seen.tokens} tokens."
    is_asked = _is_asked_for_code_words(seen)
    return f"{summary} The user now asks you to list the code words." if is_asked else summary


def _is_asked_for_code_words(seen: Seen) -> bool:
    said = (b for b in reversed(seen.shown) if b.is_summary or (b.role, b.type) == ("user", "text"))
    last = next(said, None)
    return last is not None and _ASKS_FOR_CODE_WORDS.search(last.text) is not None
