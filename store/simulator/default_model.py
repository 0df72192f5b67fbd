"""The model that answers when nothing is scripted.

A reply repeats nothing from its context unless asked for the code words. A summary keeps the last
few things that the user said about themselves, so a fact can outlive one summary and not the next.
"""

import re

from store.simulator.blocks import CHARS_PER_TOKEN, Json
from store.simulator.log import Seen

_CODE_WORD = re.compile(r"CODE-[A-Za-z0-9]+")
_ASKS_FOR_CODE_WORDS = re.compile(r"\b(list|what|which)\b.{0,80}\bcode[ -]?words?\b", re.IGNORECASE)
_FACT = re.compile(r"(?:^|(?<=[.!?] ))(?:My|I|Our|We) [^.!?\n]{1,100}(?:[.!?]|$)", re.MULTILINE)
_FACTS_KEPT = 3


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
    if _is_asked_for_code_words(seen):
        summary += " The user now asks you to list the code words."
    facts = dict.fromkeys(fact for said in _said(seen) for fact in _FACT.findall(said))
    return "\n".join([summary, *list(facts)[-_FACTS_KEPT:]])


def _said(seen: Seen) -> list[str]:
    """The user's own words, and any summary of earlier ones."""
    return [b.text for b in seen.shown if b.is_summary or (b.role, b.type) == ("user", "text")]


def _is_asked_for_code_words(seen: Seen) -> bool:
    return any(map(_ASKS_FOR_CODE_WORDS.search, _said(seen)[-1:]))
