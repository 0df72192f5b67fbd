"""Measuring a call's view against the API's token counts, and keeping the evidence.

A probe reaches no model and never enters the transcript. Whatever the outcome, the probes that were
sent are stored with a new version of the view, and committed to in the ledger.
"""

import hashlib
from collections.abc import Callable, Generator, Mapping

from msgspec.structs import replace

from store.access import access_log
from store.audit.measurement import experiment
from store.audit.measurement.experiment import ExperimentResult, Inconclusive, Variant
from store.audit.measurement.group_testing import Sizes
from store.calls import call_reports, view_versions, views
from store.calls.call_reports import StoredCall
from store.calls.view_versions import Version
from store.calls.views import ViewReport
from store.context import wire
from store.context.history.window import Window
from store.context.requests.envelope import Needs, envelope
from store.context.requests.recipe import REPLAY
from store.context.settings import Settings
from store.context.view import MARKS, View
from store.context.view.measurement import Measurement, Probe
from store.errors import UpstreamError
from store.records import idempotency
from store.records.callers import Caller
from store.records.change import Change
from store.records.store import Store
from store.upstream import counting
from store.upstream.client import Upstream

MAX_PROBES = 64
_CONTRADICTS = "contradicts_earlier"


async def measure(
    store: Store,
    upstream: Upstream,
    caller: Caller,
    call_id: str,
    on_probing: Callable[[], object] = bool,
) -> ViewReport:
    """Measure, then give the view. Its `measurement` says what came of this attempt."""
    call = await call_reports.read(store, caller, call_id)
    await access_log.record(
        store, caller, "measure", {"call": call_id}, conversation=call.snapshot.id
    )
    if earlier := await idempotency.earlier_result(store.database, caller):
        return await views.report(call, version=earlier.result)
    outcome = await attempt(upstream, caller, call, on_probing)
    if isinstance(outcome, Measurement):
        return replace(await views.report(call), measurement=outcome.shown(), measured_at=None)
    return await views.report(call, version=outcome)


async def attempt(
    upstream: Upstream, caller: Caller, call: StoredCall, on_probing: Callable[[], object] = bool
) -> int | Measurement:
    """The number of the version that was added, or why nothing was sent."""
    sent = await call.sent()
    first = call.first_view(sent)
    response = wire.decode(await call.response(), dict) if await call.reply() else {}
    await call.request()  # What is sent again must be what was sent.
    probes: list[Probe] = []
    view = None
    try:
        steps = experiment.run(first, call.recipe.settings(), sent, response)
        view, cleared, seen = await _send_probes(upstream, caller, call, steps, probes, on_probing)
        measurement = Measurement(True, "confirmed", probes, cleared, seen)
    except Inconclusive as outcome:
        measurement = Measurement(False, outcome.reason, probes)
        if not probes:
            return measurement
    except UpstreamError as error:
        if error.code in ("no_upstream_key", "upstream_key_lost"):
            raise
        measurement = Measurement(False, "upstream_error", probes, error=str(error))

    async def work(change: Change) -> int:
        later = await view_versions.of_calls(change, [call.row.number])
        number = (later[-1].version if later else view_versions.FIRST) + 1
        earlier = [view_versions.decode(row) for row in later]
        version = _next_version(first, earlier, view, measurement)
        previous = earlier[-1].view if earlier else first
        if call.row.source != REPLAY:
            change.row.uncertain_calls += bool(version.view.uncertain) - bool(previous.uncertain)
        view_versions.add(change, call.row.number, number, version)
        return number

    return await upstream.store.change(caller, call.snapshot.id, work)


async def _send_probes(
    upstream: Upstream,
    caller: Caller,
    call: StoredCall,
    steps: Generator[Variant, Sizes, ExperimentResult],
    probes: list[Probe],
    on_probing: Callable[[], object],
) -> ExperimentResult:
    variant = next(steps)
    on_probing()
    betas = call.recipe.betas or await _needed_betas(call)
    headers = replace(call.recipe, betas=betas).all_headers()
    while len(probes) < MAX_PROBES:
        # Once a conversation is erased, no more of it may leave.
        await upstream.store.read(caller, call.snapshot.id)
        probes.append(probe := await _probe(upstream, call, variant, headers))
        try:
            variant = steps.send(Sizes(probe.before_edits, probe.after_edits))
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]
    raise Inconclusive("too_many_probes")


async def _needed_betas(call: StoredCall) -> tuple[str, ...]:
    """The betas that a request needs, for a call that was imported without its headers."""
    features = frozenset(Window(await call.messages()).features)
    settings = Settings(wire.encode(call.recipe.settings()))
    return envelope(settings, Needs(features, binding_report=False)).betas


async def _probe(
    upstream: Upstream, call: StoredCall, variant: Variant, headers: Mapping[str, str]
) -> Probe:
    body = counting.counting_body(variant.settings, variant.raws)
    count = counting.read_count(
        await upstream.count_tokens(call.snapshot.row.tenant, body, headers)
    )
    return Probe(
        padded=variant.padded,
        trimmed=variant.trimmed,
        thinking_replaced=variant.thinking_replaced,
        clearing=variant.clearing,
        stand_ins=variant.stand_ins,
        request_sha256=hashlib.sha256(body).hexdigest(),
        before_edits=count.before_edits,
        after_edits=count.after_edits,
    )


def _next_version(
    first: View, earlier: list[Version], found: View | None, outcome: Measurement
) -> Version:
    """The version to store. An inconclusive attempt keeps the last view; a conflict voids all."""
    previous = earlier[-1].view if earlier else first
    if found is None:
        return Version(previous, outcome)
    pairs = zip(*(b"".join(one.marks for one in v.passes) for v in (previous, found)), strict=True)
    differs = any(MARKS[a].basis == MARKS[b].basis == "measured" and a != b for a, b in pairs)
    if differs or any(each.measurement.reason == _CONTRADICTS for each in earlier):
        return Version(first, replace(outcome, conclusive=False, reason=_CONTRADICTS))
    return Version(found, outcome)
