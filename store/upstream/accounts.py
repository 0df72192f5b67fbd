"""What has been learnt about the upstream accounts from the API's own answers."""

import time

import sqlalchemy as sa

from store.context.models import traits, version
from store.context.platforms.endpoint import Endpoint
from store.context.requests.request import Account
from store.db.statements import Write, columns, guarded, param, table
from store.db.tables.tenants import Tenant
from store.records import clock
from store.records.resources import Resources

_REMEMBERED_SECONDS = 3600
_RETRY_SECONDS = 30
_COMPACTS_FROM = (4, 6)  # Every documented model from this version on compacts.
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
        self._compacts: dict[tuple[str, str], tuple[bool, float]] = {}

    def knows(self, endpoint: Endpoint, model: str) -> bool:
        """Whether the Models API has nothing more to say on whether the model compacts."""
        if traits(endpoint.known_as(model)).compacts is not None:
            return True
        _, until = self._compacts.get((endpoint.url, model), (False, 0))
        return until > time.monotonic() or not endpoint.platform.has("models")

    async def of(self, tenant: int, model: str) -> Account:
        info = await self._tenants.get(tenant)
        stored = info.no_binding_report_until
        binding_report = max(stored, self._no_binding_report.get(tenant, 0)) < clock.now()
        return Account(binding_report, self.compacts(info.endpoint, model))

    def compacts(self, endpoint: Endpoint, model: str) -> bool:
        known_as = endpoint.known_as(model)
        if (documented := traits(known_as).compacts) is not None:
            return documented
        learnt, until = self._compacts.get((endpoint.url, model), (False, 0))
        if endpoint.platform.has("models") or until > time.monotonic():
            return learnt
        # With no Models API to ask, a recent model is taken to compact until it refuses.
        return version(known_as) >= _COMPACTS_FROM

    def learn_model(self, endpoint: Endpoint, model: str, compacts: bool | None) -> None:
        """Remember whether a model compacts. None means that the Models API gave no answer."""
        now, key = time.monotonic(), (endpoint.url, model)
        previous, _ = self._compacts.get(key, (False, 0))
        self._compacts = {name: kept for name, kept in self._compacts.items() if kept[1] > now}
        if compacts is None:
            self._compacts[key] = (previous, now + _RETRY_SECONDS)
        else:
            self._compacts[key] = (compacts, now + _REMEMBERED_SECONDS)

    def learn_no_binding_report(self, tenant: int) -> Write:
        """Note that the account refused the binding beta. The write tells every other process."""
        now = clock.now()
        self._no_binding_report[tenant] = clock.after(_UNTIL_READ_BACK_SECONDS, now)
        until = clock.after(_REMEMBERED_SECONDS, now)
        return Write(_NO_BINDING_REPORT, {"tenant": tenant, "until": until})
