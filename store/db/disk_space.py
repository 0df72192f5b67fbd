"""Checking that there is room to upgrade a database, before anything in it is changed."""

import logging
import os
import shutil
from collections import Counter
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa

from store.errors import Misconfigured

logger = logging.getLogger("onrecord.upgrade")

_BYTES_PER_EVENT = 400  # What keys, nonces and hashes add, for each event of the ledger.
_SQLITE_FILE = "SELECT file FROM pragma_database_list WHERE name = 'main'"
_SQLITE_SIZE = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
_POSTGRES_SIZE = """
    SELECT sum(pg_total_relation_size(oid)) FROM pg_class
    WHERE relkind = 'r' AND relnamespace = to_regnamespace(quote_ident(current_schema()))
"""
# No row, unless the server is on this machine and this role may know its folder.
_POSTGRES_FOLDER = """
    SELECT setting FROM pg_settings WHERE name = 'data_directory'
    AND inet_server_addr() IS NOT DISTINCT FROM inet_client_addr()
"""


def check(connection: sa.Connection) -> None:
    """Misconfigured if a disk has too little room. A remote server's disk cannot be seen."""

    def ask(query: str) -> str:
        return str(connection.exec_driver_sql(query).scalar() or "")

    is_sqlite = connection.dialect.name == "sqlite"
    size = int(ask(_SQLITE_SIZE if is_sqlite else _POSTGRES_SIZE))
    # The quarter is for pages that split, and for old and new rows that stand side by side.
    growth = size // 4 + _BYTES_PER_EVENT * int(ask("SELECT count(*) FROM events") or 0)
    copy = size + growth
    if is_sqlite:  # The rewrite makes one copy in the temporary folder, and one in the log.
        folder = Path(ask(_SQLITE_FILE)).parent
        _require([(folder, growth + copy), (_sqlite_temporary_folder(), copy)])
        return
    needed = growth + 2 * copy  # The new rows beside the old, and then each table's rewrite.
    if server_folder := ask(_POSTGRES_FOLDER):
        with suppress(OSError):
            _require([(Path(server_folder), needed)])
            return
    logger.warning(
        "The upgrade needs up to %s free on PostgreSQL's disk, which cannot be seen from here."
        " If that fills, make room and run it again.",
        _megabytes(needed),
    )


def _require(needs: list[tuple[Path, int]]) -> None:
    by_disk: Counter[int] = Counter()
    for folder, needed in needs:
        by_disk[folder.stat().st_dev] += needed
    for folder, _ in needs:
        needed, free = by_disk[folder.stat().st_dev], shutil.disk_usage(folder).free
        if free < needed:
            raise Misconfigured(
                f"The upgrade needs {_megabytes(needed)} free on the disk of {folder}, which has"
                f" {_megabytes(free)}. Nothing has been changed. Make room, and run it again."
            )


def _sqlite_temporary_folder() -> Path:
    """The first of the places that SQLite tries."""
    named = (os.environ.get(name, "") for name in ("SQLITE_TMPDIR", "TMPDIR"))
    places = (*named, "/var/tmp", "/usr/tmp", "/tmp")
    return Path(next((each for each in places if os.access(each, os.W_OK | os.X_OK)), "."))


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"
