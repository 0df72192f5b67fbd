"""A conversation's settings, with the platform on which they are to be used."""

from store.context.settings import Settings
from store.records.snapshot import Snapshot


async def bind(snapshot: Snapshot, settings: Settings | None = None) -> Settings:
    """These settings, or the current ones, bound to the tenant's endpoint."""
    settings = settings or await snapshot.settings()
    settings.bind((await snapshot.store.tenants.get(snapshot.row.tenant)).endpoint)
    return settings
