"""Resumption tokens. Each is kept only in the response that gave it, and is never a setting."""

import msgspec

from store.calls import call_reports
from store.context import wire
from store.context.history.window import Window
from store.context.lenient import dig, objects
from store.context.requests.pinning import Protection
from store.context.responses.exchange import RESUMABLE_STOPS, resumption_token
from store.context.settings import Settings
from store.records.change import Change
from store.records.snapshot import Snapshot


class PausedTurn(msgspec.Struct, frozen=True):
    """A reply that a resumption token continues, in a request that repeats the paused one."""

    token: str
    settings: Settings
    may_pause: bool  # Whether the paused request asked for a pause after compaction.
    protection: Protection  # What it did for pins.


def may_have_token(window: Window, settings: Settings) -> bool:
    """Whether looking for a token is worth its reads."""
    stop_reason = window.messages[-1].ending.stop_reason if window.messages else ""
    is_plain_pause = stop_reason == "pause_turn" and "resumption" not in settings.values
    return stop_reason in RESUMABLE_STOPS and not is_plain_pause


async def find(snapshot: Snapshot, window: Window) -> PausedTurn | None:
    """The paused turn that a window ends in, once its reply has been committed."""
    is_committed = not (isinstance(snapshot, Change) and snapshot.spans)
    if not (is_committed and may_have_token(window, await snapshot.settings())):
        return None
    (head,) = await snapshot.nodes([window.head])
    if not head.span.call:
        return None
    call = await call_reports.numbered(snapshot, head.span.call)
    if not (token := resumption_token(wire.decode(await call.response(), dict))):
        return None
    edits = objects(dig(call.recipe.settings(), "context_management", "edits"))
    may_pause = any(edit.get("pause_after_compaction") for edit in edits)
    made = call.recipe.adjustments
    excluded = tuple(name for edit in edits for name in edit.get("exclude_tools") or ())
    protection = Protection(excluded, "paused_for_pins" in made, "compaction_deferred" in made)
    return PausedTurn(token, await snapshot.settings(call.row.settings), may_pause, protection)


async def lacks_token(snapshot: Snapshot, window: Window) -> bool:
    """Whether the window ends in a copy of a paused reply that takes a token to continue."""
    last, settings = window.last_said, await snapshot.settings()
    resumes = dig(settings.values, "resumption", "type") == "enabled"
    if not (resumes and last and last.ending.stop_reason == "pause_turn"):
        return False
    (node,) = await snapshot.nodes([last.number])
    return not node.span.call
