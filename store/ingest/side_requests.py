"""Requests that show little of the history: an edit, a side request, or what follows a summary.

A side request, such as a summariser's or a title's, is recorded as a call and kept out of the
transcript. In doubt a request is a turn, so that no question is left out. If a later request goes
on from a side request's reply, all of it joins the transcript then.
"""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from store.calls import call_reports
from store.calls.call_reports import StoredCall
from store.calls.calls import last_turn_call
from store.context import wire
from store.context.blocks import CALLS, tool_key
from store.context.lenient import as_list
from store.context.message import Message
from store.context.requests.recipe import CLIENT
from store.context.wire import Json
from store.ingest import chores, lookup, matching
from store.ingest.incoming import Incoming
from store.ingest.lookup import Anchor, ConversationFinder
from store.ingest.overlap import OWN, Overlap, Recorded, numbers_in
from store.records.change import Change

_SYSTEM_OPENING = 24  # Characters. What changes from call to call comes later.
_CHORE_TOKENS = 128  # Room for a title or a verdict, and too little for an answer.
_RECENT_CALLS = 3
_RECENT_MESSAGES = 16
_QUOTED_MESSAGES = 40  # A summariser is not sent those that are kept: 20, by LangChain's default.
_LONG_CHARACTERS = 16  # A shorter reply, such as a title, may turn up in a prompt by chance.


class RequestRole(NamedTuple):
    """What a request is to its conversation."""

    overlap: Overlap
    is_side: bool = False
    replies: Mapping[int, StoredCall] | None = None  # Side requests' that it goes on from.


async def role(
    change: Change, incoming: Incoming, overlap: Overlap, anchor: Anchor | None, has_summary: bool
) -> RequestRole:
    """Tell what a request is. `has_summary` is its sender's word that it begins with one."""
    head, path = change.row.head, overlap.history.path
    if not incoming.raws:
        return RequestRole(overlap)
    if change.row.calls and (replies := await _continued(change, incoming, overlap, anchor)):
        return RequestRole(overlap, replies=replies)
    if change.row.name and chores.is_evident(incoming):
        return RequestRole(overlap, is_side=True)
    if not head:
        return RequestRole(overlap)
    if overlap.parent != head and path and path[-1].number == head:
        if found := await _after_side_summary(change, incoming, overlap):
            return RequestRole(found)
        if has_summary:
            return RequestRole(_after_summary(change, incoming, overlap, 0, 0))
        is_known = overlap.parent and len(overlap.known) == len(incoming.raws)
        if is_known and incoming.settings.get("compaction"):  # It leaves out the turns to keep.
            return RequestRole(replace(overlap, parent=head))
    if await _is_side_request(change, incoming, overlap):
        return RequestRole(overlap, is_side=True)
    found = _after_own_summary(change, incoming, overlap) or _after_window(
        change, incoming, overlap
    )
    return RequestRole(found or overlap)


def marked(incoming: Incoming) -> Incoming:
    """The request, with a recipe that says that it is a side request."""
    adjustments = incoming.frame.adjustments | {"side_request": ()}
    return dataclasses.replace(incoming, frame=replace(incoming.frame, adjustments=adjustments))


async def _is_side_request(change: Change, incoming: Incoming, overlap: Overlap) -> bool:
    """Whether the request is put to another assistant than the conversation's, or is about it."""
    given, row = incoming.settings, change.row
    if not (row.head and row.settings) or given.get("compaction") or not incoming.raws:
        return False
    usual = (await change.settings()).values
    tools, usual_tools = ({*map(tool_key, as_list(each.get("tools")))} for each in (given, usual))
    if tools and (not usual_tools or tools & usual_tools):
        return False
    differences = _differences(given, usual)
    if tools and overlap.parent:
        # A router or a tool selector is sent the bare prompt. The first call may have been one.
        return (
            "system" in differences
            and lookup.newest_reply(incoming) < 0
            and last_turn_call(row) > 1
        )
    is_tight = "max_tokens" in differences and _room(given) <= _CHORE_TOKENS
    if overlap.parent:
        if len(differences) < 2 or "system" not in differences:
            return False
        last = len(incoming.raws) - 1
        is_prompt = all(block.type == "text" for block in incoming.facts(last).blocks)
        # Without a sign of a chore, it is a question that was routed to another assistant.
        is_new = is_prompt and last >= len(overlap.known)
        return is_new and (is_tight or chores.is_mentioned(incoming))
    is_early = row.length <= 2 and not usual.get("tools")
    if is_early and (_room(given) > _room(usual) or _is_quoted_by_first(incoming, overlap)):
        return False  # It is the first request that was the side one.
    prompts = (each.raw for each in _recent(overlap, _QUOTED_MESSAGES) if each.facts.role == "user")
    if _find_quote(incoming, 0, prompts, inside=True):
        return True
    return bool(differences) and (is_tight or not _may_be_turn(incoming, overlap, differences))


def _is_quoted_by_first(incoming: Incoming, overlap: Overlap) -> bool:
    words = [each for first in overlap.history.path[:1] for each in matching.block_words(first.raw)]
    return matching.quotes(words, incoming.raws[0], inside=True) is not None


def _may_be_turn(incoming: Incoming, overlap: Overlap, differences: set[str]) -> bool:
    """Whether a person may have sent this, though it has none of the history and other settings."""
    path = overlap.history.path
    if not path or any(block.type in CALLS for block in path[-1].facts.blocks[-1:]):
        return False  # The agent is at work, so one of its tools is asking.
    if "system" not in differences:
        has_system = bool(chores.system_text(incoming.settings))
        is_edit = matching.is_similar(incoming.raws[0], path[0].raw)
        return is_edit or (has_system and not chores.is_mentioned(incoming))
    # Retrieved passages make another system prompt of each, and such clients send little history.
    sends_little = len(overlap.history.sent) <= 2 or _trims(overlap)
    return differences == {"system"} and sends_little and not chores.is_mentioned(incoming)


def _trims(overlap: Overlap) -> bool:
    last = overlap.history.recipe
    return last is not None and any(each.reason == CLIENT for each in last.omitted)


async def _continued(
    change: Change, incoming: Incoming, overlap: Overlap, anchor: Anchor | None
) -> dict[int, StoredCall]:
    """The side request whose reply is this request's newest, by that reply's position."""
    if (position := lookup.newest_reply(incoming)) < len(overlap.known):
        return {}
    finder = ConversationFinder(change.store, change.row.tenant, change.row.user)
    anchor = anchor or await finder.anchor(incoming, change.id)
    if not (anchor and anchor.call and anchor.position == position):
        return {}
    call = await call_reports.numbered(change, anchor.call)
    return {position: call} if call.recipe.is_side_request else {}


async def _after_side_summary(
    change: Change, incoming: Incoming, overlap: Overlap
) -> Overlap | None:
    """The overlap, if the request has a recent side request's reply in place of the history."""
    if len(overlap.known) > 1:
        return None
    start = max(last_turn_call(change.row) - _RECENT_CALLS, 0)
    calls = await call_reports.after(change, start, _RECENT_CALLS)
    replies = [raw for call in calls if (raw := await _side_reply(call)) and _is_long(raw)]
    system = matching.block_words(wire.encode({"content": chores.system_text(incoming.settings)}))
    for reply in reversed(replies):
        # The next summariser is given the last summary too, along with what was said since.
        words = matching.block_words(reply)
        said = (each.raw for each in _recent(overlap) if matching.quotes(words, each.raw) is None)
        if found := _find_quote(incoming, len(overlap.known), [reply]):
            if not any(_find_quote(incoming, 0, [raw]) == found for raw in filter(_is_long, said)):
                return _after_summary(change, incoming, overlap, *found)
        elif not overlap.known and matching.quotes(system, reply) is not None:
            return replace(overlap, parent=change.row.head)
    return None


def may_quote(incoming: Incoming) -> bool:
    """Whether a request has a summariser's shape: one long prompt, and no tools."""
    is_lone = len(incoming.raws) == 1 and not incoming.settings.get("tools")
    return is_lone and len(incoming.raws[0]) > matching.DISTINCTIVE_CHARACTERS


async def is_about(incoming: Incoming, _: Change, overlap: Overlap) -> bool:
    """Whether the request quotes both a prompt and a reply from the end of the conversation."""
    quoted = (each for each in _recent(overlap, _QUOTED_MESSAGES) if _is_long(each.raw))
    return len({each.facts.role for each in quoted if _find_quote(incoming, 0, [each.raw])}) > 1


def _after_own_summary(change: Change, incoming: Incoming, overlap: Overlap) -> Overlap | None:
    """The overlap, if the request has a summary that the head's call wrote, or nobody on record."""
    path = overlap.history.path
    if not path or overlap.parent == change.row.head or path[-1].number != change.row.head:
        return None
    head = path[-1]
    if head.facts.role == "assistant" and _is_long(head.raw):
        added = [words for each in overlap.added() for words in matching.block_words(each.raw)]
        if matching.quotes(added, head.raw) is not None:
            return replace(overlap, parent=head.number)
        if not overlap.parent and (found := _find_quote(incoming, 0, [head.raw])):
            return _after_summary(change, incoming, overlap, *found)
    if overlap.parent or lookup.newest_reply(incoming) >= 0 or len(path) <= 2:
        return None
    # An edit of the first prompt has as many texts as that had. One more stands for the history.
    facts = map(incoming.facts, range(len(incoming.raws)))
    kinds = [block.type for each in facts for block in each.blocks]
    opening = [block.type for block in path[0].facts.blocks]
    if path[1].facts.role == "assistant" and kinds == ["text", *opening]:
        return _after_summary(change, incoming, overlap, 0, 0)
    return None


def _after_window(change: Change, incoming: Incoming, overlap: Overlap) -> Overlap | None:
    """The overlap, if a client that trims sends a prompt alone, and it is no edit of the first."""
    path = overlap.history.path
    is_alone = not overlap.known and lookup.newest_reply(incoming) < 0
    if not (_trims(overlap) and is_alone and path and path[-1].number == change.row.head):
        return None
    is_edit = matching.is_similar(incoming.raws[0], path[0].raw)
    return None if is_edit else replace(overlap, parent=change.row.head)


def _after_summary(
    change: Change, incoming: Incoming, overlap: Overlap, position: int, index: int
) -> Overlap:
    """Take the request up to this block for the client's summary, and the rest for new."""
    known = list(overlap.known)
    if len(known) > position:
        return replace(overlap, parent=change.row.head)
    own = range(len(known), position + 1)
    known += [Recorded(0, 0, incoming.raws[at], incoming.facts(at)) for at in own]
    rest = tuple(range(index + 1, len(incoming.facts(position).blocks)))
    return Overlap(overlap.history, known, change.row.head, {position: rest} if rest else {})


def beside(incoming: Incoming, overlap: Overlap) -> Overlap:
    """The overlap of a side request, in which all that is new is the client's own."""
    own = range(len(overlap.known), len(incoming.raws))
    known = overlap.known + [Recorded(0, 0, incoming.raws[n], incoming.facts(n)) for n in own]
    return Overlap(overlap.history, known, max(numbers_in(known), default=0))


def whole_messages(overlap: Overlap) -> Overlap:
    """The overlap up to the first rewrite, for a history that has no call to account for one."""
    count = next((n for n, each in enumerate(overlap.known) if _needs_a_call(each)), None)
    if count is None:
        return overlap
    known = overlap.known[:count]
    return Overlap(overlap.history, known, max(numbers_in(known), default=0))


def _needs_a_call(message: Recorded) -> bool:
    return not message.number or any(s == OWN or s.changed for s in message.sources or ())


async def _side_reply(call: StoredCall) -> bytes | None:
    reply = await call.reply() if call.recipe.is_side_request else None
    return reply.raw if reply else None


def _recent(overlap: Overlap, count: int = _RECENT_MESSAGES) -> Sequence[Message]:
    return overlap.history.path[-count:]


def _is_long(raw: bytes) -> bool:
    return len(matching.letters(raw)) >= _LONG_CHARACTERS


def _find_quote(
    incoming: Incoming, first: int, quoted: Iterable[bytes], *, inside: bool = False
) -> tuple[int, int] | None:
    """The position and index of a block, early in the request, that quotes one of these."""
    for raw in quoted:
        for position in range(first, min(first + 2, len(incoming.raws))):
            index = matching.quotes(incoming.words(position), raw, inside=inside)
            if index is not None:
                return position, index
    return None


def _differences(given: Json, usual: Json) -> set[str]:
    """What differs by more than a date in the system prompt, or a limit worked out afresh."""
    found = {
        name
        for name in ("model", "tools")
        if (given.get(name) or None) != (usual.get(name) or None)
    }
    if chores.system_text(given)[:_SYSTEM_OPENING] != chores.system_text(usual)[:_SYSTEM_OPENING]:
        found.add("system")
    less, more = sorted(map(_room, (given, usual)))
    return found | {"max_tokens"} if 2 * less <= more else found


def _room(settings: Json) -> int:
    limit = settings.get("max_tokens")
    return limit if isinstance(limit, int) else 0
