"""A quick test of stored bytes for a phrase's words, which spares most of them from being parsed.

It may say yes wrongly, and never says no wrongly for a phrase that lies within one JSON string or
value. A word that is split between two blocks is not seen: see `may_be_split`.
"""

import re
from functools import lru_cache

# Its searches take a tenth of the time of those of `bytes`.
from stringzilla import contains, count, translate

from store.audit.phrases import Phrase, code_points, letters
from store.context.message import Body

_WORD = re.compile(r"[^\W_]+")
_ASCII_WORD = re.compile(r"[a-z0-9]+")
_CODE_POINTS = re.compile(r"\\u[0-9a-fA-F]{4}(?:\\u[0-9a-fA-F]{4})*")
_ESCAPE = b"\\u"
_OF_ESCAPES = "\\u0123456789abcdefABCDEF"
_ASCII = bytes(range(128))
_LOWER = bytes(range(256)).lower()
_NESTING = 3  # A call's record holds JSON, whose strings may hold JSON again.
_WITHOUT_INNER_TEXT = frozenset({"tool_use", "thinking", "redacted_thinking", "image"})


class Keywords:
    def __init__(self, phrase: Phrase) -> None:
        self._words = _WORD.findall(phrase.folded)
        plain = sorted(set(_ASCII_WORD.findall(phrase.folded)), key=len, reverse=True)
        self._plain = [word.encode() for word in plain]
        self._is_plain = all(map(str.isascii, self._words))

    def may_be_in(self, data: bytes) -> bool:
        lowered = translate(data, _LOWER)
        for word in self._plain:
            if not contains(lowered, word):
                break
        else:
            word = b""
            if self._is_plain:
                return True
        if data.isascii() and not contains(data, _ESCAPE):
            return False
        # Folding is slow, so first see whether it could supply the word that is missing.
        may_spell = not word or any(_can_spell(each, word) for each in set(_unusual(data)))
        return may_spell and self._is_in_folded(data)

    def may_be_in_message(self, body: Body) -> bool:
        return self.may_be_in(body.raw) or may_be_split(body)

    def _is_in_folded(self, data: bytes) -> bool:
        forms = [data.decode(errors="replace")]
        while len(forms) <= _NESTING and "\\u" in forms[-1]:
            # Other escapes stand for no letter, and are too many to replace one by one.
            parts = forms[-1].split("\\\\")
            forms.append("\\".join([_CODE_POINTS.sub(_characters, part) for part in parts]))
        folded = "\n".join(map(letters, set(forms)))
        return all(word in folded for word in self._words)


def may_be_split(body: Body) -> bool:
    """Whether a message may have several text blocks, at the top or within a result."""
    texts = 0
    for block in body.facts.blocks:
        if block.type == "text":
            texts += 1
        elif block.type not in _WITHOUT_INNER_TEXT:
            # A block has the word as its type and as a key. Either could be written with escapes.
            return count(body.raw, b'"text"') > 2 or _escapes_letters(body.raw)
    return texts > 1


def _characters(escapes: re.Match[str]) -> str:
    return code_points(escapes[0])


def _escapes_letters(data: bytes) -> bool:
    return bool(contains(data, _ESCAPE) and (b"\\u006" in data or b"\\u007" in data))


def _unusual(data: bytes) -> str:
    """The characters that are not written as plain ASCII."""
    found = "" if data.isascii() else data.translate(None, _ASCII).decode(errors="replace")
    if contains(data, _ESCAPE):
        # Joined, so that the halves of a pair meet even where their backslashes are escaped.
        found += code_points("".join(_CODE_POINTS.findall(data.decode("latin-1"))))
    return found


@lru_cache(maxsize=1 << 16)
def _can_spell(character: str, word: bytes) -> bool:
    """Whether it can be part of this ASCII word, as a ligature, a soft hyphen or an escape can."""
    folded = letters(character)
    return not folded or character in _OF_ESCAPES or any(each in folded for each in word.decode())
