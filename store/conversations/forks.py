"""Forking: a new conversation that starts as a copy of one path through another.

The copy has its own salt and its own bodies, so either can be erased alone. It keeps the numbers
of the messages, so branch states and summaries mean what they did, and the next request is the one
that the origin would send from there. Calls and runs stay with the origin.
"""

from itertools import groupby, pairwise

from msgspec.structs import replace

from store.access import mcp_tokens
from store.context import ranges
from store.context.message import Body
from store.context.settings import Settings
from store.conversations import appending, conversations, details, transcript
from store.db.statements import changed
from store.files import references
from store.records import spans
from store.records.change import Change
from store.records.snapshot import Snapshot

_EARLIER_PREFIX = -1  # In a branch state: a system prompt and tools that the fork has never had.


async def fork(change: Change, origin: Snapshot, head: int) -> None:
    """Make the new conversation of `change` a copy of the origin's transcript up to `head`."""
    row = change.row
    row.forked_from, row.forked_at = origin.id, head
    details.update(change, user=origin.row.user, title=origin.row.title, labels=origin.row.labels)
    settings = await origin.settings()
    own = Settings(settings.raw, settings.options)
    own.tokens = await mcp_tokens.load(origin, settings)
    await conversations.add_settings(change, own, None)
    prefixes = {0: 0, settings.prefix: row.settings}
    numbers = ranges.expand(await transcript.path(origin, head))
    path = [pair async for pair in transcript.scan(origin, numbers)]
    references.note(change, (message for _, message in path))
    copies: dict[int, int] = {}
    for _, message in path:
        if message.body not in copies:
            copies[message.body] = change.add_body(Body(message.raw, message.facts))
    # A path enters a span at its first message, but may leave before its last.
    for span, pairs in groupby(path, key=lambda pair: pair[0].span):
        messages = [message for _, message in pairs]
        bodies = [copies[message.body] for message in messages]
        steps = tuple(later - earlier for earlier, later in pairwise(bodies))
        note = spans.decode_note(span.note)
        prefix = prefixes.get(note.branch_state.prefix, _EARLIER_PREFIX)
        branch_state = replace(note.branch_state, prefix=prefix, rewritten_by=0)
        note = replace(note, branch_state=branch_state, steps=() if set(steps) <= {1} else steps)
        copy = changed(span, conversation=change.id, last=messages[-1].number, run=0, call=0)
        copy.body, copy.note = bodies[0], spans.encode_note(note)
        appending.write_span(change, copy, [message.raw for message in messages])
    row.head, row.messages, row.length = head, head, len(path)
