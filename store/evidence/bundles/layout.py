"""A bundle's files and lines. docs/reference/bundle-format.md is their specification."""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Final, Literal

import msgspec

from store.evidence.history.structs import ChainId, Hash, JournalEvent, LoggedEvent, Salt, Whole
from store.records.callers import User
from store.records.periods import DateOrTime

FORMAT: Final = "onrecord/bundle/v2"
MANIFEST = "manifest.txt"
ABOUT, CHECKPOINT, PROOFS, RECORDS, REPORT = FILES = (
    "bundle.json",
    "checkpoint.txt",
    "proofs.jsonl",
    "records.jsonl",
    "report.html",
)

FILE_FOLDER = "files/"  # Holds the bytes behind file ids.
LARGE = (PROOFS, RECORDS, REPORT)

Path = Annotated[list[Hash], msgspec.Meta(max_length=128)]


class Scope(msgspec.Struct, kw_only=True):
    """One conversation; or those of a user, of a period, or of a user in a period."""

    conversation: str | None = None
    user: User | None = None
    since: DateOrTime | None = None
    until: DateOrTime | None = None

    @property
    def is_whole_user(self) -> bool:
        return self.user is not None and not (self.since or self.until)


class Consistency(msgspec.Struct):
    """Proves that the bundle's tree grew from the one that had `size` events."""

    size: Whole
    path: Path


class About(msgspec.Struct):
    format: Literal["onrecord/bundle/v1", "onrecord/bundle/v2"]  # v2 only adds to v1.
    tenant: str
    scope: Scope
    exported_at: datetime
    exported_by: str
    key: str
    handovers: Annotated[list[str], msgspec.Meta(max_length=1000)]
    consistency: Consistency | None
    marks: dict[int, tuple[str, str, str | None]]  # A view's byte -> state, basis and cause.


class ConversationLine(msgspec.Struct, tag="conversation", forbid_unknown_fields=True):
    chain: ChainId
    salt: Salt


class BodyLine(msgspec.Struct, tag="body", forbid_unknown_fields=True):
    number: Whole
    json: str


class FileLine(msgspec.Struct, tag="file", forbid_unknown_fields=True):
    seq: Whole  # Of the journal entry that commits to the file.
    name: str  # Of the member that holds its bytes.


class ProofLine(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    chain: ChainId
    seq: Whole
    leaf: Whole
    path: Path
    earlier: list[Whole] = []  # The leaves of a conversation's other events, to rebuild the root.


RecordLine = ConversationLine | BodyLine | LoggedEvent | JournalEvent | FileLine


def manifest_text(digests: Mapping[str, str]) -> str:
    """The manifest: the format's name, then what `sha256sum` prints for the files."""
    return f"{FORMAT}\n" + "".join(f"{digests[name]}  {name}\n" for name in FILES)
