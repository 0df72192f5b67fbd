"""Finding the model behind an id that does not tell, such as a deployment's name."""

from store.calls import call_reports
from store.calls.calls import last_turn_call
from store.context.models import version
from store.context.settings import Settings
from store.conversations import bound_settings
from store.records.change import Change
from store.records.snapshot import Snapshot


async def bind(snapshot: Snapshot, settings: Settings | None = None) -> Settings:
    """Bind settings to their endpoint. If need be, the last call says which model they name."""
    settings = await bound_settings.bind(snapshot, settings)
    endpoint = settings.endpoint
    last = last_turn_call(snapshot.before if isinstance(snapshot, Change) else snapshot.row)
    if last and not endpoint.is_first_party and version(settings.known_as) == (0, 0):
        call = (await call_reports.numbered(snapshot, last)).report()
        if call.served_by and call.platform == endpoint.platform.name and call.source != "import":
            endpoint.learn(call.model, call.served_by)
            settings.bind(endpoint)
    return settings
