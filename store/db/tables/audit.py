"""Later versions of a call's view, and where background measuring has got to."""

from sqlmodel import SQLModel

from store.db.erasure_rules import ErasureRule
from store.db.tables.base import big, encrypted, key


class ViewVersion(SQLModel, table=True):
    """A later version of a call's view; the first is in its outcome. None is ever changed."""

    __tablename__ = "views"
    __erasure__ = ErasureRule(conversation="conversation", in_batches=True)

    conversation: int = big(key=True)
    created_at: int = big()
    event: int = big()  # Its event's place in the conversation's chain, and its subject there.
    call: int = key()
    version: int = key()
    data: bytes = encrypted()  # The view and the measurement behind it, compressed.


class MeasuringTurn(SQLModel, table=True):
    """A tenant's background measuring. The worker that advances `due_at` takes the next turn."""

    __tablename__ = "measuring_schedule"
    __erasure__ = ErasureRule(stays="It holds nothing of a conversation or a user.")

    tenant: int = big(key=True)
    due_at: int = big()
    through_at: int = big()  # Conversations last changed before this have been dealt with.


class MeasuredThrough(SQLModel, table=True):
    """The last call of a conversation that background measuring has dealt with."""

    __tablename__ = "measured_through"
    __erasure__ = ErasureRule(conversation="conversation")

    conversation: int = big(key=True)
    call: int
    cleared: int  # The count that the API last reported.
