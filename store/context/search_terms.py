"""What a search looks for, and the terms by which an index narrows it down.

Text is folded, then read as words and as runs of the scripts that put no space after a word, or
join particles to it. A word is found by its beginning, and a run anywhere. The terms may point to
a text that does not match, but never miss one that does.
"""

import re
import string
import unicodedata
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from store.context.blocks import EMPTY
from store.context.lenient import as_text
from store.context.message import Body
from store.context.text import blocks_of
from store.context.wire import Json

_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Burmese, Khmer
    "\u1100-\u11ff\uac00-\ud7a3"  # Hangul
    "\u3005-\u3007\u3041-\u309f\u30a1-\u30fa\u30fc-\u30ff\u3105-\u312f"  # Kana, Bopomofo
    "\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af"  # Han
    "\u2600-\u27bf\U0001f1e6-\U0001faff"  # Emoji
)
# Vowel signs and accents are part of a word, though `\w` leaves them out.
_MARKS = "".join(
    mark
    for mark in map(chr, range(0x300, 0x1000))
    if unicodedata.category(mark)[0] == "M" and not "\u0e00" <= mark <= "\u0eff"
)
_LETTER = rf"(?:[^\W_{_UNSPACED}]|[{_MARKS}])"
_RUN = re.compile(f"[{_UNSPACED}]+")
_TOKEN = re.compile(rf"[{_UNSPACED}]+|(?:[^\W_{_UNSPACED}]+|[{_MARKS}])+")
_PIECE = re.compile(r".{1,100000}\S*", re.DOTALL)  # A huge text is not split all at once.
_MIN_PREFIX = 3  # A shorter word has to be whole.
_WORD_LENGTH = 5  # The index keeps this much of a word, and more of a number or a code.
_CODE_LENGTH = 12
# The lengths of the prefixes that are hashed, each with how many characters of its hash are kept.
_WORD_HASHES = [(_MIN_PREFIX, 3), (4, 1), (5, 1), (6, 1), (8, 1), (10, 1), (_CODE_LENGTH, 1)]
_RUN_HASHES = [(1, 3), (2, 2)]
_DIGITS = ((string.digits + string.ascii_lowercase) * 8)[:256].encode()
_BEFORE, _AFTER = 60, 140


class Term(NamedTuple):
    text: str
    is_prefix: bool


class Matcher:
    """Matches a search against texts. Each space-separated part must be in the same message."""

    def __init__(self, query: str) -> None:
        parts = [tokens for part in fold(query).split() if (tokens := _TOKEN.findall(part))]
        self.terms = sorted(
            {term for part in parts for each in part for term in _query_terms(each)}
        )
        self._patterns = [re.compile(r"[\W_]{0,3}".join(map(_pattern, part))) for part in parts]

    def snippet(self, text: str) -> str | None:
        """The text around the match, on one line. None if it does not match."""
        folded, starts = fold(text), []
        for pattern in self._patterns:
            if not (found := pattern.search(folded)):
                return None
            starts.append(found.start())
        if not starts:
            return None
        at = starts[0]
        if len(folded) != len(text):
            at = bisect_left(range(len(text)), at, key=lambda end: len(fold(text[:end])))
        start, end = max(0, at - _BEFORE), at + _AFTER
        return "…" * (start > 0) + " ".join(text[start:end].split()) + "…" * (end < len(text))


def fold(text: str) -> str:
    """Remove differences of case, width and Unicode normal form."""
    lower = unicodedata.normalize("NFKC", text).casefold()
    return unicodedata.normalize("NFKC", lower).replace("i\u0307", "i")  # From the Turkish İ.


def spoken(body: Body, unsaid: Collection[int] = ()) -> str:
    """What the user or the assistant says in a message: not its tools, thinking or summary."""
    facts = body.facts
    has_text = any(block.type == "text" and not block.flags & EMPTY for block in facts.blocks)
    if facts.role == "system" or not has_text:
        return ""
    parts: list[str] = []
    previous: Json | None = None
    for place, block in enumerate(blocks_of(body.raw)):
        is_said = block["type"] == "text" and place not in unsaid
        if is_said:
            # Citations cut an answer into blocks in mid-sentence.
            runs_on = previous and (previous.get("citations") or block.get("citations"))
            parts += ["" if runs_on else "\n", as_text(block.get("text"))]
        previous = block if is_said else None
    return "".join(parts).removeprefix("\n")


def hashed(term: str, keyed_hash: Callable[[bytes], bytes]) -> str:
    """A term as the index stores it: a short hash of each of a few of its prefixes, in a row.

    So the hash of a prefix is a prefix of the hash, and one term serves every length of a word.
    """
    widths = _RUN_HASHES if _RUN.match(term) else _WORD_HASHES
    known = [each for each in widths if each[0] <= len(term)] or widths[:1]
    parts = [keyed_hash(term[:length].encode())[:width] for length, width in known]
    return b"".join(parts).translate(_DIGITS).decode()


def indexed(texts: Iterable[str], max_bytes: int) -> list[str] | None:
    """The fewest terms that lead every matching search to these texts; None if too many."""
    terms: set[str] = set()
    for term in _index_terms(texts):
        if term not in terms:
            terms.add(term)
            if (max_bytes := max_bytes - len(term.encode())) < 0:
                return None
    return [
        term
        for term, following in pairwise([*sorted(terms), ""])
        if not (following.startswith(term) and (len(term) >= _MIN_PREFIX or _RUN.match(term)))
    ]


def _index_terms(texts: Iterable[str]) -> Iterator[str]:
    parts: set[str] = set()
    for text in texts:
        for piece in _PIECE.finditer(fold(text)):
            parts.update(piece[0].split())
    for part in parts:
        for token in _TOKEN.findall(part):
            if _RUN.match(token):
                yield from (token[start : start + 2] for start in range(len(token)))
            else:
                yield _shortened(token)


def _query_terms(token: str) -> Iterator[Term]:
    if not _RUN.match(token):
        yield Term(_shortened(token), len(token) >= _MIN_PREFIX)
    elif len(token) == 1:
        yield Term(token, True)
    else:
        yield from (Term(first + second, False) for first, second in pairwise(token))


def _shortened(word: str) -> str:
    return word[: _WORD_LENGTH if word[:_WORD_LENGTH].isalpha() else _CODE_LENGTH]


def _pattern(token: str) -> str:
    literal = re.escape(token)
    if _RUN.match(token):
        return literal
    # The literal comes first, where the engine can scan for it.
    start = f"{literal}(?<!{_LETTER}{literal})"
    return start if len(token) >= _MIN_PREFIX else f"{start}(?!{_LETTER})"
