"""Whose a code execution container or a custom skill is. Both hold files at the model API.

Each belongs to the first tenant whose call was answered with it. A call without one reads and
writes nothing here.
"""

import sqlalchemy as sa

from store.context.lenient import as_text, dig, objects
from store.db.statements import Query, columns, insert_missing, new, param
from store.db.tables.files import ContainerOwner
from store.errors import NotFound
from store.records.change import Change

_owner = columns(ContainerOwner)
_OWNERS = Query(sa.select(_owner.tenant).where(_owner.id_hash == param("id")))
_WAYS_OUT = {"skill": " One that tenants share has to be in ONRECORD_SHARED_SKILLS."}


async def check(change: Change, container: object) -> None:
    """Raise NotFound if a request's `container` names what is another tenant's."""
    for name, kind in _named(change, container).items():
        owners = {tenant for (tenant,) in await change.database.fetch(_OWNERS, id=name)}
        if owners and change.row.tenant not in owners:
            message = f"This tenant has no {kind} {name[:80]!r}.{_WAYS_OUT.get(kind, '')}"
            raise NotFound(message, code=f"{kind}_not_found")


def claim(change: Change, asked: object, answered: object) -> None:
    """Give the tenant what the `container` of an answered request and of its reply name."""
    for name in sorted(_named(change, asked) | _named(change, answered)):
        row = new(ContainerOwner, id_hash=name, tenant=change.row.tenant)
        change.writes.append(insert_missing(row))


def _named(change: Change, container: object) -> dict[str, str]:
    """The kind of each id that needs an owner."""
    skills = (each for each in objects(dig(container, "skills")) if each.get("type") != "anthropic")
    own = {as_text(each.get("skill_id")) for each in skills} - {*change.store.config.shared_skills}
    found = dict.fromkeys(own, "skill")
    found[as_text(container) or as_text(dig(container, "id"))] = "container"
    return {name: kind for name, kind in found.items() if name}
