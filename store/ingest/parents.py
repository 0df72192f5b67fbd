"""Finding the parent that a request names, and starting it if the name is new.

An agent may start a sub-agent before it has made a call of its own through the gateway.
"""

from collections.abc import Sequence
from contextlib import suppress

from store.context.settings import Options, Settings
from store.conversations import conversations, family
from store.db.tables.conversations import Conversation
from store.errors import NotFound
from store.ingest.lookup import ConversationFinder
from store.records import ids
from store.records.callers import Caller
from store.records.change import Change
from store.records.store import Store


async def find(
    store: Store, caller: Caller, names: Sequence[str], user: str, source: str
) -> Conversation:
    """The last of these conversations, each an id or a name, and each above the next.

    Raises Stale if another request has just taken a new name.
    """
    *above, name = names
    conversation = None
    with suppress(NotFound):
        conversation = ids.parse_conversation(name)
    # A name belongs to a user, whom the request may have left to be taken from a parent's id.
    parent = await find(store, caller, above, user, source) if above else None
    user = parent.user if parent else user

    async def start(change: Change) -> int:
        change.row.source, change.row.user, change.row.name = source, user, name
        if parent:
            await family.set_parent(change, parent)
        await conversations.add_settings(change, Settings(b"{}", Options()), None)
        return change.id

    if conversation is None:
        named = await ConversationFinder(store, caller.tenant, user).named(name)
        conversation = named or await store.create(caller, start)
    row = (await store.read(caller, conversation)).row
    if user not in ("", row.user):
        raise ids.missing("conv", name)
    return row
