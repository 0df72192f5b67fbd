"""What has been learnt about the upstream accounts from the API's own answers."""

import time

import sqlalchemy as sa

from store.context.models import traits
from store.context.requests.request import Account
from store.db.statements import Write, columns, guarded, param, table
from store.db.tables.tenants import Tenant
from store.records import clock
from store.records.resources import Resources

_REMEMBERED_SECONDS = 3600
_RETRY_SECONDS = 30
_UNTIL_READ_BACK_SECONDS = 5
_NO_BINDING_REPORT = guarded(
    sa.update(table(Tenant))
    .where(columns(Tenant).id == param("tenant"))
    .values(no_binding_report_until=param("until"))
)


class Accounts:
    def __init__(self, store: Resources) -> None:
        self._tenants = store.tenants
        self._no_binding_report: dict[int, int] = {}
        self._compacts: dict[str, tuple[bool, float]] = {}

    def knows(self, model: str) -> bool:
        """Whether the docs or the Models API have settled if the model compacts."""
        _, until = self._compacts.get(model, (False, 0))
        return traits(model).compacts is not None or until > time.monotonic()

    async def of(self, tenant: int, model: str) -> Account:
        stored = (await self._tenants.get(tenant)).no_binding_report_until
        binding_report = max(stored, self._no_binding_report.get(tenant, 0)) < clock.now()
        return Account(binding_report, self.compacts(model))

    def compacts(self, model: str) -> bool:
        documented = traits(model).compacts
        return self._compacts.get(model, (False, 0))[0] if documented is None else documented

    def learn_model(self, model: str, compacts: bool | None) -> None:
        """Remember whether a model compacts. None means that the Models API gave no answer."""
        now = time.monotonic()
        previous, _ = self._compacts.get(model, (False, 0))
        self._compacts = {name: kept for name, kept in self._compacts.items() if kept[1] > now}
        if compacts is None:
            self._compacts[model] = (previous, now + _RETRY_SECONDS)
        else:
            self._compacts[model] = (compacts, now + _REMEMBERED_SECONDS)

    def learn_no_binding_report(self, tenant: int) -> Write:
        """Note that the account refused the binding beta. The write tells every other process."""
        now = clock.now()
        self._no_binding_report[tenant] = clock.after(_UNTIL_READ_BACK_SECONDS, now)
        until = clock.after(_REMEMBERED_SECONDS, now)
        return Write(_NO_BINDING_REPORT, {"tenant": tenant, "until": until})
