"""Other ids under which a user's data is stored.

An earlier release took Claude Code's whole `metadata.user_id` for the user, so one account had an
id for each session. The ledger commits to those ids, so they stay, as aliases of the account.
"""

from typing import Any

import sqlalchemy as sa

from store.db.statements import table
from store.db.tables.access import UserAlias

_alias = table(UserAlias).alias("known_as").c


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
