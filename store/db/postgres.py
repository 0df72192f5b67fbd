"""PostgreSQL through asyncpg. A batch is one statement, so it costs one round trip."""

import re
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import lru_cache
from typing import Any, Self

import asyncpg
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql.asyncpg import PGDialect_asyncpg
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from store.db.base import ROOM_BYTES, Database, KeyTaken, Stale
from store.db.encryption import Rows
from store.db.postgres_url import PostgresUrl
from store.db.statements import GUARDED, Statement
from store.errors import Misconfigured, Unavailable

# Each distinct run of statements is prepared once for each connection. Long runs seldom recur.
_MAX_COMBINED = 32
_SCHEMA_LOCK = 0x6F6E7265636F7264
_PARAMETER = re.compile(r"\$(\d+)")
_UNAVAILABLE = (
    OSError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.ReadOnlySQLTransactionError,
    asyncpg.InvalidAuthorizationSpecificationError,
    asyncpg.InvalidCatalogNameError,
    asyncpg.InternalClientError,
    asyncpg.InterfaceError,
)
# What the driver or the server says of a URL's parameter when connecting. It names the parameter.
_BAD_PARAMETER = (
    asyncpg.ClientConfigurationError,
    asyncpg.UndefinedObjectError,
    asyncpg.InvalidParameterValueError,
    asyncpg.CantChangeRuntimeParamError,
    asyncpg.PostgresSyntaxError,
)
# A new table, since a write to an old one may find room in the pages that it already has.
_PROBE_DISK_SPACE = (
    "CREATE TEMPORARY TABLE room ON COMMIT DROP AS"
    f" SELECT repeat('x', 1024) FROM generate_series(1, {ROOM_BYTES // 1024})"
)


class Postgres(Database):
    dialect = PGDialect_asyncpg(paramstyle="numeric_dollar")  # type: ignore[no-untyped-call]
    lock_schema = f"SELECT pg_advisory_xact_lock({_SCHEMA_LOCK})"

    def __init__(self, url: PostgresUrl, pool_size: int) -> None:
        super().__init__()
        self._url = url
        self._is_pooled = bool(url.is_pooled)
        self._was_full = False
        self._pool = asyncpg.create_pool(
            min_size=0,  # Otherwise it reconnects in the background, and logs each failure.
            max_size=pool_size,
            connect=self._open,
            reset=_keep_session,
        )

    @classmethod
    async def connect(cls, url: sa.URL, pool_size: int) -> Self:
        database = cls(PostgresUrl.of(url), pool_size)
        await database._pool
        async with database._translate_errors():
            await database._pool.execute("SELECT")  # A bad URL is reported here, in plain words.
        return database

    async def _open(self, *_: object, **options: Any) -> asyncpg.Connection:
        """A connection that keeps prepared statements, unless a pooler may share its session."""
        try:
            connection = await asyncpg.connect(
                self._url.dsn,
                timeout=self._url.connect_seconds,
                command_timeout=120,
                statement_cache_size=0 if self._is_pooled else 500,
                max_cacheable_statement_size=0,
                **options,
            )
        except _BAD_PARAMETER as error:
            raise Misconfigured(f"ONRECORD_DATABASE_URL: {error}") from None
        except OSError as error:
            if isinstance(error, ssl.SSLError) or "SSL" in str(error):
                raise OSError(f"{error}. {self._url.tls_note}".strip()) from error
            raise
        if self._is_pooled:
            return connection
        # A pooler makes up the process id that it tells its clients.
        is_direct = f"pg_backend_pid() = {connection.get_server_pid()}"
        is_ours = is_direct if self._url.is_pooled is None else "true"
        try:
            status = await connection.execute(
                f"SELECT set_config('jit', 'off', false) WHERE {is_ours}"
            )
        except BaseException:
            connection.terminate()
            raise
        if status == "SELECT 1":
            return connection
        self._is_pooled = True
        await connection.close()
        return await self._open(**options)

    async def _fetch(self, statement: Statement, arguments: list[Any]) -> Rows:
        async with self._translate_errors():
            rows: Rows = await self._pool.fetch(statement.sql, *arguments)
        return rows

    async def _commit(self, bound: list[tuple[str, list[Any]]], has_guard: bool) -> None:
        shape = tuple((sql, len(values)) for sql, values in bound)
        sql = _combine(shape, has_guard) if len(bound) <= _MAX_COMBINED else None
        async with self._translate_errors():
            if sql is None:
                await self._commit_one_by_one(bound, has_guard)
            elif bound:
                arguments = [value for _, values in bound for value in values]
                if not await self._pool.fetchval(sql, *arguments):
                    raise Stale

    async def _commit_one_by_one(self, bound: list[tuple[str, list[Any]]], has_guard: bool) -> None:
        async with self._pool.acquire() as connection, connection.transaction():
            # The one place where a suspended process could hold a lock, so it is not held for long.
            await connection.execute("SET LOCAL idle_in_transaction_session_timeout = '10s'")
            for position, (sql, arguments) in enumerate(bound):
                status = await connection.execute(sql, *arguments)
                if has_guard and position == 0 and status.endswith(" 0"):
                    raise Stale

    async def is_writable(self) -> bool:
        async with self._translate_errors():
            if await self._pool.fetchval("SHOW transaction_read_only") == "on":
                await self._pool.expire_connections()
                return False
            if self._was_full:
                with suppress(asyncpg.DiskFullError):
                    with suppress(asyncpg.InsufficientPrivilegeError):  # The next write will tell.
                        await self._pool.execute(_PROBE_DISK_SPACE)
                    self._was_full = False
        return not self._was_full

    async def close(self) -> None:
        self._pool.terminate()

    async def with_schema_lock(self, work: Callable[[sa.Connection], None]) -> None:
        async with self._translate_errors():
            try:
                await super().with_schema_lock(work)
            except sa.exc.DBAPIError as error:  # SQLAlchemy wraps asyncpg's own error twice.
                raise (error.orig and error.orig.__cause__) or error from None

    def engine(self) -> AsyncEngine:
        options = {
            "dsn": self._url.dsn,
            "timeout": self._url.connect_seconds,
            # No statement gets a name, which behind a pooler another process may have used.
            "statement_cache_size": 0,
            "prepared_statement_cache_size": 0,
            "prepared_statement_name_func": str,
        }
        return create_async_engine("postgresql+asyncpg://", connect_args=options)

    @asynccontextmanager
    async def _translate_errors(self) -> AsyncIterator[None]:
        try:
            yield
        except asyncpg.UniqueViolationError as error:
            raise KeyTaken(error.table_name or "") from error
        except (asyncpg.TransactionRollbackError, asyncpg.ForeignKeyViolationError) as error:
            raise Stale from error
        except asyncpg.DataError:
            raise
        except _UNAVAILABLE as error:
            self._was_full |= isinstance(error, asyncpg.DiskFullError)
            if isinstance(error, asyncpg.ReadOnlySQLTransactionError):
                await self._pool.expire_connections()  # The name may lead to a new primary by now.
            reason = str(error) or type(error).__name__
            message = f"PostgreSQL is not available ({reason}). Try again shortly."
            raise Unavailable(message) from error


async def _keep_session(connection: asyncpg.Connection) -> None:
    """Skip asyncpg's reset, which adds a round trip. No statement leaves state behind."""


@lru_cache(maxsize=1000)
def _combine(statements: tuple[tuple[str, int], ...], has_guard: bool) -> str | None:
    """One statement whose later parts do nothing unless the guard, which runs first, hit a row.

    None if a part lacks GUARDED. It would be kept regardless, so the batch needs a transaction.
    """
    if has_guard and not all(GUARDED.text in sql for sql, _ in statements[1:]):
        return None
    parts = []
    offset = 0
    for position, (sql, count) in enumerate(statements):
        text = _renumber(sql, offset)
        if has_guard and position == 0:
            text += " RETURNING 1"
        elif has_guard:
            text = text.replace(GUARDED.text, "EXISTS (SELECT FROM step0)")
        parts.append(f"step{position} AS ({text})")
        offset += count
    # PostgreSQL runs the parts that nothing refers to last first, and locks must be taken in order.
    parts[has_guard:] = reversed(parts[has_guard:])
    return f"WITH {', '.join(parts)} SELECT {'count(*) FROM step0' if has_guard else '1'}"


def _renumber(sql: str, offset: int) -> str:
    return _PARAMETER.sub(lambda found: f"${int(found[1]) + offset}", sql)
