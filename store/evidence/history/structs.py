"""Events and records as they are read back. Events are also the lines of a bundle."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

import msgspec

from store.context.pins.pin import Pin
from store.context.requests.recipe import Recipe
from store.context.view import View
from store.context.view.measurement import Measurement
from store.context.wire import Json
from store.ledger import chain

Hash = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]
Salt = Annotated[str, msgspec.Meta(pattern=r"\A([0-9a-f]{64})?\Z")]
ChainId = Annotated[str, msgspec.Meta(pattern=r"\A[0-7][0-9a-f]{15}\Z")]
Whole = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
BodyReader = Callable[[int], Awaitable[bytes | None]]

_LINES_BEFORE_ENTRIES = 7


class Item(msgspec.Struct, gc=False, forbid_unknown_fields=True, omit_defaults=True):
    """An event's entry. It has no record if that was erased, replaced by a later one, or lost."""

    kind: str
    subject: Whole
    commitment: Hash
    record: str | None
    masked: str | None = None  # The record without its credentials, which a later event commits to.

    @property
    def entry(self) -> chain.Entry:
        return chain.Entry(self.kind, self.subject, bytes.fromhex(self.commitment))

    def matches(self, salted: chain.Committer) -> bool:
        if self.record is None:
            return False
        made = salted.commitment(self.kind, self.subject, self.record.encode())
        return made.hex() == self.commitment


class LoggedEvent(msgspec.Struct, tag="event", forbid_unknown_fields=True):
    chain: ChainId
    seq: Whole
    at: Whole
    actor: str
    head: Whole
    previous: Hash
    hash: Hash
    entries: list[Item]

    def is_intact(self) -> bool:
        lines = [f"{each.kind} {each.subject} {each.commitment}\n" for each in self.entries]
        text = chain.text_of(
            self.chain, self.seq, self.at, self.actor, self.head, self.previous, lines
        )
        # A newline inside a field could pass one entry off as part of another.
        is_plain = text.count(b"\n") == _LINES_BEFORE_ENTRIES + len(lines)
        return is_plain and chain.event_hash(text).hex() == self.hash


class JournalEvent(LoggedEvent, tag="journal"):
    """An event of a tenant's own chain, which has one entry and a salt to itself."""

    salt: Salt

    def is_erased(self) -> bool:
        """Whether it is as erasure leaves an entry: sound, with no salt and no record."""
        is_empty = all(each.record is None and each.masked is None for each in self.entries)
        return not self.salt and is_empty and self.is_intact()


class DetailsRecord(msgspec.Struct):
    created_at: int
    source: str
    user: str
    name: str
    title: str
    metadata: Json
    hidden_at: int | None
    forked_from: int
    imported_at: int | None = None
    parent: int = 0


class SettingsRecord(msgspec.Struct):
    version: int
    settings: msgspec.Raw
    options: msgspec.Raw


class MessagesRecord(msgspec.Struct):
    first: int
    last: int
    parent: int
    bodies: list[int]
    origin: str
    run: int
    call: int
    created_at: int
    sha256: list[str]
    logged_at: int | None = None


class RequestRecord(msgspec.Struct):
    number: int
    model: str
    started_at: int
    sha256: str
    recipe: Recipe
    source: str = ""


class OutcomeRecord(msgspec.Struct):
    view: View
    body: int = 0
    error: str | None = None
    headers: dict[str, str] = {}


class ResponseRecord(msgspec.Struct):
    number: int
    status: str
    reply: int
    cost: int
    lower_bounds: int
    simulated: int
    context_tokens: int
    output_tokens: int
    sha256: str | None
    outcome: OutcomeRecord | None


class ViewRecord(msgspec.Struct):
    call: int
    version: int
    view: View
    measurement: Measurement


class ReactionRecord(msgspec.Struct):
    message: int
    kind: str
    verdict: str
    comment: str | None = None
    tool_use_id: str | None = None


class InputRecord(msgspec.Struct):
    run: int
    messages: list[msgspec.Raw]


class EntriesRecord(msgspec.Struct):
    session_id: str
    subpath: str
    first: int
    lines: list[str]


class MemoryWrite(msgspec.Struct):
    version: int
    file: int
    created_at: int
    command: str
    pieces: list[tuple[int, int, int]] | None
    path: str | None = None
    text: str | None = None  # None once its writer has been erased.


class UserMemoryWrite(MemoryWrite):
    pass


class MemoryPath(msgspec.Struct):
    file: int
    path: str


class ErasureRecord(msgspec.Struct):
    erased_at: int


Record = (
    DetailsRecord
    | SettingsRecord
    | MessagesRecord
    | RequestRecord
    | ResponseRecord
    | ViewRecord
    | ReactionRecord
    | InputRecord
    | EntriesRecord
    | MemoryWrite
    | MemoryPath
    | Pin
    | ErasureRecord
)

DECODERS: dict[str, msgspec.json.Decoder[Any]] = {
    "details": msgspec.json.Decoder(DetailsRecord),
    "settings": msgspec.json.Decoder(SettingsRecord),
    "messages": msgspec.json.Decoder(MessagesRecord),
    "request": msgspec.json.Decoder(RequestRecord),
    "response": msgspec.json.Decoder(ResponseRecord),
    "unknown": msgspec.json.Decoder(ResponseRecord),
    "view": msgspec.json.Decoder(ViewRecord),
    "reaction": msgspec.json.Decoder(ReactionRecord),
    "input": msgspec.json.Decoder(InputRecord),
    "entries": msgspec.json.Decoder(EntriesRecord),
    "memory": msgspec.json.Decoder(MemoryWrite),
    "user_memory": msgspec.json.Decoder(UserMemoryWrite),
    "memory_path": msgspec.json.Decoder(MemoryPath),
    "pin": msgspec.json.Decoder(Pin),
    "erasure": msgspec.json.Decoder(ErasureRecord),
}
