"""Finding a phrase in what a model reads, however the phrase or the text was typed.

Text that the model is documented to read can make a phrase seen. Any other text that a block
carries can only leave it in doubt, and the text of thinking counts for nothing.
"""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from typing import Any, Literal, NamedTuple

from store.context import text, wire
from store.context.blocks import SERVER_CALLS, THINKING, inline_definitions
from store.context.lenient import as_list, as_object, as_text, objects
from store.context.wire import Json
from store.errors import InvalidInput

MAX_LENGTH = 1000

# `name` is a call's tool name, which clearing leaves. `unsure` is text that may never be rendered.
Kind = Literal["text", "summary", "name", "definition", "unsure", "thinking"]

_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u202a-\u202e\u2060\u2066-\u2069\ufe0f\ufeff]")
_PLAIN = (("\u2018", "'"), ("\u2019", "'"), ("\u201c", '"'), ("\u201d", '"'), ("\u2010", "-"))
_ESCAPE = re.compile(r'(?:\\u[0-9a-fA-F]{4})+|\\[nrt"/\\]')
_BOUNDARY = "\x1f"  # Between two blocks. It is whitespace, so no folded text holds it.
_GAP = "\x1e"  # Likewise, for the middle of a long block, which no split phrase can cross.
_CONTEXT = 60
_PLAIN_FIELD = {"text": "text", "tool_result": "content"}
_DESCRIBING = ("name", "description", "input_schema", "input_examples")
_NOT_TEXT = frozenset(
    {"type", "id", "tool_use_id", "signature", "cache_control", "caller", "media_type", "data"}
    | {"encrypted_content", "encrypted_stdout", "encrypted_index"}
)
_CREDENTIALS = frozenset({"authorization_token", "fallback_credit_token"})
_ENCRYPTED = frozenset({"signature", "encrypted_content", "encrypted_stdout", "encrypted_index"})
_OPAQUE_DATA = ("base64", "redacted_thinking")


class Match(NamedTuple):
    first: int  # The blocks that it runs over.
    last: int
    type: str
    kind: Kind
    excerpt: str


def fold(words: str) -> str:
    """Normalise case, spacing, quotation marks and Unicode spelling."""
    return " ".join(letters(words).split())


class Phrase:
    def __init__(self, words: str) -> None:
        if len(words) > MAX_LENGTH:
            raise InvalidInput(f"phrase: at most {MAX_LENGTH:,} characters. Ask for a part of it.")
        self.folded = fold(words)
        if not self.folded:
            raise InvalidInput("phrase: give the words to look for.")
        parts = self.folded.split(" ")
        self._longest = max(parts, key=len)
        # How the API joins two blocks is not published, so a boundary is a space or nothing.
        spelt = (f"{_BOUNDARY}*".join(map(re.escape, part)) for part in parts)
        self._across_blocks = re.compile(f"[ {_BOUNDARY}]+".join(spelt))

    def excerpt(self, words: str) -> str | None:
        """The phrase with the words around it, if `words` holds it, with JSON escapes or not."""
        found = self._excerpt(words)
        if found is None and "\\" in words:
            return self._excerpt(unescaped(words))
        return found

    def in_blocks(self, blocks: Sequence[Json]) -> list[Match]:
        """The matches in these blocks: one of each kind per block, and any across text blocks."""
        matches = []
        for index, block in enumerate(blocks):
            found = dict(self._in_block(block))
            if found.keys() & {"text", "summary", "definition"}:
                found.pop("unsure", None)
            matches += [Match(index, index, block["type"], *each) for each in found.items()]
        for start, texts in _text_runs(blocks):
            for first, last, excerpt in self.across_blocks(texts):
                matches.append(Match(start + first, start + last, "text", "text", excerpt))
        return matches

    def in_definition(self, tool: Any) -> tuple[Kind, str | None]:
        """Search a tool definition. A match in an option, such as blocked domains, is `unsure`."""
        fields = {key: value for key, value in as_object(tool).items() if key not in _NOT_TEXT}
        if excerpt := self.in_json({key: fields[key] for key in fields if key in _DESCRIBING}):
            return "definition", excerpt
        return "unsure", self.in_json(fields)

    def in_json(self, value: Any) -> str | None:
        return self.excerpt(text.spelt_out(value)) or self.excerpt(text.spelt_out(value, space=""))

    def in_message(self, raw: bytes) -> Match | None:
        """The first block of a stored message that holds the phrase, in any of its fields."""
        return min(self.in_blocks(text.blocks_of(raw)), default=None) or self.in_other_fields(raw)

    def in_other_fields(self, raw: bytes) -> Match | None:
        """Search a message's ids and unknown fields, once `in_blocks` has found nothing."""
        # Most messages are ruled out unparsed.
        if self._longest not in letters(unescaped(raw.decode())):
            return None
        for index, block in enumerate(text.blocks_of(raw)):
            if excerpt := self.in_strings(_searchable(block) | {"type": None}):
                return Match(index, index, block["type"], "unsure", excerpt)
        excerpt = self.in_strings(wire.decode(raw, dict) | {"role": None, "content": None})
        return Match(0, 0, "message", "unsure", excerpt) if excerpt else None

    def in_strings(self, value: Any) -> str | None:
        """An excerpt from the first string within a JSON value that holds the phrase."""
        if isinstance(value, str):
            return self.excerpt(value)
        inner = _searchable(value).values() if isinstance(value, dict) else as_list(value)
        return next(filter(None, map(self.in_strings, inner)), None)

    def in_document(self, value: Any) -> str | None:
        """An excerpt from a JSON value's strings, or else its keys and numbers, as in a schema."""
        return self.in_strings(value) or self.in_json(_without_opaque(value))

    def across_blocks(self, texts: Sequence[str]) -> Iterator[tuple[int, int, str]]:
        """(first, last, excerpt) wherever the phrase runs from one of these texts into the next."""
        reach = len(self.folded)
        ends = [_ends(each, reach) for each in texts]
        starts = [0, *accumulate(len(each) + 1 for each in ends)]
        joined, position = _BOUNDARY.join(ends), 0
        while found := self._across_blocks.search(joined, position):
            first, last = (bisect_right(starts, at) - 1 for at in (found.start(), found.end() - 1))
            position = found.start() + 1
            if first < last:
                position = starts[first + 1]
                yield first, last, " ".join(found[0].split())

    def _in_block(self, block: Json) -> Iterator[tuple[Kind, str]]:
        kind = block["type"]
        candidates: list[tuple[Kind, str | None]]
        field = _PLAIN_FIELD.get(kind)
        words = block.get(field) if field else None
        if isinstance(words, str) and block.keys() - _NOT_TEXT <= {field, "is_error"}:
            candidates = [("text", self.excerpt(words))]  # Nearly every block, so it is kept quick.
        elif kind in THINKING:
            candidates = [("thinking", self.excerpt(as_text(block.get("thinking"))))]
        elif kind == "tool_use" or kind in SERVER_CALLS:
            name = self.excerpt(as_text(block.get("name")))
            candidates = [("text", self.in_json(block.get("input"))), ("name", name)]
        else:
            read = self.excerpt(text.readable(block)) or self._in_nested(block)
            candidates = [("summary" if kind == "compaction" else "text", read)]
            for tool in inline_definitions(block):
                found_as, excerpt = self.in_definition(tool)
                candidates.append(("unsure" if tool.get("defer_loading") else found_as, excerpt))
            if not read:
                candidates.append(("unsure", self.excerpt("\n".join(_other_strings(block)))))
        return ((name, excerpt) for name, excerpt in candidates if excerpt)

    def _in_nested(self, value: Any) -> str | None:
        """A phrase split over the text blocks within a result or a document."""
        if isinstance(value, dict):
            return self._in_nested(value.get("content")) or self._in_nested(value.get("source"))
        parts = objects(value)
        for _, texts in _text_runs(parts):
            for *_, excerpt in self.across_blocks(texts):
                return excerpt
        return next(filter(None, map(self._in_nested, parts)), None)

    def _excerpt(self, words: str) -> str | None:
        spelt = letters(words)
        if self._longest not in spelt:
            return None
        folded = " ".join(spelt.split())
        if (at := folded.find(self.folded)) < 0:
            return None
        start, end = max(at - _CONTEXT, 0), at + len(self.folded) + _CONTEXT
        # The original is shown wherever folding has left its characters in their places.
        original = " ".join(words.split())[start:end]
        shown = original if self.folded in fold(original) else folded[start:end]
        return "…" * (start > 0) + shown + "…" * (end < len(folded))


def _searchable(value: Json) -> Json:
    """An object's fields, less credentials, and less what is encoded if it is a block."""
    kind = as_text(value.get("type"))
    skipped = _CREDENTIALS | _ENCRYPTED if kind else _CREDENTIALS
    skipped |= {"data"} if kind in _OPAQUE_DATA else set()
    return {key: inner for key, inner in value.items() if key not in skipped}


def _without_opaque(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_opaque(inner) for key, inner in _searchable(value).items()}
    return list(map(_without_opaque, value)) if isinstance(value, list) else value


def letters(words: str) -> str:
    """Like `fold`, with the spacing left alone."""
    if words.isascii():
        return words.lower()
    words = unicodedata.normalize("NFKC", _INVISIBLE.sub("", words))
    words = unicodedata.normalize("NFKC", words.casefold())
    for typographic, plain in _PLAIN:
        words = words.replace(typographic, plain)
    return words


def unescaped(words: str) -> str:
    """Text without one level of JSON escapes."""
    return _ESCAPE.sub(_unescape, words)


def code_points(escapes: str) -> str:
    """The characters that a run of `\\uXXXX` escapes stands for."""
    # With a byte order mark, since "utf-16-be" is looked up and called through Python each time.
    return bytes.fromhex("feff" + escapes.replace("\\u", "")).decode("utf-16", "replace")


def _unescape(escape: re.Match[str]) -> str:
    written = escape[0]
    if written[1] == "u":
        return code_points(written)
    return " " if written[1] in "nrt" else written[1]


def _ends(words: str, reach: int) -> str:
    """A folded text's first and last `reach` characters, keeping a space at either end."""
    folded = " " * words[:1].isspace() + fold(words) + " " * words[-1:].isspace()
    return folded if len(folded) <= 2 * reach else folded[:reach] + _GAP + folded[-reach:]


def _text_runs(blocks: Sequence[Json]) -> Iterator[tuple[int, list[str]]]:
    """Each run of several text blocks, with the index of its first."""
    start = 0
    for is_text, group in groupby(blocks, lambda block: block.get("type") == "text"):
        run = list(group)
        if is_text and len(run) > 1:
            yield start, [as_text(block.get("text")) for block in run]
        start += len(run)


def _other_strings(value: Any) -> Iterator[str]:
    """The strings outside the plain `text` and `content`, which have been searched already."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for key, inner in value.items():
            if key not in _NOT_TEXT and not (key in ("text", "content") and isinstance(inner, str)):
                yield from _other_strings(inner)
    else:
        for inner in as_list(value):
            yield from _other_strings(inner)
