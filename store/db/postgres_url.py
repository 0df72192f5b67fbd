"""Reading a PostgreSQL URL, with the parameters that libpq and hosted services put in one.

asyncpg sends every parameter that it does not know to the server, as a setting. So those that are
meant for a client are dealt with here. One that asks for protection is honoured or refused.
"""

import ssl
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from store.errors import Misconfigured

_CONNECT_SECONDS = 10
# These tune some other client, and have no bearing on what is stored or on who can read it.
_IGNORED = (
    *("keepalives", "keepalives_count", "keepalives_idle", "keepalives_interval"),
    *("client_encoding", "fallback_application_name", "load_balance_hosts", "sslcompression"),
    *("sslsni", "tcp_user_timeout", "uselibpqcompat", "supa"),
    *("connection_limit", "pool_timeout", "statement_cache_size"),
)
_UNSUPPORTED = ("require_auth", "requirepeer", "sslaccept", "sslcertmode", "sslcrldir")
_SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")


@dataclass(frozen=True, slots=True)
class PostgresUrl:
    dsn: str
    connect_seconds: float | None
    is_pooled: bool | None  # None where the URL does not say.
    tls_note: str  # Why a certificate is checked, for when that fails.

    @classmethod
    def of(cls, url: sa.URL) -> "PostgresUrl":
        given = {"application_name": "onrecord"}
        given |= {name: values[-1] for name, values in url.normalized_query.items()}
        for name in _UNSUPPORTED:
            if name in given:
                raise _bad_parameter(name, "is not supported. Use sslmode=verify-full in its place")
        _pop_choice(given, "gssencmode", ("disable", "prefer"))
        pooled = _pop_choice(given, "pgbouncer", ("true", "false"))
        if (schema := given.pop("schema", "public")) != "public":
            given["search_path"] = '"{}"'.format(schema.replace('"', '""'))
        seconds = given.pop("connect_timeout", str(_CONNECT_SECONDS))
        if not seconds.isdecimal():
            raise _bad_parameter("connect_timeout", "must be a whole number of seconds")
        note = _normalize_tls(given)
        query = {name: value for name, value in given.items() if name not in _IGNORED}
        dsn = url.set(drivername="postgresql", query=query).render_as_string(hide_password=False)
        return cls(dsn, int(seconds) or None, None if pooled is None else pooled == "true", note)


def _normalize_tls(given: dict[str, str]) -> str:
    """Leave only the TLS parameters that asyncpg reads, and say which one asks for TLS."""
    short = _pop_choice(given, "ssl", ("true", "false", *_SSL_MODES))
    mode = _pop_choice(given, "sslmode", _SSL_MODES)
    if mode := mode or {"true": "require", "false": "disable"}.get(short or "", short):
        given["sslmode"] = mode
    note = f"The URL has sslmode={mode}." if mode else ""
    if _pop_choice(given, "channel_binding", ("disable", "prefer", "require")) == "require":
        # asyncpg cannot bind. Checking the certificate also keeps out a server in the middle.
        given["sslmode"] = "verify-full"
        given.setdefault("sslrootcert", "system")
        note = (
            "channel_binding=require is met by checking the server's certificate and name. Give"
            " sslrootcert=FILE for a private authority, or remove channel_binding."
        )
    if given.get("sslrootcert") == "system":  # Anyone can get such a certificate for some name.
        given["sslmode"] = "verify-full"
        given["sslrootcert"] = ssl.get_default_verify_paths().cafile or "system"
    for name in ("sslrootcert", "sslcert", "sslkey", "sslcrl"):
        if name in given and not Path(given[name]).is_file():
            raise _bad_parameter(name, f"must name a file, and {given[name]!r} is not one")
    return note


def _pop_choice(given: dict[str, str], name: str, allowed: tuple[str, ...]) -> str | None:
    value = given.pop(name, None)
    if value is not None and value not in allowed:
        raise _bad_parameter(name, f"must be one of {', '.join(allowed)}")
    return value


def _bad_parameter(name: str, problem: str) -> Misconfigured:
    return Misconfigured(f"ONRECORD_DATABASE_URL: the parameter {name} {problem}.")
