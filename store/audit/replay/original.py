"""The call that is replayed: what its answer was sent, and what that answer had lost."""

from dataclasses import dataclass
from itertools import chain, repeat
from typing import Self

from store.audit.replay import history
from store.audit.replay.history import BlockKey, Carrier, SentBlock
from store.calls import view_versions
from store.calls.call_reports import StoredCall
from store.context import ranges
from store.context.blocks import CACHE_MARKER, HAS_HELPER_FIELDS
from store.context.history import resend
from store.context.history.resend import Cut
from store.context.lenient import dig
from store.context.message import Body, Message
from store.context.requests.recipe import CLIENT
from store.context.view import MARKS, Mark
from store.conversations import transcript
from store.errors import Conflict
from store.records import ids

_OPENING_CALL = "Replay the call that began the turn."


@dataclass(frozen=True, slots=True)
class Original:
    call: StoredCall
    sent: list[SentBlock]  # The request's blocks.
    summary: list[SentBlock]  # If the call wrote one before it answered: its reply as far as that.
    said: list[SentBlock]  # The transcript's blocks, less those that the API does not take back.
    lost: set[BlockKey]  # Those of `said` that were, or may have been, cleared or compacted.
    path: list[int]  # The messages of the transcript that the request answered.

    @classmethod
    async def of(cls, call: StoredCall) -> Self:
        """Read a call. Conflict if it is not one that can be replayed."""
        marks = chain(await _answer_marks(call), repeat(Mark("seen", "derived", None)))
        await call.request()  # What is sent again must be what was sent.
        recipe, row = call.recipe, call.row
        sent = []
        for position, each in enumerate(await call.messages()):
            cut, sources = recipe.cuts.get(position), recipe.sources.get(each.body)
            carrier = Carrier(Body(each.raw, each.facts), each.number, each.body, cut, sources)
            sent += carrier.pieces(marks)
        if dig(recipe.settings(), "resumption", "token") or history.open_server_calls(sent):
            raise _refusal(call, f"went on with work that the API had paused. {_OPENING_CALL}")
        written: list[SentBlock] = []
        if call.outcome and (reply := await call.reply()):
            written = Carrier(Body(reply.raw, reply.facts), row.reply, call.outcome.body).pieces(
                marks
            )
        summary = written[: max((n + 1 for n, p in enumerate(written) if p.is_summary), default=0)]
        path = ranges.expand(await transcript.path(call.snapshot, row.parent))
        said = [
            piece
            async for _, message in transcript.scan(call.snapshot, path)
            for piece in _resendable(message)
        ]
        return cls(call, sent, summary, said, _lost(call, sent, said), path)


async def _answer_marks(call: StoredCall) -> list[Mark]:
    """The marks of the last pass that answered, as last measured."""
    if replay := call.recipe.replay:
        original = ids.call_id(call.snapshot.id, replay.of)
        raise _refusal(call, f"is itself a replay. Replay {original}.")
    if not {"request_unrecorded", "unreadable_messages"}.isdisjoint(call.recipe.adjustments):
        problem = "cannot be replayed, since what it sent is not on record message by message."
        raise _refusal(call, problem, "request_unrecorded")
    view = call.first_view(await call.sent())
    if later := await view_versions.of_calls(call.snapshot, [call.row.number]):
        view = view_versions.decode(later[-1]).view
    answers = [each for each in view.passes if each.kind == "message"]
    if not answers:
        did = "only wrote a summary" if view.compacted else "has no answer on record"
        raise _refusal(call, f"{did}. Replay a call that the model answered.")
    return [MARKS[mark] for mark in answers[-1].marks]


def _refusal(call: StoredCall, problem: str, code: str = "not_replayable") -> Conflict:
    return Conflict(f"Call {call.public_id} {problem}", code=code)


def _resendable(message: Message) -> list[SentBlock]:
    """The message's blocks as they can be sent again. Its cache markers had their use long ago."""
    withheld, blocks = resend.withheld(message), message.facts.blocks
    if len(withheld) == len(blocks) and message.facts.role != "system":
        return []
    cut = Cut(
        blocks=tuple(sorted(withheld)),
        helper_fields=any(block.flags & HAS_HELPER_FIELDS for block in blocks),
        cache_markers=any(block.flags & CACHE_MARKER for block in blocks),
        reasons=tuple(withheld[index] for index in sorted(withheld)),
    )
    body = Body(message.raw, message.facts)
    if cut == Cut():
        return Carrier(body, message.number, message.body).pieces()
    return Carrier(resend.cut_message(body, cut), message.number, message.body, cut).pieces()


def _lost(call: StoredCall, sent: list[SentBlock], said: list[SentBlock]) -> set[BlockKey]:
    recipe = call.recipe
    found = {key for each in sent if each.may_be_cleared for key in each.keys}
    if not recipe.is_side_request:  # Otherwise it was never meant to have the transcript.
        found |= {(number, n) for number, blocks in recipe.rewritten.items() for n in blocks}
        gaps = [each for each in recipe.omitted if each.reason in ("compacted", CLIENT)]
        found |= {
            each.keys[0]
            for each in said
            if any(gap.first <= each.source.message <= gap.last for gap in gaps)
        }
    # An earlier summary would hide again what precedes it.
    return found & {each.keys[0] for each in said if each.type != "compaction"}
