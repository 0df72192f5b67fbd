"""What this process has learnt about the upstream accounts from the API's own answers."""

import time

from store.context.models import traits
from store.context.sending.request import Account

_REMEMBERED_SECONDS = 3600
_RETRY_SECONDS = 30


class Accounts:
    def __init__(self) -> None:
        self._no_binding_report: dict[int, float] = {}
        self._compacts: dict[str, tuple[bool, float]] = {}

    def knows(self, model: str) -> bool:
        """False until the Models API has been asked about a model that the docs do not cover."""
        _, until = self._compacts.get(model, (False, 0))
        return traits(model).compacts is not None or until > time.monotonic()

    def of(self, tenant: int, model: str) -> Account:
        binding_report = self._no_binding_report.get(tenant, 0) < time.monotonic()
        compacts = traits(model).compacts
        if compacts is None:
            compacts, _ = self._compacts.get(model, (False, 0))
        return Account(binding_report, compacts)

    def learn_model(self, model: str, compacts: bool | None) -> None:
        """None means that the Models API gave no answer."""
        now = time.monotonic()
        previous, _ = self._compacts.get(model, (False, 0))
        self._compacts = {name: kept for name, kept in self._compacts.items() if kept[1] > now}
        if compacts is None:
            self._compacts[model] = (previous, now + _RETRY_SECONDS)
        else:
            self._compacts[model] = (compacts, now + _REMEMBERED_SECONDS)

    def learn_no_binding_report(self, tenant: int) -> None:
        self._no_binding_report[tenant] = time.monotonic() + _REMEMBERED_SECONDS
