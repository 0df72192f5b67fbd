"""What a verification found, and what it could not establish. It reports, and never raises."""

from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal, Self

import msgspec

from store.errors import OnRecordError, Unavailable
from store.ledger.checkpoints import Checkpoint

Code = Literal[
    "checkpoint",
    "signature",
    "tree",
    "chain",
    "altered",
    "missing",
    "unaccounted",
    "request",
    "facts",
    "totals",
    "file",
    "unreadable",
    "unfinished",
]
Progress = Callable[[int, int], object]  # How much is done, and how much there is.

MAX_LISTED = 1000
_MAX_TEXT = 500


class Finding(msgspec.Struct, frozen=True):
    code: Code
    subject: str  # A public id, a tenant or a bundle's file.
    message: str


class CheckedTree(msgspec.Struct, frozen=True):
    origin: str
    size: int
    root: str

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> Self:
        return cls(checkpoint.origin, checkpoint.size, b64encode(checkpoint.root).decode())


class Verification(msgspec.Struct):
    ok: bool = True
    findings: list[Finding] = []  # The first MAX_LISTED of them.
    finding_count: int = 0
    not_checked: list[str] = []
    events: int = 0
    conversations: int = 0
    events_not_reread: int = 0  # These two: what `only_new` left out.
    conversations_not_reread: int = 0
    masked_records: int = 0  # Those from which an upgrade removed credentials.
    checkpoints: list[CheckedTree] = []
    complete_up_to: int | None = None  # Of a bundle: it has every event of this kept checkpoint.

    def fail(self, code: Code, subject: str, message: str) -> None:
        self.ok = False
        self.finding_count += 1
        if len(self.findings) < MAX_LISTED:
            self.findings.append(Finding(code, subject[:_MAX_TEXT], message[:_MAX_TEXT]))

    def merge(self, part: "Verification") -> None:
        for finding in part.findings:
            self.fail(finding.code, finding.subject, finding.message)
        self.finding_count += part.finding_count - len(part.findings)
        self.events += part.events
        self.conversations += part.conversations
        self.masked_records += part.masked_records

    def explain_masking(self) -> None:
        if self.masked_records:
            self.not_checked.append(
                f"Records from which an upgrade removed MCP tokens: {self.masked_records:,}. They"
                " were checked against the events that logged the removal, so a checkpoint from"
                " before the upgrade no longer covers their content."
            )

    @contextmanager
    def guard(self, subject: str, what: str) -> Iterator[None]:
        """Turn any error but Unavailable into a finding: altered data can fail in any way."""
        try:
            yield
        except Exception as error:
            self.fail_to_read(subject, what, error)

    def fail_to_read(self, subject: str, what: str, error: Exception) -> None:
        """What `guard` does with an error, for loops in which a `with` costs too much."""
        if isinstance(error, Unavailable):
            raise error
        self.fail("unreadable", subject, f"{what} cannot be read: {reason(error)}")


def reason(error: Exception) -> str:
    text = str(error).removesuffix(" Run `onrecord verify`.")
    return text if isinstance(error, OnRecordError) else f"{type(error).__name__}: {text}"
