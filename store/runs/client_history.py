"""Going on natively from what a gateway's client last sent, where that is not the transcript."""

from msgspec.structs import replace

from store.calls import call_reports
from store.context import ranges
from store.context.history.window import Relayed, Window
from store.context.requests.recipe import CLIENT
from store.context.requests.request import Request
from store.records.snapshot import Snapshot


async def restore(snapshot: Snapshot, window: Window) -> Window:
    """The window as the client had it."""
    if not (number := window.branch_state.rewritten_by) or window.relayed:
        return window
    call = await call_reports.numbered(snapshot, number)
    endings = {each.number: each.ending for each in window.messages}
    sent = [
        replace(each, ending=endings[each.number])
        if each.number in endings and each.body not in call.recipe.sources
        else each
        for each in await call.messages()
    ]
    relayed = Relayed(number, call.row.parent, sent)
    return Window.of(window.messages, window.branch_state, window.markers, relayed)


async def explain(snapshot: Snapshot, window: Window, request: Request) -> Request:
    """The window's request, with those of the client's rewrites that it repeats in its recipe."""
    if not window.relayed:
        return request
    client = (await call_reports.numbered(snapshot, window.relayed.call)).recipe
    recipe = request.recipe
    bodies = set(ranges.expand(recipe.bodies))
    sources = {body: each for body, each in client.sources.items() if body in bodies}
    carried = {source.message for each in sources.values() for source in each}
    carried.update(ranges.expand(recipe.messages))
    compacted = max((each.last for each in recipe.omitted if each.reason == "compacted"), default=0)
    trimmed = [each for each in client.omitted if each.reason == CLIENT and each.last > compacted]
    recipe = replace(
        recipe,
        sources=sources,
        rewritten={number: lost for number, lost in client.rewritten.items() if number in carried},
        omitted=tuple(sorted([*recipe.omitted, *trimmed], key=lambda each: each.first)),
    )
    return replace(request, recipe=recipe)
