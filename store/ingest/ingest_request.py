"""A request to record, with what its sender says about it."""

import re
from itertools import product
from typing import Literal

import msgspec

from store.context import claude_code
from store.context.lenient import as_text, dig
from store.conversations.conversations import Metadata
from store.errors import InvalidInput
from store.ingest.incoming import Incoming
from store.ingest.older_logs import OlderLogEntry
from store.records.change import LoggedTime

Source = Literal["gateway", "import"]

_MAX_NAME = 256
_CONTROL = re.compile(r"[\x00-\x1f]")


class IngestRequest(msgspec.Struct, frozen=True):
    """A request, and what its sender says about it."""

    incoming: Incoming
    source: Source
    user: str = ""
    conversation: str = ""  # An id, or the sender's own name for it.
    parents: tuple[str, ...] = ()  # Ids or names, from the highest down to its direct parent.
    metadata: Metadata = {}  # Keys to set.
    is_call: bool = True  # False for a history that no call on record was sent.
    is_side: bool = False  # Its sender says that it is beside the conversation, as for a title.
    has_summary: bool = False  # Its sender says that its first block stands for the history.
    logged_at: LoggedTime | None = None  # When an imported message was said.
    log_entry: OlderLogEntry | None = None

    @classmethod
    def of(
        cls,
        incoming: Incoming,
        source: Source,
        user: str,
        conversation: str,
        parents: tuple[str, ...] = (),
    ) -> "IngestRequest":
        user = user or as_text(dig(incoming.settings, "metadata", "user_id"))
        user = user if (account := claude_code.account(user)) is None else account
        names = [("user", user), ("conversation", conversation), *product(["parent"], parents)]
        for where, value in names:
            if len(value) > _MAX_NAME or _CONTROL.search(value):
                raise InvalidInput(
                    f"The name of a {where} has up to {_MAX_NAME} characters, and no control ones."
                )
        if conversation in parents:
            raise InvalidInput("A conversation cannot be its own parent.")
        return cls(incoming, source, user, conversation, parents)
