"""The part of a transcript that the next request carries, in the form that the API accepts.

A window is never changed once built. Extending one costs what the new messages cost, plus copies
of a few lists; the rare arrangements that reach back into older messages build it afresh.
"""

import copy
import hashlib
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import dropwhile, takewhile
from typing import NamedTuple, Self

from msgspec.structs import replace

from store.context import ranges
from store.context.blocks import (
    EMPTY,
    HAS_HELPER_FIELDS,
    SIGNED,
    THINKING,
    TOOL_CHANGES,
    is_effort_only,
    is_summary,
    read_facts,
)
from store.context.history import markers as cache_markers
from store.context.history import resend
from store.context.history.markers import Allowance
from store.context.history.resend import Cut
from store.context.history.turns import Problem, TurnState, in_current_version
from store.context.message import NO_ENDING, BranchState, Message
from store.context.ranges import Ranges
from store.context.view import Outline

USUAL_MARKERS = Allowance()
OPENING = b'{"messages":['
_FILLER_RAW = b'{"role":"user","content":"(Earlier messages were summarised.)"}'
FILLER = Message(0, 0, 0, 0, _FILLER_RAW, read_facts(_FILLER_RAW))


class Relayed(NamedTuple):
    """What a client sent in a call, for the transcript up to `through`. Its own have number 0."""

    call: int
    through: int
    messages: Sequence[Message]


class Window:
    def __init__(
        self,
        messages: Sequence[Message] = (),
        branch_state: BranchState | None = None,
        markers: Allowance | None = USUAL_MARKERS,
        abandoned: frozenset[str] = frozenset(),
        answered: frozenset[str] = frozenset(),
        unmarked: Mapping[int, str] | None = None,
        relayed: Relayed | None = None,
    ) -> None:
        """Take `messages` in transcript order. With no `markers`, all their markers stay."""
        self.messages = list(messages)
        self.branch_state = branch_state or BranchState()
        self.markers = markers
        is_current = relayed and relayed.call == self.branch_state.rewritten_by
        self.relayed = relayed if is_current else None
        self.turn = TurnState()
        self.problem: tuple[Message, Problem] | None = None
        self.version_problem: tuple[Message, Problem] | None = None  # 2023-06-01 takes it.
        self.sent: list[Message] = []  # With `raw` and `facts` as sent.
        self.raws: list[bytes] = []
        self.numbers: Ranges = ()
        self.bodies: Ranges = ()
        self.cuts: dict[int, Cut] = {}  # By position in `sent`.
        self.fillers: list[int] = []
        self.adjusted: dict[str, Ranges] = {}  # Adjustment -> the messages that it touched.
        self.features: set[str] = set()  # Roles, block types, and what else calls for a beta.
        self.marked = 0
        self.first_thinking = 0
        self.size = 0
        self._abandoned = abandoned
        self._answered = answered
        self._noted: dict[str, list[int]]  # The adjustments to the messages being added.
        self._outline = (0, Outline())
        self._hashed = (0, hashlib.sha256(OPENING))
        self._unmarked = unmarked or {}
        self._add(self._in_sending_order())

    @classmethod
    def of(
        cls,
        path: Sequence[Message],
        branch_state: BranchState,
        markers: Allowance | None,
        relayed: Relayed | None = None,
    ) -> "Window":
        """The window at the end of `path`, which may hold older messages than are needed."""
        needed = [
            message
            for message in path
            if message.number >= branch_state.start or message.number in branch_state.carried
        ]
        make = partial(cls, needed, branch_state, markers, relayed=relayed)
        window = make()
        answered: frozenset[str] = frozenset()
        # A gateway's client may have answered a call in a reply that was cut short or void.
        if window.problem:
            blocks = (block for message in needed for block in message.facts.blocks)
            answered = frozenset(each.tool_use_id for each in blocks if each.type == "tool_result")
            window = make(answered=answered)
        # That a server call was abandoned shows only after the message that made it.
        if abandoned := frozenset(window.turn.abandoned):
            window = make(abandoned, answered)
        if markers and window.marked and (lost := cache_markers.left_out(window.sent, markers)):
            return make(abandoned, answered, lost)
        return window

    @property
    def head(self) -> int:
        return self.messages[-1].number if self.messages else 0

    @property
    def depth(self) -> int:
        """The length of the whole transcript."""
        return self.messages[-1].depth + 1 if self.messages else 0

    @property
    def last_said(self) -> Message | None:
        """The last message sent, passing over any that only set the effort."""
        return next((each for each in reversed(self.sent) if not is_effort_only(each.facts)), None)

    def extended(self, messages: Sequence[Message], branch_state: BranchState) -> "Window":
        is_alike = branch_state.frames_like(self.branch_state)
        if self.relayed and self.relayed.call != branch_state.rewritten_by:
            is_alike = False
        if is_alike and self.turn.role != "system":
            window = self._copy()
            window.messages += messages
            window.branch_state = branch_state
            window._add(messages)
            # A new marker may displace older ones, and the one that was last is so no longer.
            ends = [*self.messages[-1:], *messages]
            moves_markers = self.markers and messages and any(map(cache_markers.count, ends))
            reaches_back = moves_markers or window.problem is not self.problem
            if not reaches_back and window.turn.abandoned <= self._abandoned:
                return window
        return Window.of([*self.messages, *messages], branch_state, self.markers, self.relayed)

    def messages_from(self, number: int) -> list[Message]:
        return self.messages[bisect_left(self.messages, number, key=lambda each: each.number) :]

    def messages_with_pending_calls(self) -> list[Message]:
        """The messages from the one that made the oldest call without a result."""
        pending = self.turn.pending
        return self.messages_from(min(pending.values())) if pending else []

    def pending_tools(self) -> dict[str, str]:
        """The calls that wait for the caller's results, each with its tool's name."""
        pending = self.turn.pending
        return {
            block.tool_use_id: block.name
            for message in self.messages_with_pending_calls()
            for block in message.facts.blocks
            if block.type == "tool_use" and block.tool_use_id in pending
        }

    def holding(self, raw: bytes) -> Message | None:
        """A message that is stored, and sent, in exactly these bytes."""
        if raw not in self.raws or self.relayed:
            return None
        position = self.raws.index(raw)
        return None if position in self.cuts or position in self.fillers else self.sent[position]

    def outline(self) -> Outline:
        done, outline = self._outline
        if done < len(self.sent):
            facts = [message.facts for message in self.sent[done:]]
            outline = outline.extended(facts, self.raws[done:])
            self._outline = (len(self.sent), outline)
        return outline

    def digest(self, closing: bytes) -> bytes:
        """SHA-256 of the request that ends in `closing`. Each message is hashed once only."""
        done, state = self._hashed
        if done < len(self.raws):
            state = state.copy()
            for position in range(done, len(self.raws)):
                state.update(b"," if position else b"")
                state.update(self.raws[position])
            self._hashed = (len(self.raws), state)
        state = state.copy()
        state.update(closing)
        return state.digest()

    def _copy(self) -> Self:
        window = copy.copy(self)
        window.turn = self.turn.copy()
        for name in ("messages", "sent", "raws", "cuts", "fillers", "adjusted", "features"):
            setattr(window, name, getattr(self, name).copy())
        return window

    def _in_sending_order(self) -> list[Message]:
        """The messages as sent: the summary precedes the kept turns, though written later."""
        branch_state, messages = self.branch_state, self._as_relayed()
        summary = [each for each in messages if each.number == branch_state.summary > 0]
        if not summary:
            return messages
        rest = [message for message in messages if message.number != branch_state.summary]
        # Nothing may precede a signed block. Before a threshold block, system messages stay put.
        place = 0 if _is_signed(summary[0]) else len(branch_state.carried)
        if branch_state.carried:
            self.adjusted["system_message_carried"] = ranges.extend((), branch_state.carried)
        return rest[:place] + summary + rest[place:]

    def _as_relayed(self) -> list[Message]:
        """The messages, with what the client last sent in place of those that it stands for."""
        if not self.relayed:
            return self.messages
        (_, through, sent), state = self.relayed, self.branch_state
        if self.head < through:  # A summary is being asked for, of the messages up to the head.
            sent = list(takewhile(lambda each: each.number <= self.head, sent))
        if state.summary > through or any(each.number == state.summary > 0 for each in sent):
            kept = list(dropwhile(lambda each: each.number < state.start, sent))
            sent = [each for each in self.messages if each.number in state.carried] + kept
        return [*sent, *self.messages_from(through + 1)]

    def _add(self, messages: Sequence[Message]) -> None:
        start = len(self.sent)
        self._noted = {}  # Gathered first, since extending ranges copies them.
        for message, cut in self._system_messages_last(self._sendable(messages)):
            if self._needs_filler(message):
                self.fillers.append(len(self.sent))
                self._note("filler_message", message)
                self._send(FILLER)
            if cut:
                self.cuts[len(self.sent)] = cut
            self._send(message)
        added = self.sent[start:]
        self.numbers = ranges.extend(self.numbers, [message.number for message in added])
        self.bodies = ranges.extend(self.bodies, [message.body for message in added])
        for name, numbers in self._noted.items():
            self.adjusted[name] = ranges.extend(self.adjusted.get(name, ()), filter(None, numbers))

    def _needs_filler(self, message: Message) -> bool:
        if is_effort_only(message.facts):  # A summary must not leave it at the very front.
            return (
                not self.sent
                and message.number != self.branch_state.root
                and bool(self.branch_state.summary)
            )
        return message.facts.role == "system" and not self.turn.takes_system_message

    def _send(self, message: Message) -> None:
        if (problem := self.turn.take(message.number, message.facts)) and not self.problem:
            self.problem = (message, problem)
        if not self.version_problem and (problem := in_current_version(message.facts)):
            self.version_problem = (message, problem)
        self.sent.append(message)
        self.raws.append(message.raw)
        self.size += len(message.raw) + 1
        self.features.add(message.facts.role)
        if message.facts.expires:
            self.features.add("clear_at")
        if message.output_config is not None:
            self.features.add("message_output_config")
        for block in message.facts.blocks:
            kind = block.type
            if block.flags & SIGNED:
                kind = "signed_compaction"
                if block.tools:
                    self.features.add("summary_tool_changes")
            self.features.add(kind)
            self.marked += block.markers
            if kind in THINKING and not self.first_thinking:
                self.first_thinking = message.number

    def _sendable(self, messages: Sequence[Message]) -> Iterator[tuple[Message, Cut | None]]:
        for message in messages:
            facts = message.facts
            reasons = self._withheld(message)
            if facts.role == "assistant" and not facts.blocks:
                self._note("empty_reply", message)
                continue
            helper_fields = any(block.flags & HAS_HELPER_FIELDS for block in facts.blocks)
            unmarked = message.number in self._unmarked
            if not (reasons or helper_fields or unmarked):
                yield message, None
                continue
            names = [*reasons.values(), *["helper_fields"] * helper_fields]
            names += [self._unmarked[message.number]] if unmarked else []
            for name in dict.fromkeys(names):
                self._note(name, message)
            if len(reasons) < len(facts.blocks) or message.output_config:
                blocks = tuple(sorted(reasons))
                cut = Cut(blocks, helper_fields, unmarked, tuple(reasons[n] for n in blocks))
                yield resend.cut_message(message, cut), cut

    def _withheld(self, message: Message) -> dict[int, str]:
        reasons = resend.withheld(message)
        if reasons and any(block.tool_use_id in self._answered for block in message.facts.blocks):
            reasons = resend.withheld(replace(message, ending=NO_ENDING))
        branch_state = self.branch_state
        is_recent = message.number > max(branch_state.summary, branch_state.stripped_through)
        if is_recent and not self._abandoned and not self._has_signed_summary:
            return reasons
        for block in message.facts.blocks:
            if block.tool_use_id and block.tool_use_id in self._abandoned:
                reasons[block.index] = "abandoned_server_call"
            elif block.type in THINKING and message.number <= branch_state.stripped_through:
                reasons[block.index] = "thinking_stripped"
            elif is_summary(block) and message.number < branch_state.summary:
                reasons[block.index] = "superseded_summary"
            elif block.type == "compaction" and block.flags & EMPTY and self._has_signed_summary:
                reasons[block.index] = "empty_block"
            elif block.type in TOOL_CHANGES and message.number <= branch_state.tool_changes_through:
                reasons[block.index] = "tool_change_in_summary"
        return reasons

    @property
    def _has_signed_summary(self) -> bool:
        return "signed_compaction" in self.features

    def _system_messages_last(
        self, messages: Iterator[tuple[Message, Cut | None]]
    ) -> Iterator[tuple[Message, Cut | None]]:
        """Move each system message that got no reply behind the user messages after it."""
        waiting: list[tuple[Message, Cut | None]] = []
        moved, effort_waits = 0, False
        for entry in messages:
            role = entry[0].facts.role
            if role == "system":
                waiting.append(entry)
                continue
            if role == "assistant":
                yield from waiting
                waiting, moved, effort_waits = [], 0, False
            behind = []
            for each in waiting[moved:]:
                # Effort stays in its place, unless it would overtake an earlier effort.
                if is_effort_only(each[0].facts) and not effort_waits:
                    yield each
                else:
                    behind.append(each)
                    effort_waits |= bool(each[0].output_config)
                    self._note("system_message_moved", each[0])
            waiting[moved:] = behind
            moved = len(waiting)
            yield entry
        yield from waiting

    def _note(self, adjustment: str, message: Message) -> None:
        self._noted.setdefault(adjustment, []).append(message.number)


def _is_signed(message: Message) -> bool:
    return any(block.flags & SIGNED for block in message.facts.blocks)
