"""How each table is erased. Every table says so in its `__erasure__`, and erasure works from that.

A rule also names the table's columns of text or bytes that are `plain` on purpose: neither
encrypted nor hashed, since they hold nothing that a person or the model wrote.
"""

from dataclasses import dataclass

from sqlmodel import SQLModel


@dataclass(frozen=True, kw_only=True)
class ErasureRule:
    conversation: str = ""  # The column of the conversation with which a row goes.
    user: str = ""  # The hashed column of the user with whom a row of no conversation goes.
    unless_alive: str = ""  # The column of a conversation that keeps a user's row while it lasts.
    own_key: str = ""  # The column of the row's own data key, which is destroyed with it.
    shares: bool = False  # That key's id owns references to shared values, which go with it.
    only: str = ""  # Nullable columns that are emptied, in place of deleting the row.
    # A conversation can have more of these rows than one commit should delete. The rest are then
    # deleted after its key, so nothing but the conversation itself may read them.
    in_batches: bool = False
    stays: str = ""  # Why no row simply goes with a conversation or a user.
    plain: str = ""


def rules() -> dict[type[SQLModel], ErasureRule]:
    """Every table's rule, in the order of the tables' names."""
    found = {}
    for model in sorted(_models(SQLModel), key=lambda model: str(model.__tablename__)):
        if "__erasure__" not in vars(model):
            raise TypeError(
                f"The table {model.__tablename__} does not say how it is erased. Give its class"
                ' `__erasure__ = ErasureRule(conversation="conversation")`, or `user="user"`, or'
                ' `stays="<why>"`. See store/db/erasure_rules.py.'
            )
        found[model] = vars(model)["__erasure__"]
    return found


def _models(base: type[SQLModel]) -> set[type[SQLModel]]:
    below = {model for each in base.__subclasses__() for model in _models(each)}
    return below | {base} if hasattr(base, "__table__") else below
