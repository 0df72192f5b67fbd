"""Running totals, kept in step with the calls by the change that ends each call."""

from collections import defaultdict

from store.context.billing.usage import Bill, Charge
from store.context.models import base_name
from store.records import clock
from store.records.database.statements import Write, accumulate, new, values_of
from store.records.tables.conversations import Call, Conversation
from store.records.tables.tenants import Amounts, Tally

AMOUNTS = tuple(Amounts.model_fields)
_COUNTED = (*AMOUNTS, "calls")
_SHARDS = 8

Key = tuple[int, int, str, int, str, int]  # A tally's primary key.


def amounts(charge: Charge | Bill) -> dict[str, int]:
    tokens, shown = charge.tokens, charge.top_level_tokens
    return {
        "cost": charge.cost,
        "top_level_cost": charge.top_level_cost,
        "compaction_cost": charge.compaction_cost,
        "input_tokens": tokens.input_tokens,
        "output_tokens": tokens.output_tokens,
        "cache_creation_input_tokens": tokens.cache_creation_input_tokens,
        "cache_read_input_tokens": tokens.cache_read_input_tokens,
        "top_level_tokens": shown.prompt + shown.output_tokens,
    }


class Tallies:
    """Amounts to add to the tallies."""

    def __init__(self) -> None:
        self.sums: dict[Key, defaultdict[str, int]] = {}

    def add(self, owner: Conversation, call: Call, bill: Bill | None, sign: int = 1) -> None:
        """Count an ended call under its model, but each other model's charge under that model."""
        values = values_of(call)
        model = base_name(call.model)
        self._add(owner, call, model, {"calls": 1} | {name: values[name] for name in AMOUNTS}, sign)
        for charge in bill.charges if bill else ():
            if charge.model != model:
                share = amounts(charge)
                self._add(owner, call, model, share, -sign)
                self._add(owner, call, charge.model, share, sign)

    def writes(self) -> list[Write]:
        """In the order of their keys, so that two changes never wait for each other."""
        names = ("tenant", "per_user", "user", "day", "model", "shard")
        return [
            accumulate(new(Tally, **dict(zip(names, key, strict=True)), **sums), _COUNTED)
            for key, sums in sorted(self.sums.items())
        ]

    def _add(
        self, owner: Conversation, call: Call, model: str, added: dict[str, int], sign: int
    ) -> None:
        day, shard = call.started_at // clock.DAY, owner.id % _SHARDS
        for key in (
            (owner.tenant, 0, "", day, model, shard),
            (owner.tenant, 1, owner.user, day, model, 0 if owner.user else shard),
        ):
            sums = self.sums.setdefault(key, defaultdict(int))
            for name, amount in added.items():
                sums[name] += sign * amount
