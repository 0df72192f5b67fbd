"""Which tool results were cleared, given only how many.

Three things are documented: the oldest go first, the newest `keep` stay, excluded tools stay.
Open are which kinds of result are passed over, and whether age is that of the call or the result.
A claim is certain only if it holds whichever doubtful results are passed over, in every order.
"""

from collections.abc import Iterator
from itertools import combinations, islice, product
from math import inf, log
from operator import attrgetter

from msgspec.structs import replace

from store.context.settings import CLEAR_TOOL_USES
from store.context.view import outline as doubt
from store.context.view.edits import ClearedCount, ToolEdit
from store.context.view.marks import SEEN_REPORTED, code, unknown
from store.context.view.outline import Outline, Result
from store.context.view.record import Caveat

_CLEARED = code("cleared", "derived", CLEAR_TOOL_USES)
_LIKELY_CLEARED = code("cleared", "inferred", CLEAR_TOOL_USES)
_LIKELY_SEEN = code("seen", "inferred", CLEAR_TOOL_USES)
_UNKNOWN = unknown(CLEAR_TOOL_USES)

# Text runs from about 2.5 to 4.5 characters a token. Sets within that range fit equally well.
_CHARACTERS_PER_TOKEN = 3.35
_GOOD_FIT = log(1.35)
_NO_FIT = log(5)
_TOKEN_SLACK = 20  # For each result: its placeholder, and the framing that goes with it.
_MOST_READINGS = 24  # Bounds the time that a guess takes; certain marks do not depend on it.
_KINDS = (
    doubt.VERY_SHORT,
    doubt.SERVER | doubt.MCP,
    doubt.CODE,
    doubt.ERROR,
    doubt.UNUSUAL | doubt.REPEATED,
    doubt.SUMMARISED,
)


def mark_results(
    marks: bytearray, outline: Outline, edit: ToolEdit, tally: ClearedCount | None, scope: str
) -> list[Caveat]:
    """Mark the results, and the calls that go with them, for one pass.

    `scope` is what the count says of this pass: it is `exact`, an upper `bound`, or only a `hint`.
    """
    results = _candidates(outline, edit)
    if not results and not (tally and tally.count):
        return []
    if tally and not tally.count:
        _paint(marks, results, edit, SEEN_REPORTED)
        return []
    orders = _orders(outline, results)
    limit = max(len(results) - edit.keep, 0)
    if tally is None:
        for order in orders:
            _paint(marks, order[:limit], edit, _UNKNOWN)
        return [Caveat("tool_clearing_unreported")] if limit else []

    caveats = []
    count = tally.count
    if count > limit and scope != "hint":
        caveats.append(Caveat("tool_count_contradicts", (count, limit)))
        edit = replace(edit, keep=0, understood=False)
        _paint(marks, outline.results, replace(edit, inputs=True), _LIKELY_SEEN)
        limit = len(results)
    count = min(count, limit)
    for order in orders:
        end = _reach(order, count, limit) if edit.understood and scope != "hint" else limit
        _paint(marks, order[:end], edit, _LIKELY_SEEN)
    guess, misfit = _best_fit(orders, edit, count, tally.tokens)
    _paint(marks, guess, edit, _LIKELY_CLEARED)
    if edit.understood and scope == "exact":
        _paint(marks, _surely_cleared(orders, count, limit), edit, _CLEARED)
        if misfit > _NO_FIT:
            caveats.append(Caveat("tool_tokens_contradict", (tally.tokens,)))
    in_view = marks[outline.summary + 1 :]
    if _LIKELY_CLEARED in in_view or _LIKELY_SEEN in in_view:
        caveats.append(Caveat("tool_clearing_inferred", (tally.count, tally.tokens)))
    return caveats


def _candidates(outline: Outline, edit: ToolEdit) -> list[Result]:
    """The results that the edit could clear under some reading, oldest first."""
    results = outline.results
    if excluded := edit.excluded:
        results = [r for r in results if r.name not in excluded or r.doubts & doubt.MCP]
    if (summary := outline.summary) > 0:
        results = [
            replace(r, doubts=r.doubts | doubt.SUMMARISED) if r.call < summary else r
            for r in results
        ]
    return results


def _orders(outline: Outline, results: list[Result]) -> list[list[Result]]:
    """The possible orders of age: by result, by call, and by call within each group of results."""
    orders = [results]
    if not outline.in_call_order:
        orders.append(sorted(results, key=attrgetter("call")))
        if outline.has_late_results:
            orders.append(sorted(results, key=attrgetter("group", "call")))
    return orders


def _reach(order: list[Result], count: int, limit: int) -> int:
    """How far clearing can have gone: if it passed over every doubtful result, this far."""
    sure = [number for number, result in enumerate(order, 1) if not result.doubts]
    return min(sure[count - 1], limit) if count <= len(sure) else limit


def _surely_cleared(orders: list[list[Result]], count: int, limit: int) -> list[Result]:
    oldest = orders[0][:count]
    for order in orders[1:]:
        also = {result.position for result in order[:count]}
        oldest = [result for result in oldest if result.position in also]
    # When the count takes all there is to take, nothing was passed over.
    return oldest if count == limit else [result for result in oldest if not result.doubts]


def _best_fit(
    orders: list[list[Result]], edit: ToolEdit, count: int, tokens: int
) -> tuple[list[Result], float]:
    """The likeliest set whose size matches the reported tokens, and how far off it is.

    Of sets that match equally well, one that leaves exactly `keep` explains the count as well.
    """
    best: list[Result] = []
    best_score = (inf, True)
    slack = _TOKEN_SLACK * count + 1
    for eligible in _readings(orders):
        spare = len(eligible) - edit.keep - count
        if spare < 0:
            continue
        chosen = eligible[:count]
        size = sum([result.size for result in chosen])
        if edit.inputs:
            size += sum([r.input_size for r in chosen if _loses_input(r, edit)])
        misfit = abs(log((size / _CHARACTERS_PER_TOKEN + slack) / (tokens + slack)))
        score = (misfit if tokens and misfit > _GOOD_FIT else 0.0, spare > 0)
        if score < best_score:
            best, best_score = chosen, score
        if score == (0.0, False):
            break
    return best, best_score[0]


def _readings(orders: list[list[Result]]) -> Iterator[list[Result]]:
    """The results that clearing takes in turn under each reading, the likeliest readings first."""
    present = 0
    for doubts in {result.doubts for result in orders[0]}:
        present |= doubts
    kinds = [kind for kind in _KINDS if kind & present]
    changes = (sum(some) for size in range(len(kinds) + 1) for some in combinations(kinds, size))
    for changed, order in islice(product(changes, orders), _MOST_READINGS):
        # The recorded runs pass over short results; nothing suggests that others are.
        skipped = (present & doubt.VERY_SHORT) ^ changed
        yield [result for result in order if not result.doubts & skipped]


def _loses_input(result: Result, edit: ToolEdit) -> bool:
    return edit.inputs if isinstance(edit.inputs, bool) else result.name in edit.inputs


def _paint(marks: bytearray, results: list[Result], edit: ToolEdit, mark: int) -> None:
    for result in results:
        marks[result.position] = mark
    if not edit.inputs:
        return
    # A call may outlive its result if it has other results, or if the edit names it differently.
    unsure = doubt.REPEATED if edit.inputs is True else doubt.REPEATED | doubt.MCP
    for result in results:
        if edit.inputs is True or result.name in edit.inputs:
            in_doubt = mark == _CLEARED and result.doubts & unsure
            marks[result.call] = _LIKELY_CLEARED if in_doubt else mark
        elif result.doubts & doubt.MCP and mark != _CLEARED and mark != _LIKELY_CLEARED:
            marks[result.call] = mark
