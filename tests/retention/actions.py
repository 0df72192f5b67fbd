"""What an administrator does, through the API or the command."""

import sqlalchemy as sa
from sqlmodel import SQLModel

from store.db.column_types import Encrypted
from store.db.encryption import DESTROYED
from store.db.statements import Query
from store.db.tables.encryption import DataKey
from tests.support.commands import ONRECORD, execute


async def hold(api, name="Matter 1", status=200, **scope):
    return await api.post("/v1/holds", {"name": name, **scope}, status=status)


async def release(api, placed, status=200):
    return await api.post(f"/v1/holds/{placed['id']}/release", {}, status=status)


async def is_erased(api, conversation):
    status = (await api.request("GET", f"/v1/conversations/{conversation}/messages")).status_code
    assert status in (200, 410)
    return status == 410


async def command(world, *arguments, **options):
    """Run `onrecord`, and give all that it printed."""
    variables = world.variables | {"COLUMNS": "200"}
    return "".join(await execute(*ONRECORD, *arguments, variables=variables, **options))


async def stray_keys(world):
    """The data keys that still exist although nothing is encrypted under them."""
    database = world.store.database
    stray = {row.id for row in await database.find(DataKey) if row.key != DESTROYED}
    stray -= set(range(100))  # The store's own keys.
    for table in SQLModel.metadata.sorted_tables:
        for column in table.c:
            if isinstance(column.type, Encrypted):
                used = sa.select(table.c[column.type.key_column]).where(sa.func.length(column) > 0)
                stray -= {row[0] for row in await database.fetch(Query(used))}
    return stray
