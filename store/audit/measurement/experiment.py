"""One measurement of a view: what to count, and whether the counts can be believed.

It checks itself. The plain count must reproduce the clearing that the call reported, and the set
found must match the reported number; anything inconsistent leaves the view as it was.
"""

from collections.abc import Generator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from store.audit.measurement import group_testing
from store.audit.measurement.group_testing import DoubtfulResult, Sizes, Trial
from store.context import wire
from store.context.billing.iterations import ReportedUsage
from store.context.blocks import HAS_REMOTE, read_facts
from store.context.lenient import as_object
from store.context.models import traits
from store.context.settings import CLEAR_TOOL_USES
from store.context.view.edits import ClearedCount, read_edits, read_report
from store.context.view.marks import MARKS, code, codes, count
from store.context.view.outline import LIKELY_LONG, Outline
from store.context.view.reading import Sent
from store.context.view.record import Caveat, Pass, View
from store.context.wire import Json
from store.upstream import padding, stand_ins

# A count is documented as an estimate, and recorded reports of one set drift by half a percent.
_TOLERANCE = 0.02
_TOLERANCE_TOKENS = 4
_IN_DOUBT = codes(lambda mark: mark.uncertain and mark.cause == CLEAR_TOOL_USES)
_NOT_REPEATABLE = ("thread", "resumption", "unknown_edit", "lost_summary")
_CLEARED_AGAIN = ("no_text", "not_reproduced", "count_mismatch")
_LEAST_MEDIA_TOKENS = 50  # Clear of the length under which a result seems never to be cleared.
_MOST_TOKENS = 2_000_000
_UNCHANGED = Trial((), 1)

Replaced = Mapping[int, Json | None]


class Inconclusive(Exception):
    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class Variant(NamedTuple):
    """A request to count."""

    settings: Json
    raws: list[bytes]
    padded: list[str]
    trimmed: list[str]
    thinking_replaced: bool
    clearing: bool
    stand_ins: bool


class ExperimentResult(NamedTuple):
    view: View
    cleared: list[str]
    seen: list[str]


def run(
    view: View, settings: Json, messages: Sequence[Sent], response: Json
) -> Generator[Variant, Sizes, ExperimentResult]:
    """Yields each request to count, and is sent its sizes. Raises Inconclusive.

    `view` is the first version, whose doubts are the ones to settle.
    """
    report = read_report(response, ended=response.get("stop_reason") is not None)
    edit = read_edits(settings).tools
    if not any(count(one.marks, _IN_DOUBT) for one in view.passes):
        raise Inconclusive("nothing_to_measure")
    if report.tools is None:
        raise Inconclusive("unreported")
    noted = {caveat.code for caveat in view.caveats}
    is_loop = len(view.passes) > 1 and all(one.kind == "message" for one in view.passes)
    first = view.passes[0]
    if (
        first.kind != "message"
        or "fallback" in noted
        or not (is_loop or count(first.marks, _IN_DOUBT))
    ):
        raise Inconclusive("other_pass")
    if not (edit and edit.understood) or noted.intersection(_NOT_REPEATABLE):
        raise Inconclusive("not_repeatable")
    call = _MeasuredCall(view, settings, response, report.tools, report.thinking)
    written = len(view.passes[-1].marks) - sum(len(each.facts.blocks) for each in messages)
    on_request = _Experiment(call, 0, messages)
    # Stand-ins could set off in one pass a clearing that came only after a later server result.
    # So with them only the last pass is measured, for which the whole report holds.
    if on_request.has_stand_ins and not _last_pass_is_reported(view, response, written):
        raise Inconclusive("other_pass")
    if not (on_request.has_stand_ins and is_loop):
        try:
            return (yield from on_request.run())
        except Inconclusive as outcome:
            if not is_loop or outcome.reason not in _CLEARED_AGAIN:
                raise
    # Clearing may have run again within a server-tool loop. Its last pass is then the request plus
    # the reply so far, as it would be resent after a pause.
    raw = wire.encode({"role": "assistant", "content": response["content"][:written]})
    resent = [*messages, Sent("", raw, read_facts(raw))]
    return (yield from _Experiment(call, len(view.passes) - 1, resent).run())


def _last_pass_is_reported(view: View, response: Json, written: int) -> bool:
    """Whether the last pass is in doubt, and no clearing can have followed it."""
    is_followed = any("tool_use_id" in block for block in response["content"][written:])
    only_answers = all(one.kind == "message" for one in view.passes)
    return only_answers and not is_followed and bool(count(view.passes[-1].marks, _IN_DOUBT))


class _MeasuredCall(NamedTuple):
    view: View
    settings: Json
    response: Json
    tools: ClearedCount
    thinking: ClearedCount | None


class _Experiment:
    """Measures one pass, which read exactly `messages`."""

    def __init__(self, call: _MeasuredCall, number: int, messages: Sequence[Sent]) -> None:
        self._call, self._number = call, number
        self._view = call.view
        self._messages = messages
        self._outline = Outline().extended([message.facts for message in messages])
        self._countable = stand_ins.countable(call.settings, messages)
        self._settings, self.has_stand_ins = self._countable.settings, self._countable.is_altered
        self._copier = padding.Copier(self._countable.messages, self._outline)
        self._results = {result.position: result for result in self._outline.results}
        self._marks = call.view.passes[number].marks

    def run(self) -> Generator[Variant, Sizes, ExperimentResult]:
        doubtful = (position for position, mark in enumerate(self._marks) if mark in _IN_DOUBT)
        suspects = [each for each in map(self._suspect, doubtful) if each.directions]
        if not suspects:
            raise Inconclusive("no_text")
        thinking: Replaced = {}
        if self.has_stand_ins:
            thinking, plain, tally = yield from self._size_stand_ins()
        else:
            plain = yield self._variant({})
            tally = self._reproduced(plain)
            if self._unbinds(suspects[0].position):
                thinking, plain = yield from self._replace_thinking(plain)
        # Results that no padding reaches loosen the check by count, so each finding is repeated.
        reached = {each.position for each in suspects}
        others = (MARKS[self._marks[each]] for each in self._results.keys() - reached)
        is_loose = any(not mark.certain or mark.state not in ("seen", "cleared") for mark in others)
        search = group_testing.search(suspects, plain, twice=is_loose)
        try:
            trial = next(search)
            while True:
                trial = search.send((yield self._variant(thinking, trial)))
        except StopIteration as done:
            found: dict[int, bool] | None = done.value
        if found is None:
            raise Inconclusive("padding_interfered")
        is_strict = self.has_stand_ins and not self._frees_exactly(plain, tally)
        is_whole = self._check_count(found, tally, is_strict) and tally == self._call.tools.summed()
        cleared, seen = ([p for p in sorted(found) if found[p] == each] for each in (True, False))
        return ExperimentResult(
            self._measured(found, is_whole), self._ids(cleared), self._ids(seen)
        )

    def _suspect(self, position: int) -> DoubtfulResult:
        """Describe a block in doubt: a result, or a call whose arguments may have been cleared."""
        block, result = self._copier.block(position), self._results.get(position)
        # Padding could lift such a result over the length from which results seem to be cleared.
        is_near_threshold = result and LIKELY_LONG - padding.TRIM <= result.size < LIKELY_LONG
        order = (-1, 1) if is_near_threshold else (1, -1)
        directions = tuple(each for each in order if padding.resized(block, 2 * each))
        guess = MARKS[self._marks[position]].state == "cleared"
        return DoubtfulResult(position, guess, result.doubts if result else None, directions)

    def _reproduced(self, plain: Sizes) -> ClearedCount:
        """The reported clearing that the plain count repeats."""
        call, freed = self._call, self._freed(plain)
        # Whether several entries of a report add up is not documented.
        for tally in (call.tools.summed(), call.tools):
            if _is_close(freed, tally.tokens):
                return tally
        # What precedes a summary, and tools that only a cleared result refers to, may count as
        # freed too. Then it is what remains that must match.
        frees_more = self._outline.summary > 0 or self._outline.tool_events
        if frees_more and freed >= call.tools.tokens and _is_close(plain.after_edits, self._prompt):
            return call.tools.summed()
        raise Inconclusive("not_reproduced")

    @property
    def _prompt(self) -> int:
        """The size of this pass after edits, as the call reported it."""
        prompts = [each.tokens.prompt for each in ReportedUsage(self._call.response, "").answering]
        return prompts[self._number] if self._number < len(prompts) else 0

    def _freed(self, plain: Sizes) -> int:
        """The tokens that clearing tool results took from a count."""
        call, freed = self._call, plain.before_edits - plain.after_edits
        has_thinking = not (self.has_stand_ins and self._unbinds(-1))
        if has_thinking and call.thinking and read_edits(call.settings).thinking:
            freed -= call.thinking.tokens
        return freed

    def _frees_exactly(self, plain: Sizes, tally: ClearedCount) -> bool:
        """Whether the tokens alone show that a count with stand-ins cleared the same set.

        Nearly as many may be another set, and a stand-in within a result was sized to match.
        """
        blocks = (block for message in self._messages for block in message.facts.blocks)
        is_fitted = any(block.tool_use_id and block.flags & HAS_REMOTE for block in blocks)
        return not is_fitted and self._freed(plain) == tally.tokens

    def _unbinds(self, altered: int) -> bool:
        """Whether altering the block at this position breaks the binding of any thinking."""
        bound, model = self._outline.bound, self._view.passes[0].model
        return bool(bound) and bound[-1] > altered and traits(model).binds_thinking is not False

    def _size_stand_ins(self) -> Generator[Variant, Sizes, tuple[Replaced, Sizes, ClearedCount]]:
        """Find sizes for the stand-ins with which the count repeats the reported clearing.

        The call reported its own size, so what the stand-ins lack in all is known. Where it is
        lacking is not, and a trigger may depend on that: each likely place is tried.
        """
        bound = self._outline.bound if self._unbinds(-1) else ()
        thinking: Replaced = {
            each: None
            if MARKS[self._marks[each]].state in ("cleared", "dropped")
            else padding.filler(stand_ins.thinking_tokens(self._copier.block(each)))
            for each in bound
        }
        first = yield self._variant(thinking)
        with suppress(Inconclusive):
            return thinking, first, self._reproduced(first)
        reported, freed = self._call.tools.summed().tokens, self._freed(first)
        lacking = self._prompt + reported - first.after_edits - freed
        media = self._countable.media
        # In the tools; in the images and documents; or in both, as far as those were cleared.
        guesses = [0, lacking // media, (reported - freed) // media] if media else [0]
        for more in dict.fromkeys(guesses):
            size = stand_ins.MEDIA_TOKENS + more
            if not (_LEAST_MEDIA_TOKENS <= size <= _MOST_TOKENS and lacking <= _MOST_TOKENS):
                continue
            copy = stand_ins.countable(self._call.settings, self._messages, size)
            self._copier = padding.Copier(copy.messages, self._outline)
            self._settings = stand_ins.with_longer_prompt(copy.settings, lacking - more * media)
            plain = yield self._variant(thinking)
            with suppress(Inconclusive):
                return thinking, plain, self._reproduced(plain)
        raise Inconclusive("stand_ins_interfered")

    def _replace_thinking(self, plain: Sizes) -> Generator[Variant, Sizes, tuple[Replaced, Sizes]]:
        """Put text of the same size in the place of thinking, so that triggers fire as they did."""
        bound, summary = self._outline.bound, self._outline.summary
        gone = {each for each in bound if MARKS[self._marks[each]].state in ("cleared", "dropped")}
        # Thinking goes oldest first, so if some is gone, so is all that precedes a summary.
        weights = {
            each: sum(map(len, map(str, self._copier.block(each).values())))
            for each in bound
            if each not in gone and not (gone and each < summary)
        }
        least: Replaced = {each: padding.filler(1) if each in weights else None for each in bound}
        whole = yield self._variant({}, clearing=False)
        bare = yield self._variant(least, clearing=False)
        in_view = sum(weight for each, weight in weights.items() if each > summary)
        rate = (whole.after_edits - bare.after_edits) / (in_view or 1)
        texts, total = dict(least), 0
        for each in reversed(weights):  # Rounding the running total keeps the sum exact.
            tokens = round((total + weights[each]) * rate) - round(total * rate)
            texts[each], total = padding.filler(1 + tokens), total + weights[each]
        unedited = yield self._variant(texts, clearing=False)
        edited = yield self._variant(texts)
        if unedited.after_edits - edited.after_edits != whole.after_edits - plain.after_edits:
            raise Inconclusive("thinking_interfered")
        return texts, edited

    def _check_count(self, found: Mapping[int, bool], tally: ClearedCount, is_strict: bool) -> bool:
        """Whether the set is the whole count. Results that no padding reaches may make it up."""
        cleared, unreachable = set(), set()
        for result in self._outline.results:
            mark = MARKS[self._marks[result.position]]
            if found.get(result.position, mark.certain and mark.state == "cleared"):
                cleared.add(result.call)
            elif result.position not in found and not (mark.certain and mark.state == "seen"):
                unreachable.add(result.call)
        if not len(cleared) <= tally.count <= len(cleared | unreachable):
            raise Inconclusive("count_mismatch")
        if is_strict and unreachable - cleared:
            raise Inconclusive("stand_ins_interfered")
        return len(cleared) == tally.count

    def _measured(self, found: Mapping[int, bool], is_whole: bool) -> View:
        passes = list(self._view.passes)
        settled = passes[self._number] = _settled(passes[self._number], found)
        if is_whole:
            # This pass accounts for all that was reported, so later ones had no more cleared.
            known = {
                position: MARKS[mark].state == "cleared"
                for position, mark in enumerate(settled.marks)
                if MARKS[mark].state in ("seen", "cleared") and mark not in _IN_DOUBT
            }
            for number in range(self._number + 1, len(passes)):
                if passes[number].kind == "message":
                    written = range(len(settled.marks), len(passes[number].marks))
                    passes[number] = _settled(passes[number], dict.fromkeys(written, False) | known)
        return replace(self._view, passes=tuple(passes))

    def _variant(
        self, thinking: Replaced, trial: Trial = _UNCHANGED, *, clearing: bool = True
    ) -> Variant:
        copier, settings = self._copier, self._settings
        resized = {p: padding.resized(copier.block(p), trial.direction) for p in trial.positions}
        if not clearing:
            edits = settings["context_management"]["edits"]
            others = [edit for edit in edits if as_object(edit).get("type") != CLEAR_TOOL_USES]
            settings = settings | {"context_management": {"edits": others}}
        ids = self._ids(trial.positions)
        padded, trimmed = (ids, []) if trial.direction > 0 else ([], ids)
        raws = copier.raws({**thinking, **resized})
        return Variant(
            settings, raws, padded, trimmed, bool(thinking), clearing, self.has_stand_ins
        )

    def _ids(self, positions: Sequence[int]) -> list[str]:
        blocks = map(self._copier.block, positions)
        return [str(block.get("tool_use_id") or f"{block.get('id')}/input") for block in blocks]


def _settled(one: Pass, cleared: Mapping[int, bool]) -> Pass:
    marks = bytearray(one.marks)
    for position, is_cleared in cleared.items():
        if marks[position] in _IN_DOUBT:
            marks[position] = code("cleared" if is_cleared else "seen", "measured", CLEAR_TOOL_USES)
    if marks == one.marks:
        return one
    stale = () if count(marks, _IN_DOUBT) else ("tool_clearing_inferred",)
    caveats = (*(each for each in one.caveats if each.code not in stale), Caveat("measured"))
    return replace(one, marks=bytes(marks), caveats=caveats)


def _is_close(counted: int, reported: int) -> bool:
    return abs(counted - reported) <= _TOLERANCE * reported + _TOLERANCE_TOKENS
