"""The calls at which a phrase or a block came into view or left it, and a headline that says so.

Only a call that completed an answer counts. It is compared with the last such call on its own
branch, so a summariser, a failure or a move to another branch is never where something left.
"""

from bisect import bisect_right, insort
from typing import Literal, NamedTuple

from store.audit.visibility import CallView, SummaryBlock, weakest
from store.context.requests.recipe import CLIENT
from store.context.settings import CLEAR_TOOL_USES

State = Literal["seen", "summary_only", "gone", "cannot_tell"]

_REMOVALS = ("compaction", CLEAR_TOOL_USES, CLIENT)  # These can take what no answer has had yet.
MAX_IN_HEADLINE = 6
_SENTENCES = {
    "seen": "It was {probably}{back}in view from call {call}.",
    "summary_only": "It was {probably}only in a summary from call {call}.",
    "gone": "It {probably}left the view: gone from call {call}.",
    "cannot_tell": "From call {call} the record cannot tell whether it was in view.",
}


class Presence(NamedTuple):
    """What one call's answer had of a phrase or a block."""

    state: State
    basis: str
    cause: str | None
    summary: SummaryBlock


class Transition(NamedTuple):
    call: int
    presence: Presence
    was_in_view: bool  # Earlier on its branch, if only in a summary.

    def sentence(self) -> str:
        return _SENTENCES[self.presence.state].format(
            probably="probably " * (self.presence.basis == "inferred"),
            back="back " * self.was_in_view,
            call=self.call,
        )


class _Branch(NamedTuple):
    """The transitions on one branch, up to `call`."""

    transitions: tuple[Transition, ...] = ()
    call: int = 0
    basis: str = "derived"  # The weakest since the last transition.

    @property
    def state(self) -> State | None:
        return self.transitions[-1].presence.state if self.transitions else None

    @property
    def was_in_view(self) -> bool:
        return any(
            each.was_in_view or each.presence.state in ("seen", "summary_only")
            for each in self.transitions[-1:]
        )


class Transitions:
    """Collects the transitions of a conversation. Add every call, oldest first."""

    def __init__(self) -> None:
        self.found: list[Transition] = []
        self._latest = self._latest_with_any = _Branch()
        self._branches: dict[int, _Branch] = {}  # By the message that a call answered, or wrote.
        self._messages: list[int] = []  # The same, sorted.
        self._replies: set[int] = set()

    def add(self, view: CallView, presence: Presence) -> Transition | None:
        """The transition that this call makes, if any."""
        if not view.has_answered or view.recipe.is_side_request:
            return None
        branch, made = self._leading_to(view), None
        is_absent = presence.state == "gone" and presence.cause not in _REMOVALS
        if presence.state != branch.state and (branch.state or not is_absent):
            made = Transition(view.call, presence, branch.was_in_view)
            branch = _Branch((*branch.transitions, made))
            self.found.append(made)
        self._latest = _Branch(branch.transitions, view.call, weakest(branch.basis, presence.basis))
        if branch.transitions:
            self._latest_with_any = self._latest
        self._replies.add(view.place.reply)
        for message in filter(None, (view.place.parent, view.place.reply)):
            if message not in self._branches:
                insort(self._messages, message)
            self._branches[message] = self._latest
        return made

    @property
    def on_latest_branch(self) -> set[Transition]:
        return set(self._latest.transitions)

    def headline(self) -> str:
        branch = self._latest_with_any
        if not branch.transitions:
            return "No completed answer had it in view."
        told = list(branch.transitions)
        first = told[0]
        if first.presence.state == "seen":
            del told[0]
        sentences = [each.sentence() for each in told[-MAX_IN_HEADLINE:]]
        if not told:
            verb, calls = "stayed", f"from call {first.call} to call {branch.call}"
            if first.call == branch.call:
                verb, calls = "was", f"in call {first.call}"
            sentences = [f"It {'probably ' * (branch.basis == 'inferred')}{verb} in view {calls}."]
        elif len(told) > MAX_IN_HEADLINE:
            sentences.insert(0, f"It changed {len(told):,} times. Most lately:")
        if branch is not self._latest:
            opening = f"The branch of call {self._latest.call} never had it. On another branch:"
            sentences.insert(0, opening)
        if len(self.found) > len(branch.transitions):
            sentences.append("It also came or went on other branches.")
        return " ".join(sentences)

    def _leading_to(self, view: CallView) -> _Branch:
        """The branch as the nearest earlier call on this path left it, ignoring regenerations."""
        parent = view.place.parent
        for first, last in reversed(view.path):
            end = bisect_right(self._messages, last)
            for message in reversed(self._messages[max(end - 2, 0) : end]):
                if message >= first and (message != parent or message in self._replies):
                    return self._branches[message]
        return _Branch()
