"""One interface to SQLite and PostgreSQL. Nothing outside this package asks which one it has."""

from sqlalchemy import make_url
from sqlalchemy.exc import ArgumentError

from store.db.base import Database, KeyTaken, Stale, retry_stale
from store.db.postgres import Postgres
from store.db.sqlite import Sqlite
from store.errors import Misconfigured

__all__ = ["Database", "KeyTaken", "Stale", "connect", "retry_stale"]


async def connect(url: str, pool_size: int) -> Database:
    try:
        parsed = make_url(url)
    except (ArgumentError, ValueError):
        raise Misconfigured("ONRECORD_DATABASE_URL is not a URL.") from None
    backend = parsed.get_backend_name()
    if backend in ("postgresql", "postgres"):
        return await Postgres.connect(parsed, pool_size)
    if backend == "sqlite" and parsed.database and parsed.database != ":memory:":
        return await Sqlite.connect(parsed.database)
    raise Misconfigured("ONRECORD_DATABASE_URL must be postgresql://... or sqlite:///FILE.")
