"""Whether a call had a phrase in view, from where the phrase stands and what became of each place.

An answer's basis is the weakest of the marks that it rests on: one place is enough to have seen a
phrase, but not having seen it rests on every place.
"""

from bisect import insort
from collections.abc import Iterator
from functools import cache
from typing import Literal, NamedTuple

from store.audit.keywords import Keywords
from store.audit.phrases import Kind, Match, Phrase
from store.audit.visibility import BASES, BY_MARK, CallView, Visibility, weakest
from store.context import claude_code, text
from store.context.blocks import content_blocks, tool_key
from store.context.lenient import as_list, as_text, dig, objects
from store.context.message import Body
from store.context.requests.recipe import CLIENT, Recipe, Source
from store.context.settings import CLEAR_TOOL_USES
from store.context.wire import Json

Answer = Literal["seen", "summary_only", "cannot_tell", "not_in_readable_text"]
_RANKS: tuple[Answer, ...] = ("seen", "summary_only", "cannot_tell", "not_in_readable_text")

_SENTENCES = {
    "seen": "The model {}had these words in front of it.",
    "summary_only": "The model {}had these words only in a summary, not where they were written.",
    "not_in_readable_text": "These words were {}in no readable text that the model had.",
    "cannot_tell": "The record cannot tell whether the model had these words.",
}
EDIT = "edit"  # The cause, where a phrase stands only on other branches.
_READERS = {"compaction": "A summariser", "declined": "A model that declined"}
# With these a model read something of which there is no record.
_UNRECORDED = ("thread", "resumption", "lost_summary", "request_unrecorded", "guardrail")
_BROKEN_OFF = ("no_response", "cut_short")
_UNFOLDED = 8  # Characters kept at a message's edge for each one of the phrase, as folding shrinks.
_SEEN = Visibility("seen")
_UNRENDERED = Visibility("unknown", "none", "not_known_to_be_rendered")


class Occurrence(NamedTuple):
    """One place where the phrase stands, as one pass had it."""

    where: str
    message: int
    match: Match
    visibility: Visibility
    name: str | None = None


class Verdict(NamedTuple):
    answer: Answer
    basis: str
    cause: str | None = None  # What took the phrase away, or leaves it in doubt.

    @property
    def rank(self) -> tuple[int, int]:
        """A sort key: the strongest sign of having been seen comes first."""
        doubt = BASES.index(self.basis)
        return _RANKS.index(self.answer), -doubt if self.answer == _RANKS[-1] else doubt


class CallVerdict(NamedTuple):
    reply: Verdict  # Of the passes that wrote the reply.
    other_reader: str | None  # The kind of another pass, if it had more than those did.
    other: Verdict | None
    only_summarised: bool = False

    def explanation(self) -> str:
        reply = self.reply
        if reply.cause == "refused":
            return "The API refused this request, so no model read it."
        sentence = _SENTENCES[reply.answer].format("probably " * (reply.basis == "inferred"))
        if reply.cause == EDIT:
            sentence += " They are on another branch: a message was edited, or a reply regenerated."
        if self.only_summarised:
            sentence = f"This call only wrote a summary. {sentence}"
        if self.other and self.other_reader:
            is_sure = self.other.answer != "cannot_tell" and self.other.basis != "inferred"
            reader = _READERS.get(self.other_reader, "An earlier pass")
            sentence += (
                f" {reader} in the same call {'did read' if is_sure else 'may have read'} them."
            )
        return sentence


class _Edges(NamedTuple):
    """The text with which a message opens and closes."""

    role: str
    opening: str
    closing: str
    last: int  # The index of its last block.


class _PromptMatches(NamedTuple):
    fixed: list[Occurrence]
    tools: list[tuple[int, str, Match]]
    has_server_tools: bool
    starts_thread: bool


class PhraseFinder:
    """Searches each body once, then judges any number of calls."""

    def __init__(self, phrase: Phrase) -> None:
        self.phrase = phrase
        self.keywords = Keywords(phrase)
        self.matches: dict[int, list[Match]] = {}
        self._edges: dict[int, _Edges] = {}
        self.join = cache(self._search_join)
        self._bodies: list[int] = []
        self._settings: tuple[tuple[str, ...], _PromptMatches] | None = None

    def add(self, number: int, body: Body) -> None:
        blocks = text.blocks_of(body.raw)
        matches = self.phrase.in_blocks(blocks) if self.keywords.may_be_in_message(body) else []
        if blocks:
            reach = _UNFOLDED * len(self.phrase.folded) + _UNFOLDED**2
            opening, closing = _own_text(blocks[0])[:reach], _own_text(blocks[-1])[-reach:]
            self._edges[number] = _Edges(body.facts.role, opening, closing, len(blocks) - 1)
        if matches or self.join(number - 1, number):
            self.matches[number] = matches
            insort(self._bodies, number)

    def verdict(self, view: CallView) -> CallVerdict:
        answering, others = view.readers()
        reply = min((self.in_pass(view, n) for n in answering), key=lambda each: each.rank)
        rest = [(self.in_pass(view, n), view.passes[n].kind) for n in others]
        if rest:
            other, kind = min(rest, key=lambda each: each[0].rank)
            if other.rank[0] < reply.rank[0]:
                return CallVerdict(reply, kind, other)
        return CallVerdict(reply, None, None, view.only_summarised)

    def in_pass(self, view: CallView, number: int | None) -> Verdict:
        if view.is_unread:
            return Verdict("not_in_readable_text", "derived", "refused")
        seen: dict[Kind, str] = {}
        doubt, cause, unseen = self._unrecorded(view), None, "derived"
        for each in self.occurrences(view, number):
            visibility, kind = each.visibility, each.match.kind
            if kind == "thinking":
                continue
            if visibility.state == "seen":
                if kind != "summary" and visibility.basis in BASES[:2]:
                    return Verdict("seen", "derived")
                kind = "summary" if kind == "summary" else "text"
                seen[kind] = min(seen.get(kind, "none"), visibility.basis, key=BASES.index)
            elif visibility.state == "unknown":
                doubt = doubt or visibility.cause
            elif visibility.state != "reply":
                cause, unseen = cause or visibility.cause, weakest(unseen, visibility.basis)
        if "text" in seen:
            return Verdict("seen", seen["text"])
        if doubt:
            return Verdict("cannot_tell", "none", doubt)
        if "summary" in seen:
            return Verdict("summary_only", weakest(seen["summary"], unseen), cause)
        return Verdict("not_in_readable_text", unseen, cause)

    def occurrences(self, view: CallView, number: int | None) -> Iterator[Occurrence]:
        """Every place in the request, and in the reply, the newest first."""
        inline = () if number is None else view.passes[number].inline_tools
        has_all_tools = all(BY_MARK[tool.mark] == _SEEN for tool in inline)
        for each in self._in_messages(view, number):
            # A later message can withdraw a tool while the block that defined it stays in view.
            may_be_gone = each.match.kind == "definition" and not has_all_tools
            is_unsure = may_be_gone and each.visibility.may_be_seen
            yield each._replace(visibility=_UNRENDERED) if is_unsure else each
        yield from self._in_prompt(view, number)

    def _in_messages(self, view: CallView, number: int | None) -> Iterator[Occurrence]:
        place, layout = view.place, view.layout
        if written := self.matches.get(place.reply_body):
            visibilities = view.reply_blocks(number)
            yield from (_occurrence(place.reply, match, visibilities) for match in written)
        for position, body in layout.carrying(self._bodies):
            visibilities = view.blocks_at(position, number)
            for match in self.matches[body]:
                found = _occurrence(layout.message_at(position), match, visibilities)
                yield _as_said(found, view.recipe, body)
            if position and layout.body_at(position - 1) == body - 1:
                yield from self._across(view, number, position)
        for position, earlier, later in layout.jumps():
            if self.join(earlier, later):
                yield from self._across(view, number, position)
        for position, literal in view.recipe.literals.items():
            start = layout.start(position)
            blocks = text.blocks_of(literal.encode())
            for match in self.phrase.in_blocks(blocks):
                visibilities = [view.at(start + n, number) for n in range(len(blocks))]
                yield _occurrence(0, match, visibilities)

    def _across(self, view: CallView, number: int | None, position: int) -> Iterator[Occurrence]:
        """The phrase, if it runs into the message at this position from the one before."""
        layout = view.layout
        if match := self.join(layout.body_at(position - 1), layout.body_at(position)):
            closing = view.blocks_at(position - 1, number)[match.first]
            visibility = _least_seen([closing, view.blocks_at(position, number)[0]])
            yield Occurrence("message", layout.message_at(position - 1), match, visibility)

    def _search_join(self, earlier: int, later: int) -> Match | None:
        """A match across two messages, which the API merges if they have the same role."""
        one, other = self._edges.get(earlier), self._edges.get(later)
        if one and other and one.role == other.role:
            for *_, excerpt in self.phrase.across_blocks([one.closing, other.opening]):
                return Match(one.last, one.last, "text", "text", excerpt)
        return None

    def _in_prompt(self, view: CallView, number: int | None) -> Iterator[Occurrence]:
        found = self._in_settings(view.recipe)
        one = None if number is None else view.passes[number]
        whole = view.system_prompt(number)
        for each in found.fixed:
            yield each._replace(visibility=_least_seen([each.visibility, whole]))
        for position, name, match in found.tools:
            visibility = BY_MARK[one.tools[position]] if one else whole
            is_unsure = match.kind == "unsure" and visibility.may_be_seen
            yield Occurrence("tool", 0, match, _UNRENDERED if is_unsure else visibility, name)

    def _unrecorded(self, view: CallView) -> str | None:
        codes = [caveat.code for caveat in view.stored.caveats]
        if "unreadable_messages" in view.recipe.adjustments:
            return "unreadable_messages"
        if not (view.passes or codes):  # It is still running, or its process was lost.
            codes.append("no_response")
        found = self._in_settings(view.recipe)
        wanted = _UNRECORDED + _BROKEN_OFF * found.has_server_tools
        # A new thread holds nothing yet, and `thread_history` lists all that an older one holds.
        is_known = found.starts_thread or "thread_history" in view.recipe.adjustments
        unknown = (code for code in codes if code in wanted and not (code == "thread" and is_known))
        return next(unknown, None)

    def _in_settings(self, recipe: Recipe) -> _PromptMatches:
        key = (recipe.before, recipe.after, recipe.inherited)
        if self._settings is None or self._settings[0] != key:
            self._settings = (
                key,
                self._search_settings(claude_code.as_read(recipe.settings(), recipe.address)),
            )
        return self._settings[1]

    def _search_settings(self, settings: Json) -> _PromptMatches:
        system = content_blocks({"content": settings.get("system") or []})
        blocks = [block for block in objects(system) if as_text(block.get("type"))]
        fixed = [
            Occurrence("system", 0, match, _UNRENDERED if match.kind == "unsure" else _SEEN)
            for match in self.phrase.in_blocks(blocks)
        ]
        schema = dig(settings, "output_config", "format") or settings.get("output_format")
        if schema and (excerpt := self.phrase.in_json(schema)):
            match = Match(0, 0, "json_schema", "unsure", excerpt)
            fixed.append(Occurrence("output_format", 0, match, _UNRENDERED))
        definitions = as_list(settings.get("tools"))
        tools = [
            (at, tool_key(definitions[at]), Match(at, at, "tool", kind, words))
            for at, (kind, words) in enumerate(map(self.phrase.in_definition, definitions))
            if words
        ]
        has_server_tools = any("input_schema" not in tool for tool in objects(definitions))
        has_server_tools |= bool(settings.get("mcp_servers"))
        starts_thread = dig(settings, "thread", "type") == "create"
        return _PromptMatches(fixed, tools, has_server_tools, starts_thread)


def across_messages(phrase: Phrase, earlier: Body, later: Body) -> Match | None:
    """The phrase, if it runs from one message into the next of the same role."""
    finder = PhraseFinder(phrase)
    finder.add(1, earlier)
    finder.add(2, later)
    return finder.join(1, 2)


def _as_said(found: Occurrence, recipe: Recipe, body: int) -> Occurrence:
    """An occurrence in a body that a client may have rewritten, under the transcript's numbers."""
    match, sources = found.match, recipe.sources.get(body)
    if found.message and not sources:
        return found
    source = sources[match.first] if sources else Source()
    if source.message:
        index = source.blocks[0]
        return found._replace(message=source.message, match=match._replace(first=index, last=index))
    # Text that a client puts in while it leaves messages out is its summary of them.
    is_summary = match.type == "text" and any(each.reason == CLIENT for each in recipe.omitted)
    if is_summary and match.kind == "text" and not recipe.is_side_request:
        match = match._replace(kind="summary")
    visibility = found.visibility._replace(cause=found.visibility.cause or CLIENT)
    return found._replace(message=0, match=match, visibility=visibility)


def _own_text(block: Json) -> str:
    return as_text(block.get("text")) if block["type"] == "text" else ""


def _least_seen(visibilities: list[Visibility]) -> Visibility:
    return min(visibilities, key=lambda visibility: visibility.rank)


def _occurrence(message: int, match: Match, visibilities: list[Visibility]) -> Occurrence:
    spanned = visibilities[match.first : match.last + 1]
    # A blank block that was left out of the request does not part the text around it.
    visibility = _least_seen([each for each in spanned if each.cause != "empty_block"] or spanned)
    if match.kind == "name" and visibility.cause == CLEAR_TOOL_USES:
        visibility = _SEEN
    elif match.kind == "unsure" and visibility.may_be_seen:
        visibility = _UNRENDERED
    return Occurrence("message", message, match, visibility)
