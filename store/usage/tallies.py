"""Running totals, kept in step with the calls by the change that ends each call."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from store.context.billing.cost import Bill, Charge
from store.context.models import base_name
from store.db import sums
from store.db.statements import Write, accumulate, new, table, values_of
from store.db.tables.conversations import Call, Conversation
from store.db.tables.usage import Amounts, ConversationTally, Tally, Totals
from store.records import clock
from store.records.change import Change

AMOUNTS = tuple(Amounts.model_fields)
COUNTED = ("calls", *AMOUNTS)
_STORED = tuple(Totals.model_fields)
_SHARDS = 8
_KEYS: dict[type[Totals], list[str]] = {
    model: table(model).primary_key.columns.keys() for model in (ConversationTally, Tally)
}

Key = tuple[int, int, str, int, str, int]  # A tally's primary key.
ConversationKey = tuple[int, int, int, str]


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
    """Amounts to add to the tallies of tenants and users, and to those of conversations."""

    def __init__(self) -> None:
        self.sums: defaultdict[Key, Counter[str]] = defaultdict(Counter)
        self.by_conversation: defaultdict[ConversationKey, Counter[str]] = defaultdict(Counter)

    def add(self, owner: Conversation, call: Call, bill: Bill | None, sign: int = 1) -> None:
        """Count an ended call under its model, but each other model's charge under that model."""
        day, model = call.started_at // clock.DAY, base_name(call.model)
        own = {"calls": 1} | {name: getattr(call, name) for name in AMOUNTS}
        shares = {model: own}
        for charge in bill.charges if bill else ():
            # An earlier release's charge may be under a platform's id.
            if charge.model != model and (other := base_name(charge.model)) != model:
                share = amounts(charge)
                own |= {name: own[name] - amount for name, amount in share.items()}
                # Nothing says whose part is the unknown one.
                shares[other] = share | {"lower_bounds": call.lower_bounds}
        for name, share in shares.items():
            signed = {column: sign * amount for column, amount in share.items()}
            self.by_conversation[owner.tenant, owner.id, day, name].update(signed)
            self.sums[owner.tenant, 0, "", day, name, owner.id % _SHARDS].update(signed)
            self.sums[_users_key(owner, owner.user, day, name)].update(signed)

    def move(self, owner: Conversation, rows: Iterable[ConversationTally], user: str) -> None:
        """Move a conversation's totals from its user to another. Either may be nobody."""
        for row in rows:
            totals = sums.read(COUNTED, sums.parts(values_of(row), COUNTED))
            self.sums[_users_key(owner, owner.user, row.day, row.model)].subtract(totals)
            self.sums[_users_key(owner, user, row.day, row.model)].update(totals)

    def writes(self, change: Change) -> list[Write]:
        """The writes, in the order of their keys so that two changes never deadlock."""
        return [*_writes(ConversationTally, self.by_conversation), *_writes(Tally, self.sums)]


def _users_key(owner: Conversation, user: str, day: int, model: str) -> Key:
    return owner.tenant, 1, user, day, model, 0 if user else owner.id % _SHARDS


def _writes(model: type[Totals], added: Mapping[Any, Counter[str]]) -> Iterator[Write]:
    names = _KEYS[model]
    for key, totals in sorted(added.items()):
        if any(totals.values()):
            row = new(model, **dict(zip(names, key, strict=True)), **sums.stored(totals))
            yield accumulate(row, _STORED)
