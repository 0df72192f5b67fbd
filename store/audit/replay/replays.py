"""Planning a replay, and making its calls.

All the samples are recorded in one change, so a replay is admitted by the budget, and happens, once
and as a whole. They are then sent at the same time.
"""

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec
from msgspec.structs import replace

from store.access import access_log
from store.audit.replay import history, reports
from store.audit.replay.history import BlockKey
from store.audit.replay.original import Original
from store.audit.replay.reports import ReplayEstimate, ReplayReport
from store.audit.replay.requests import ReplayRequest
from store.calls import call_reports, calls
from store.calls.call_reports import StoredCall
from store.calls.calls import OpenCall
from store.context.billing.prices import usd
from store.context.headers import WORKSPACE
from store.context.requests.recipe import REPLAY, ReplayLink
from store.context.requests.request import Request
from store.errors import Forbidden, InvalidInput, TooLarge
from store.records import clock, ids, offload
from store.records.callers import Caller
from store.records.change import Change
from store.records.paging import Number
from store.records.store import Store
from store.upstream import side_calls
from store.upstream.accounts import Accounts
from store.upstream.client import Upstream
from store.usage import estimates, limits

SAMPLES, MAX_SAMPLES = 3, 10
_BYTES_PER_TOKEN = 4
_MOST_BYTES_PER_TOKEN = 6  # A request is refused as too long only where the API surely would.
_POLL_SECONDS = 0.25

Samples = Annotated[int, msgspec.Meta(ge=1, le=MAX_SAMPLES)]


class ChosenBlock(msgspec.Struct, forbid_unknown_fields=True):
    message_id: str
    index: Number = 0


class ReplayOrder(msgspec.Struct, forbid_unknown_fields=True):
    restore: (
        Literal["all"] | Annotated[list[ChosenBlock], msgspec.Meta(min_length=1, max_length=1000)]
    )
    samples: Samples = SAMPLES  # Of each of the two requests.
    dry_run: bool = False


@dataclass(frozen=True, slots=True)
class ReplayPlan:
    original: Original
    link: ReplayLink
    requests: tuple[ReplayRequest, ReplayRequest]  # As it was, and restored.
    estimate: ReplayEstimate

    async def report(self) -> ReplayReport:
        recipes = [each.frame for each in self.requests]
        return await reports.planned(self.original.call, recipes, self.link, self.estimate)


async def is_allowed(store: Store, caller: Caller) -> bool:
    if caller.role == "auditor":
        return (await store.tenants.get(caller.tenant)).policy.auditors_may_replay
    return caller.role != "user"


async def replay(
    upstream: Upstream, caller: Caller, call_id: str, order: ReplayOrder
) -> ReplayReport:
    """Replay a call and wait for every sample, or in a dry run only say what that would take."""
    store = upstream.store
    if order.dry_run:
        call = await _read_allowed(store, caller, call_id)
        report = await (await plan(store, await Original.of(call), order)).report()
        await access_log.record(
            store, caller, "read_view", {"call": call_id}, conversation=call.snapshot.id
        )
        return report
    first_id, sending = await start(upstream, caller, call_id, order)
    await sending
    while True:  # A repeated request waits for the samples that the first one is sending.
        first = await call_reports.read(store, caller, first_id)
        assert first.recipe.replay
        report = await reports.made(first.snapshot, first.recipe.replay)
        if all(each.status != "running" for each in (*report.as_was, *report.restored)):
            return report
        await asyncio.sleep(_POLL_SECONDS)
        await calls.give_up_overdue(store)


async def start(
    upstream: Upstream, caller: Caller, call_id: str, order: ReplayOrder
) -> tuple[str, Awaitable[object]]:
    """Record the samples and send them. Gives the first one's id, and their end to wait for."""
    store = upstream.store
    call = await _read_allowed(store, caller, call_id)
    planned = await plan(store, await Original.of(call), order)
    store.tenants.credential(await store.tenants.get(call.snapshot.row.tenant))
    detail = {"call": call_id, "count": 2 * order.samples}
    await access_log.record(store, caller, "replay", detail, conversation=call.snapshot.id)
    begun: list[OpenCall] = []

    async def begin(change: Change) -> list[int]:
        link = replace(planned.link, first=change.row.calls + 1)
        built = [each.request(link, change.add_body) for each in planned.requests]
        requests = [each for each in built for _ in range(order.samples)]
        await limits.reserve_replays(change, requests)
        row = call.row
        begun[:] = [
            await calls.begin(change, each, source=REPLAY, parent=row.parent, settings=row.settings)
            for each in requests
        ]
        return [link.first, change.now]

    first, started_at = await store.change(caller, call.snapshot.id, begin)
    # With an Idempotency-Key, the result may be that of an earlier request, which sent its own.
    ours = [each for each in begun if each.row.started_at == started_at]
    sending = asyncio.gather(*(side_calls.send(upstream, caller, each) for each in ours))
    return ids.call_id(call.snapshot.id, first), asyncio.shield(sending)


async def plan(store: Store, original: Original, order: ReplayOrder) -> ReplayPlan:
    """Work out the two requests and their cost, without sending or storing anything."""
    call = original.call
    tenant = await store.tenants.get(call.snapshot.row.tenant)
    account = await store.shared(Accounts).of(tenant.id, call.row.model)
    is_all, chosen = order.restore == "all", _chosen(original, order)
    named = [(*each.keys[0], each.type) for each in original.said if each.keys[0] in chosen]
    link = ReplayLink(call.row.number, 0, order.samples, tuple(key for key in named if key[2]))

    def build() -> tuple[tuple[ReplayRequest, ReplayRequest], list[Request]]:
        as_was = ReplayRequest(original, tenant.endpoint, account)
        restored = ReplayRequest(original, tenant.endpoint, account, chosen, is_all=is_all)
        return (as_was, restored), [each.request(link, lambda _: 0) for each in (as_was, restored)]

    requests, built = await offload.for_messages([each.raw for each in original.said], build)
    if (workspace := built[0].recipe.headers.get(WORKSPACE)) != tenant.endpoint.workspace:
        tenant.check_workspace(workspace)
    room = max(requests[1].traits.context_tokens or 1_000_000, call.row.context_tokens)
    is_too_long = chosen and built[1].estimated_tokens(_MOST_BYTES_PER_TOKEN) > room
    if is_too_long or built[1].size > tenant.endpoint.platform.max_body_bytes:
        raise TooLarge(
            "restore: the request would be too large for the model. Choose fewer blocks."
        )
    return ReplayPlan(original, link, requests, _estimate(store, call, built, link))


async def _read_allowed(store: Store, caller: Caller, call_id: str) -> StoredCall:
    call = await call_reports.read(store, caller, call_id)
    if not await is_allowed(store, caller):
        raise Forbidden(
            "A replay spends money, so an auditor may make one only if the policy has"
            " `auditors_may_replay`. An admin can set that (PATCH /v1/tenant).",
            code="replay_not_allowed",
        )
    return call


def _chosen(original: Original, order: ReplayOrder) -> set[BlockKey]:
    if order.restore == "all":
        return original.lost
    call, keys = original.call, []
    for each in order.restore:
        keys.append((ids.parse_message(call.snapshot.id, each.message_id), each.index))
        if keys[-1] not in original.lost:
            raise InvalidInput(
                f"restore: block {each.index} of {each.message_id} is not one that was cleared or"
                f' compacted in {call.public_id}. A dry run with "all" lists those.',
                code="not_restorable",
            )
    return history.with_partners(keys, original.said, original.lost)


def _estimate(
    store: Store, call: StoredCall, requests: list[Request], link: ReplayLink
) -> ReplayEstimate:
    now, prices, read = clock.now(), store.prices, call.row.context_tokens
    as_was, restored = (each.estimated_tokens(_BYTES_PER_TOKEN) for each in requests)
    prompts = [read or as_was, max(read, restored) if link.chosen else read or as_was]
    likely = most = 0
    for request, prompt in zip(requests, prompts, strict=True):
        cost = estimates.priced(prices, request, now, prompt, call.row.output_tokens).cost
        likely += cost
        most += max(cost, estimates.in_flight(prices, request, now).cost)
    count, is_priced = link.samples, prices.knows(requests[0].model)
    costs = (usd(count * each) if is_priced else None for each in (likely, most))
    return ReplayEstimate(2 * count, count * sum(prompts), *costs)
