"""The worker's side of a run: from the state of a conversation to the next thing to do.

Everything here runs inside a Change whose conversation carries the worker's lease. A worker whose
lease has been taken over can record its call's outcome, and nothing else.
"""

import msgspec

from store.access import mcp_tokens
from store.calls import calls
from store.calls.calls import OpenCall
from store.context.blocks import is_effort_only
from store.context.history import summaries
from store.context.history.window import Window
from store.context.message import Body
from store.context.requests import builtin_tools, refusals, request
from store.context.requests.request import Account
from store.context.settings import Settings
from store.conversations import appending, conversations
from store.db.statements import delete
from store.db.tables.conversations import RunInput
from store.errors import Conflict, OnRecordError, Unavailable, UpstreamError
from store.pins import keeping
from store.records import clock, packs
from store.records.change import Change
from store.records.run_state import Run, Summarising
from store.runs import client_history, live, paused_turns, runs, served_models
from store.runs.paused_turns import PausedTurn
from store.upstream.accounts import Accounts
from store.usage import limits

MAX_CRASHES = 3
MAX_STEPS = 50
_THEN = "Then start a run without messages to answer this input."


class Send(msgspec.Struct, frozen=True):
    run: int
    call: OpenCall
    window: Window  # The whole window as it was fitted, of which a summary request sends a part.
    message: int  # The number that the reply will have; 0 for a summary.
    tokens: list[str]  # The MCP tokens, which the recorded request has masked.
    user: str


class UseTools(msgspec.Struct, frozen=True):
    run: int


class AskAboutModel(msgspec.Struct, frozen=True):
    tenant: int
    model: str


class FindFit(msgspec.Struct, frozen=True):
    run: int
    tenant: int
    window: Window
    settings: Settings
    account: Account


Step = Send | UseTools | AskAboutModel | FindFit


async def take(change: Change, lease: int) -> Step | None:
    """Lease a conversation in the change that gave it work, unless it already has a worker."""
    if change.row.lease or change.row.due_at is None or change.row.due_at > change.now:
        return None
    change.row.lease = lease
    change.row.due_at = clock.after(change.store.config.lease_seconds, change.now)
    return await advance(change, lease)


async def advance(change: Change, lease: int, *, hand_over: bool = False) -> Step | None:
    """Move the runs on until one needs the outside world. With None, the lease is given up."""
    if change.row.lease != lease:
        return None
    await _recover(change)
    while (run := await _next_run(change)) is not None:
        if hand_over or run.not_before > change.now:
            break
        try:
            step = await _step(change, run)
        except Unavailable:
            raise
        except OnRecordError as error:
            run.fail(error.code or error.kind, str(error))
        else:
            if step is not None:
                return step
    change.row.lease, change.row.due_at, change.row.lapses = 0, None, 0
    await runs.schedule(change)
    return None


async def abort(change: Change, lease: int) -> None:
    """Fail the run on which this worker met a fault of OnRecord's own."""
    if change.row.lease == lease:
        _fail_first(change, "api_error", "OnRecord failed unexpectedly. Its log has the details.")
        await advance(change, lease, hand_over=True)


async def _next_run(change: Change) -> Run | None:
    """The run to work on, once any that left nothing on its branch has put the head back."""
    for run in change.runs.values():
        if run.left and not run.is_open:
            if change.row.head == run.parent:
                change.move_head(await change.window_at(run.left))
            run.left = 0
    return await runs.next_run(change)


async def _recover(change: Change) -> None:
    """Account for calls that nobody is waiting on, and for workers that vanished."""
    for run in change.runs.values():
        if run.call:
            await calls.give_up(change, run.call)
            run.call, run.lower_bound = 0, True
    if change.row.lapses >= MAX_CRASHES:
        message = f"{MAX_CRASHES} workers were lost on this run. Start a new run to try again."
        _fail_first(change, "worker_lost", message)
        change.row.lapses = 0


def _fail_first(change: Change, kind: str, message: str) -> None:
    """Fail the run at the front. It reads no history, since that may have killed the worker."""
    waiting = sorted(change.open(), key=lambda run: (run.status != "running", not run.answers))
    if waiting:
        waiting[0].fail(kind, message)


async def _step(change: Change, run: Run) -> Step | None:
    """The run's next step, or None once it has ended."""
    run.not_before = 0
    if run.status == "queued":
        await _start(change, run)
    settings, window = await change.settings(), await change.window()
    window = await client_history.restore(change, window)
    own_calls = set(builtin_tools.names(settings.options)) & set(window.pending_tools().values())
    # Even a cancelled run answers these, since its caller could not.
    if run.kind == "reply" and own_calls:
        return UseTools(run.number)
    if run.cancel:
        run.move("cancel")
    elif run.kind == "reply" and window.turn.pending:
        run.pending = list(window.turn.pending)
        run.move("hand_to_caller")
    elif run.steps > MAX_STEPS:
        message = f"The run went on by itself {MAX_STEPS} times. Start a new run to continue it."
        run.fail("step_limit", message)
    elif change.spans and paused_turns.may_have_token(window, settings):
        run.not_before = change.now + 1  # The token is read from the record, once it is there.
    elif run.kind == "reply" and (paused := await paused_turns.find(change, window)):
        await mcp_tokens.inherit(change, paused.settings, settings)
        return await _call(change, run, paused.settings, window, paused)
    else:
        return await _call(change, run, settings, window)
    return None


async def _start(change: Change, run: Run) -> None:
    if run.kind == "reply":
        window = await (change.window() if run.parent is None else change.window_at(run.parent))
        window = await client_history.restore(change, window)
        bodies = await _input(change, run)
        if run.parent is None and (copies := await keeping.ahead_of(change, window, bodies)):
            await appending.check_input(change, window, bodies)
            window = await appending.append(change, window, copies, "pin", run=run.number)
        before = change.row.messages
        window = await appending.append_input(
            change, window, bodies, close=run.closes, run=run.number
        )
        run.inputs = list(range(before + 1, change.row.messages + 1))
        added = window.messages_from(before + 1)
        if not run.cancel and all(is_effort_only(message.facts) for message in added):
            await runs.check_answerable(change, window)
        if run.has_input and change.inputs.pop(run.number, None) is None:
            change.writes.append(delete(RunInput, conversation=change.id, run=run.number))
        run.has_input = False
        run.left = 0 if run.parent is None else change.row.head
        change.move_head(window)
    change.row.lapses = 0
    run.move("start")


async def _input(change: Change, run: Run) -> list[Body]:
    if not run.has_input or run.number in change.inputs:
        return list(change.inputs.get(run.number, ()))
    row = await change.database.get(RunInput, conversation=change.id, run=run.number)
    return await packs.waiting_input(change.database, row) if row else []


async def _call(
    change: Change, run: Run, settings: Settings, window: Window, paused: PausedTurn | None = None
) -> Step:
    store, tenant = change.store, change.row.tenant
    await served_models.bind(change, settings)
    if problem := refusals.in_settings(settings):  # The gateway records settings unchecked.
        raise appending.refusal(change, problem)
    try:
        store.tenants.credential(await store.tenants.get(tenant))
    except UpstreamError as error:
        raise Conflict(f"{error} {_THEN}", code=error.code) from None
    await conversations.check_sendable(change, settings)
    accounts = store.shared(Accounts)
    if settings.options.auto_compact and not accounts.knows(settings.endpoint, settings.model):
        return AskAboutModel(tenant, settings.model)
    account = await accounts.of(tenant, settings.model)
    window = request.fit(window, settings, account, run.unbinding)
    trigger = request.compaction_trigger(settings, account)
    if not paused:
        run.summarising = run.summarising or _summary_due(run, window, settings, trigger)
    sent, plan, pinned = window, run.summarising, keeping.Keeping(window)
    if plan:
        runs.check_compactable(change, window)
        if plan.fit:
            return FindFit(run.number, tenant, window, settings, account)
        plan.keep_from = plan.keep_from or _keep_from(run, window, plan, trigger)
        sent = summaries.before(window, plan.keep_from)
    else:
        resumed = paused.protection if paused else None
        pinned = await keeping.plan(
            change,
            window,
            settings,
            compacts=trigger is not None,
            may_compact=not run.summaries,
            resumed=resumed,
        )
        if pinned.error:
            raise pinned.error
        if pinned.copies:
            window = await keeping.carry(change, pinned, run.number)
            return await _call(change, run, await change.settings(), window)
        sent = window = pinned.window
        if run.reply <= window.head:
            run.reply = appending.reserve(change)
    if not sent.sent:
        await runs.check_answerable(change, sent)
    if problem := refusals.find(settings, sent):
        raise appending.refusal(change, problem)
    built = request.build(
        sent,
        settings,
        account,
        change.now / clock.SECOND,
        summarise=plan is not None,
        may_pause=paused.may_pause if paused else not run.summaries,
        resumption_token=paused.token if paused else "",
        instructions=plan.instructions if plan else None,
        kept=window.messages_from(plan.keep_from) if plan and plan.keep_from else (),
        protection=pinned.protection,
    )
    built = keeping.explain(built, window, pinned.pins)
    built = await client_history.explain(change, window, built)
    await limits.reserve(change, built)
    call = await calls.begin(change, built, source="run", parent=window.head, run=run.number)
    run.call, run.request_bytes = call.row.number, built.size
    run.attempt = live.attempt(call.row.started_at)
    run.calls.append(run.call)
    return Send(
        run.number, call, window, 0 if plan else run.reply, settings.tokens, change.row.user
    )


def _summary_due(
    run: Run, window: Window, settings: Settings, trigger: int | None
) -> Summarising | None:
    """A summary to make now, if due. Beside a signed summary the API forbids its own trigger."""
    is_due = trigger is not None and window.branch_state.context_tokens >= trigger
    if is_due and "signed_compaction" in window.features and not run.summaries:
        can_cut = next(summaries.cut_points(window), None) is not None
        return Summarising(settings.options.keep_last_turns) if can_cut else None
    return None


def _keep_from(run: Run, window: Window, plan: Summarising, trigger: int | None) -> int:
    """Where the verbatim part begins. What has still to be answered is never summarised away."""
    if keep_from := summaries.start_of_last_turns(window, plan.keep_turns, trigger):
        return keep_from
    is_answered = window.turn.is_settled and window.turn.role == "assistant"
    if run.kind == "compact" and is_answered:
        return 0
    points = list(summaries.cut_points(window))
    if not points:
        raise Conflict("There is nothing to summarise yet.", code="nothing_to_summarise")
    return points[-1].number
