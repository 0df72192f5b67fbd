"""Replay: asking the model a past call again."""

from store.api.routing import READERS, RequestContext, route
from store.audit.replay import replays
from store.audit.replay.replays import ReplayOrder
from store.audit.replay.reports import ReplayReport


@route("POST", "/v1/calls/{call_id}/replay", READERS)
async def replay_call(ctx: RequestContext, call_id: str, body: ReplayOrder) -> ReplayReport:
    """Ask the model again, as it was and with cleared or compacted content restored.

    Each sample is a billed call. An auditor needs the policy's `auditors_may_replay`.
    """
    return await replays.replay(ctx.service.upstream, ctx.caller, call_id, body)
