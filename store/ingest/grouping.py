"""Whether a request that repeats a conversation's reply is really that conversation's.

A short reply may be chance. Without a user, even a long one may have been pasted or cached, so the
messages around it decide. Joining two people's chats is worse than splitting one.
"""

from itertools import accumulate, filterfalse

from store.db.tables.conversations import Conversation
from store.ingest import lookup, matching
from store.ingest.histories import Overlap, has_summary
from store.ingest.incoming import Incoming
from store.ingest.lookup import Anchor

_GREETING_CHARACTERS = 16
_BEYOND_OPENING = 3  # Messages: more than a prompt and its reply.


def belongs_to(row: Conversation, incoming: Incoming, anchor: Anchor, found: list[Overlap]) -> bool:
    best, position = found[0], anchor.position
    if best.length >= max(position, _BEYOND_OPENING):
        return True
    shares_summary = best.start > 0 or has_summary(incoming.facts(position))
    if shares_summary or (row.user and anchor.is_distinctive):
        return True
    shared = _shared(incoming, position + 2, found)
    earlier = [each for each in shared if each < position]
    has_second_reply = any(map(incoming.is_reply, earlier))
    if row.user:
        return has_second_reply or len(earlier) == position

    exceeds_greeting = _exceeds_greeting(incoming, earlier)
    if best.length >= position and exceeds_greeting:
        return True
    # With a different or generic opening, the request must continue as the conversation does.
    is_next_turn = anchor.call == row.calls and position == lookup.newest_reply(incoming)
    if not (is_next_turn or position + 1 in shared):
        return False
    if len(earlier) == position > 0:
        return True
    if has_second_reply:
        return exceeds_greeting or anchor.is_distinctive
    return is_next_turn and (
        _calls_a_tool(incoming, position) or _follows_shortened_prompt(incoming, position, best)
    )


def _shared(incoming: Incoming, count: int, found: list[Overlap]) -> list[int]:
    """Which of the request's first `count` messages stand anywhere in these histories."""
    known = {message.raw for each in found for message in each.history.messages}
    identities = set(map(matching.identity, known.difference(incoming.raws)))
    return [
        position
        for position, raw in enumerate(incoming.raws[:count])
        if raw in known or incoming.identity(position) in identities
    ]


def _exceeds_greeting(incoming: Incoming, positions: list[int]) -> bool:
    """Whether the prompts at these positions are longer than a greeting. Parses them lazily."""
    prompts = filterfalse(incoming.is_reply, positions)
    sizes = (block.size for each in prompts for block in incoming.facts(each).blocks)
    return any(said > _GREETING_CHARACTERS for said in accumulate(sizes))


def _calls_a_tool(incoming: Incoming, position: int) -> bool:
    return any(block.type == "tool_use" for block in incoming.facts(position).blocks)


def _follows_shortened_prompt(incoming: Incoming, position: int, best: Overlap) -> bool:
    """Whether the prompt before this reply is an excerpt of the recorded one.

    Some clients drop the retrieved passages from a prompt once it is answered.
    """
    recorded = best.history.messages[best.start + best.length :]
    return (
        best.length == position - 1
        and bool(recorded)
        and matching.is_excerpt(incoming.raws[best.length], recorded[0].raw)
    )
