"""Other ids under which a user's data is stored.

An earlier release took Claude Code's whole `metadata.user_id` for the user, so one account had an
id for each session. The ledger commits to those ids, so they stay, as aliases of the account.
"""

from typing import Any

import sqlalchemy as sa

from store.db.statements import Query, param, table
from store.db.tables.access import UserAlias
from store.records.resources import Resources

_alias = table(UserAlias).alias("known_as").c
_ANY = Query(sa.select(_alias.tenant).limit(1))
_ANY_OF_USER = Query(
    sa.select(_alias.tenant)
    .where(_alias.tenant == param("tenant"), _alias.user == param("user"))
    .limit(1)
)


class Aliases:
    """Tells who has aliases. Only an upgrade adds any, so a store without them is asked once."""

    def __init__(self, store: Resources) -> None:
        self._database = store.database
        self._has_any: bool | None = None

    async def exist_for(self, tenant: int, user: str) -> bool:
        if self._has_any is None:
            self._has_any = bool(await self._database.fetch(_ANY))
        return self._has_any and bool(
            await self._database.fetch(_ANY_OF_USER, tenant=tenant, user=user)
        )


def is_user(column: Any, tenant: Any, user: Any) -> sa.ColumnElement[bool]:
    """Whether a hashed column holds this user, or one of their aliases."""
    own = sa.type_coerce(user, _alias.user.type)
    others = sa.select(_alias.alias).where(_alias.tenant == tenant, _alias.user == own)
    return column.in_(sa.union_all(sa.select(own), others))  # type: ignore[no-any-return]


def main_id(tenant: Any, user: Any) -> sa.ColumnElement[str]:
    """The user whose alias this is, or else the id itself."""
    given = sa.type_coerce(user, _alias.user.type)
    found = sa.select(_alias.user).where(_alias.tenant == tenant, _alias.alias == given)
    return sa.func.coalesce(found.correlate_except(_alias.user.table).scalar_subquery(), given)
