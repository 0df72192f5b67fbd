"""The next request and its size, without making a call or storing anything."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from store.calls import call_reports
from store.calls.call_reports import Adjustment
from store.context.history.window import Window
from store.context.message import Body
from store.context.requests import refusals, request
from store.context.settings import Notice
from store.conversations import appending
from store.errors import OnRecordError, UpstreamError
from store.pins import keeping
from store.records.snapshot import Snapshot
from store.runs import client_history, resume, run_reports, runs, served_models
from store.upstream import counting
from store.upstream.accounts import Accounts
from store.upstream.client import Upstream
from store.upstream.counting import Count

_UNCOUNTED = "A compaction is due. It reads the whole context once more, which no count includes."
_ESTIMATED = (
    "`tokens` and `compaction.due` are estimates. The API counts no server tool, MCP server, URL or"
    " file, so stand-ins were counted for those and for any thinking that is bound to them."
)


class Compaction(msgspec.Struct):
    kind: Literal["threshold", "on_demand"]
    trigger: int
    due: bool | None  # Null without a count.


class Preview(msgspec.Struct, kw_only=True):
    request: msgspec.Raw  # In the very bytes that would be sent.
    request_bytes: int
    request_sha256: str
    betas: list[str]
    headers: dict[str, str]  # The others that it is sent with.
    adjustments: list[Adjustment]
    refusal: str | None  # Why a run would be refused, where that is certain.
    tokens: Count | None
    compaction: Compaction | None  # Null if the conversation never compacts by itself.
    warnings: list[Notice]


async def preview(upstream: Upstream, snapshot: Snapshot, bodies: Sequence[Body]) -> Preview:
    """The request that a run with these messages would send."""
    settings, window = await served_models.bind(snapshot), await snapshot.window()
    window = await client_history.restore(snapshot, window)
    tenant = snapshot.row.tenant
    await upstream.learn_about(tenant, settings.model)
    if copies := await keeping.ahead_of(snapshot, window, bodies):
        window = window.extended(appending.unstored_messages(copies, window), window.branch_state)
    added = appending.unstored_messages(bodies, window)
    problem = refusals.find(settings, window, added)
    window = window.extended(added, window.branch_state)
    refusal = str(problem) if problem else None
    try:
        await runs.check_answerable(snapshot, window)
    except OnRecordError as error:
        refusal = refusal or str(error)
    for notice in await resume.pin_warnings(snapshot, window):
        refusal = refusal or notice.message
    built = await resume.next_request(snapshot, window)
    warnings, tokens = await run_reports.size_warnings(snapshot, built.size), None
    if window.sent and not (problem or window.turn.pending):
        try:
            tokens = await counting.count(upstream, tenant, built)
        except UpstreamError as error:
            warnings.append(Notice("not_counted", str(error)))
    if tokens and tokens.estimated:
        warnings.append(Notice("tokens_estimated", _ESTIMATED))
    account = await snapshot.store.shared(Accounts).of(tenant, settings.model)
    trigger = request.compaction_trigger(settings, account)
    compaction = _compaction(window, trigger, tokens) if trigger else None
    if compaction and compaction.due:
        warnings.append(Notice("compaction_due", _UNCOUNTED))
    body = built.body()
    return Preview(
        request=msgspec.Raw(body),
        request_bytes=len(body),
        request_sha256=built.digest.hex(),
        betas=list(built.recipe.betas),
        headers=built.recipe.headers,
        adjustments=call_reports.adjustments(snapshot, built.recipe),
        refusal=refusal,
        tokens=tokens,
        compaction=compaction,
        warnings=warnings,
    )


def _compaction(window: Window, trigger: int, tokens: Count | None) -> Compaction:
    if "signed_compaction" in window.features:
        return Compaction("on_demand", trigger, window.branch_state.context_tokens >= trigger)
    return Compaction("threshold", trigger, tokens.after_edits > trigger if tokens else None)
