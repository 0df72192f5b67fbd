"""For two calls of a conversation: what came into view between them, and what left it."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import msgspec

from store.audit.block_history import FateReport, fate_report
from store.audit.call_views import CallViewLoader
from store.audit.visibility import CallView, Visibility, weakest
from store.calls import views
from store.calls.call_reports import StoredCall
from store.context import ranges
from store.context.blocks import content_blocks, tool_key
from store.context.lenient import as_text, objects
from store.context.wire import Json
from store.errors import InvalidInput
from store.records import paging
from store.records.paging import Paging

Direction = Literal["entered", "left", "cannot_tell"]


class Moved(msgspec.Struct, kw_only=True):
    """Blocks that follow one another and changed alike."""

    change: Direction
    basis: str
    first_message_id: str
    first_index: int
    last_message_id: str
    last_index: int
    blocks: int
    before: FateReport
    after: FateReport


class Changes(msgspec.Struct, kw_only=True):
    since_call_id: str
    call_id: str
    model_changed: bool
    system_changed: bool
    tools_added: list[str]
    tools_removed: list[str]
    tools_redefined: list[str]
    uncertain_blocks: int  # Those that seem unchanged, on a basis of `inferred` or `none`.
    data: list[Moved]
    next_page: str | None


class _ChangedRange(NamedTuple):
    first: tuple[int, int]
    last: tuple[int, int]
    blocks: int
    before: Visibility
    after: Visibility


async def between(earlier: StoredCall, later: StoredCall, query: Paging) -> Changes:
    """What changed between two calls' last passes, which are what a view shows by default."""
    snapshot = later.snapshot
    if earlier.snapshot.id != snapshot.id:
        raise InvalidInput("since: must be a call of the same conversation.")
    old, new = await views.report(earlier), await views.report(later)
    for shown in (old, new):
        if not shown.passes:
            raise InvalidInput(f"No model read {shown.call_id}, so it has no view to compare.")
    runs, uncertain = _runs(*await CallViewLoader(snapshot).load([earlier, later]))
    start = query.position(paging.Number, 0)
    end = start + query.limit
    data = [
        Moved(
            change=_direction(run.before, run.after),
            basis=weakest(run.before.basis, run.after.basis),
            first_message_id=snapshot.message_id(run.first[0]),
            first_index=run.first[1],
            last_message_id=snapshot.message_id(run.last[0]),
            last_index=run.last[1],
            blocks=run.blocks,
            before=fate_report(snapshot, run.before),
            after=fate_report(snapshot, run.after),
        )
        for run in runs[start:end]
    ]
    had, has = _tools(old.tools), _tools(new.tools)
    return Changes(
        since_call_id=earlier.public_id,
        call_id=later.public_id,
        model_changed=old.model != new.model,
        system_changed=_texts(old.system) != _texts(new.system),
        tools_added=sorted(has.keys() - had.keys()),
        tools_removed=sorted(had.keys() - has.keys()),
        tools_redefined=sorted(name for name in has if had.get(name, has[name]) != has[name]),
        uncertain_blocks=uncertain,
        data=data,
        next_page=paging.token(end) if end < len(runs) else None,
    )


def _runs(earlier: CallView, later: CallView) -> tuple[list[_ChangedRange], int]:
    runs: list[_ChangedRange] = []
    uncertain, previous = 0, None
    for place, before, after in _pairs(earlier, later):
        if _presence(before) == _presence(after):
            uncertain += before.uncertain or after.uncertain
            previous = None
        elif previous == (before, after):
            runs[-1] = runs[-1]._replace(last=place, blocks=runs[-1].blocks + 1)
        else:
            runs.append(_ChangedRange(place, place, 1, before, after))
            previous = (before, after)
    return runs, uncertain


def _pairs(
    earlier: CallView, later: CallView
) -> Iterator[tuple[tuple[int, int], Visibility, Visibility]]:
    messages = {earlier.place.reply, later.place.reply}
    messages.update(earlier.recipe.rewritten, later.recipe.rewritten)
    messages.update(ranges.expand(earlier.recipe.messages), ranges.expand(later.recipe.messages))
    for message in sorted(messages - {0}):
        before, after = _blocks(earlier, message), _blocks(later, message)
        for index in range(max(len(before), len(after))):
            pair = (each[min(index, len(each) - 1)] for each in (before, after))
            yield (message, index), next(pair), next(pair)


def _blocks(view: CallView, message: int) -> list[Visibility]:
    """A message's blocks, with `reported` as `derived`, so that equal certainty splits no run."""
    visibilities = view.blocks(message)
    return [each._replace(basis=weakest(each.basis, "derived")) for each in visibilities]


def _presence(visibility: Visibility) -> str:
    return visibility.state if visibility.state in ("seen", "unknown") else "out"


def _direction(before: Visibility, after: Visibility) -> Direction:
    if "unknown" in (before.state, after.state):
        return "cannot_tell"
    return "entered" if after.state == "seen" else "left"


def _texts(system: object) -> list[str]:
    blocks = objects(content_blocks({"content": system or []}))
    return [as_text(block.get("text")) for block in blocks]


def _tools(tools: list[Json]) -> dict[str, Json]:
    unread = ("cache_control", "onrecord")
    return {
        tool_key(tool): {key: value for key, value in tool.items() if key not in unread}
        for tool in objects(tools)
    }
