"""Making a recorded request's history and settings those that its conversation goes on from."""

from store.context import wire
from store.context.history.window import Window
from store.context.models import traits
from store.context.requests import refusals
from store.context.settings import Options, Settings
from store.conversations import conversations
from store.ingest.incoming import Incoming
from store.ingest.placement import Placement
from store.records.change import Change


async def adopt(change: Change, incoming: Incoming, placed: Placement) -> Placement:
    """Move the head and take the settings, unless it is a side request or a run is under way."""
    recipe = placed.request.recipe
    is_current = bool(placed.window.head) and not change.open() and not recipe.is_side_request
    if is_current:
        change.move_head(placed.window)
    # A request for a summary has to leave out settings that the conversation still wants.
    given = incoming.settings
    is_lasting = not given.get("compaction") or await _outgrows_model(change, placed.window)
    if not change.row.settings or (is_current and given and is_lasting):
        await _configure(change, incoming.lasting_settings(recipe.inherited))
    return placed


async def _outgrows_model(change: Change, window: Window) -> bool:
    """Whether the conversation's model could not read this history, or a summary of it."""
    if not change.row.settings:
        return True
    settings = await change.settings()
    cannot_compact = traits(settings.model).compacts is False
    return cannot_compact or refusals.in_model_change(settings, window) is not None


async def _configure(change: Change, raw: bytes) -> None:
    previous = await change.settings() if change.row.settings else None
    if previous and previous.raw == raw:
        return
    limit = previous.values.get("max_tokens") if previous else None
    settings = Settings(raw, previous.options if previous else Options())
    if limit and settings.values.get("max_tokens") == 0:
        # That request only warms the cache, and asks for no reply.
        settings = Settings(wire.encode(wire.fields(raw) | {"max_tokens": limit}), settings.options)
    # Some clients work out `max_tokens` afresh for each request.
    await conversations.add_settings(change, settings, previous, ("max_tokens",) if limit else ())
