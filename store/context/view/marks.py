"""One byte for what became of a block: its state, the basis for saying so, and the cause.

Codes are stored, so states may be added at the end but never moved.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from store.context.settings import CLEAR_THINKING, CLEAR_TOOL_USES, COMPACT

DROP_REASONS = (
    "organization_binding_mismatch",
    "end_user_binding_mismatch",
    "model_binding_mismatch",
    "prefix_binding_mismatch",
)

_BASES = ("derived", "reported", "measured", "inferred", "none")
_STATES: tuple[tuple[str, str | None], ...] = (
    ("seen", None),
    ("seen", CLEAR_TOOL_USES),
    ("seen", CLEAR_THINKING),
    ("seen", "thinking_mismatch_allowed"),
    ("cleared", CLEAR_TOOL_USES),
    ("cleared", CLEAR_THINKING),
    ("cleared", "model_default"),
    ("cleared", COMPACT),
    ("compacted", "compaction"),
    ("dropped", "thinking_dropped"),
    *(("dropped", reason) for reason in DROP_REASONS),
    ("hidden", "expired"),
    ("hidden", "called_from_code"),
    ("hidden", "fallback"),
    ("hidden", "empty_compaction"),
    ("hidden", "deferred"),
    ("hidden", "tool_removal"),
    ("unknown", "no_response"),
    ("unknown", CLEAR_TOOL_USES),
    ("unknown", CLEAR_THINKING),
    ("unknown", "model_default"),
    ("unknown", "binding_unreported"),
    ("unknown", "thinking_toggled"),
    ("unknown", "compaction"),
    ("unknown", "fallback"),
    ("unknown", "deferred"),
    ("unknown", "unknown_block"),
    ("unknown", "unknown_edit"),
    ("unknown", "missing_call"),
    ("unknown", "request_unrecorded"),
    ("unknown", "guardrail"),
)


class Mark(NamedTuple):
    state: str
    basis: str
    cause: str | None  # What removed the block, or what leaves its state in doubt.

    @property
    def certain(self) -> bool:
        return self.basis in ("reported", "derived")

    @property
    def uncertain(self) -> bool:
        """Whether the state is a guess or unknown. A measured mark is neither this nor certain."""
        return self.basis in ("inferred", "none")


MARKS: dict[int, Mark] = {
    index * len(_BASES) + number: Mark(state, basis, cause)
    for index, (state, cause) in enumerate(_STATES)
    for number, basis in enumerate(_BASES)
    if (state == "unknown") == (basis == "none")
}
_CODES = {mark: number for number, mark in MARKS.items()}


def code(state: str, basis: str, cause: str | None = None) -> int:
    return _CODES[Mark(state, basis, cause)]


def unknown(cause: str) -> int:
    return code("unknown", "none", cause)


def codes(wanted: Callable[[Mark], bool]) -> bytes:
    return bytes(number for number, mark in MARKS.items() if wanted(mark))


def count(marks: bytes | bytearray, wanted: bytes) -> int:
    return len(marks) - len(marks.translate(None, wanted))


def translation(change: Callable[[Mark], Mark]) -> bytes:
    """A table for bytes.translate, which changes every mark of a pass at C speed."""
    return bytes(_CODES[change(MARKS[n])] if n in MARKS else n for n in range(256))


def paint(marks: bytearray, positions: Iterable[int], mark: int) -> None:
    for position in positions:
        marks[position] = mark


SEEN = code("seen", "derived")  # Zero, so a new bytearray starts as all seen.
SEEN_REPORTED = code("seen", "reported")
SEEN_INFERRED = code("seen", "inferred")
ANY_SEEN = codes(lambda mark: mark.state == "seen")
ANY_CLEARED = codes(lambda mark: mark.state == "cleared")
ANY_UNCERTAIN = codes(lambda mark: mark.uncertain)
WEAKEN = translation(lambda mark: mark._replace(basis="inferred") if mark.certain else mark)
