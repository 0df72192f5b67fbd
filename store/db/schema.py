"""Bringing a database to the schema of this release."""

from pathlib import Path

import sqlalchemy as sa

import store
from store.db import Database, disk_space
from store.errors import Misconfigured


async def migrate(database: Database) -> None:
    """Run the migrations that are due. Processes that start together take turns."""
    await database.with_schema_lock(_upgrade)


def _upgrade(connection: sa.Connection) -> None:
    if _is_current(connection):  # Importing Alembic would take longer than most commands do.
        return
    if sa.inspect(connection).has_table("events"):
        disk_space.check(connection)
        disk_space.logger.info("Upgrading the schema.")
    from alembic import command, config, util

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(_migrations()).replace("%", "%%"))
    try:
        command.upgrade(settings, "head")
    except util.CommandError as error:
        message = f"The database was written by a newer OnRecord ({error}). Upgrade this one."
        raise Misconfigured(message) from None


def _is_current(connection: sa.Connection) -> bool:
    """Whether the newest migration has run. Each file's name starts with its revision number."""
    latest = max(path.name.partition("_")[0] for path in _migrations().glob("versions/[0-9]*.py"))
    if not sa.inspect(connection).has_table("alembic_version"):
        return False
    return bool(latest == connection.scalar(sa.text("SELECT version_num FROM alembic_version")))


def _migrations() -> Path:
    """The migrations folder: inside the package in a wheel, and beside it in a checkout."""
    package = Path(store.__file__).parent
    installed = package / "_migrations"
    return installed if installed.is_dir() else package.parent / "migrations"
