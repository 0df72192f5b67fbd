"""Checking one conversation's history, event by event, wherever it was read from."""

import hashlib
from collections import Counter
from collections.abc import Mapping

from msgspec.structs import replace

from store.context.credentials import MASK
from store.evidence import masking
from store.evidence.findings import Verification
from store.evidence.history.digests import Digests
from store.evidence.history.structs import (
    DECODERS,
    BodyReader,
    Item,
    JournalEvent,
    LoggedEvent,
    MessagesRecord,
    Record,
    RequestRecord,
    ResponseRecord,
)
from store.ledger.chain import GENESIS, Committer, Entry
from store.records import committed, ids

_GONE = "Its content is gone, and no erasure was logged."
_NOUNS = {
    "details": "The record of its user, title and metadata",
    "settings": "Version {} of its settings",
    "messages": "The stretch of messages that starts here",
    "request": "Its request",
    "response": "Its response, view and usage",
    "unknown": "The record that its outcome is unknown",
    "view": "The later version of a view in event {}",
    "reaction": "Feedback or approval number {}",
    "input": "Its input",
    "entries": "The batch of session entries that ends at number {}",
    "memory": "Write {} to its memory folder",
    "user_memory": "Write {} to its user's memory folder",
    "memory_path": "The path of write {} to its user's memory folder",
    "pin": "Version {} of its pins",
    "erasure": "The record of its erasure",
}
# A response may take the place of an unknown outcome, and a bundle may leave out a path.
_OPTIONAL = ("unknown", "memory_path", masking.AUTHORITY, *masking.KINDS.values())


class LinkCheck:
    """Checks that events follow each other, from the first."""

    def __init__(self, subject: str, result: Verification) -> None:
        self._subject = subject
        self._result = result
        self.seq = 0
        self.hash = GENESIS.hex()

    def take(self, event: LoggedEvent) -> None:
        self._result.events += 1
        if event.seq != self.seq + 1:
            self._fail(f"Event {event.seq} stands where event {self.seq + 1} should.")
        elif event.previous != self.hash or not event.is_intact():
            self._fail(f"Event {event.seq} does not match its hash.")
        self.seq, self.hash = event.seq, event.hash

    def end_at(self, seq: int, last_hash: bytes) -> None:
        if (self.seq, self.hash) != (seq, last_hash.hex()):
            self._fail(f"Its row names a last event, {seq}, which is not where its chain ends.")

    def _fail(self, message: str) -> None:
        self._result.fail("chain", self._subject, message)


class HistoryCheck:
    """Checks a conversation's events in order. With no salt, they must show its erasure.

    `hashed` has the SHA-256 of any bodies that `body` has hashed as it read them.
    """

    def __init__(
        self,
        conversation: int,
        salt: bytes,
        body: BodyReader,
        result: Verification,
        hashed: Mapping[int, str] | None = None,
    ) -> None:
        self.id = conversation
        self.name = ids.conversation_id(conversation)
        self.links = LinkCheck(self.name, result)
        self.kinds: Counter[str] = Counter()
        self.unended: dict[int, str] = {}  # Call -> running or unknown.
        self.erasure = 0  # The number of the erasure in the tenant's journal.
        self.waiting_inputs = 0
        self._joining: dict[int, Item] = {}  # By run: input that must turn up as messages.
        self._awaited: dict[Entry, Item] = {}  # The entries that must vouch for masked records.
        self._salt = salt
        self._salted = Committer(salt)
        self._hashed = {} if hashed is None else hashed
        self._body = body
        self._result = result
        self._digests = Digests(body)
        result.conversations += 1

    async def take(self, event: LoggedEvent) -> list[Record]:
        """Check the next event, and give those of its records that match their commitments."""
        self.links.take(event)
        records = []
        for item in event.entries:
            self._count(item)
            if item.matches(self._salted) or self._takes_mask(item):
                try:
                    record = DECODERS[item.kind].decode(item.record or item.masked or "")
                    await self._check_content(record)
                    records.append(record)
                except Exception as error:
                    self._result.fail_to_read(self._subject(item), _noun(item), error)
            elif item.record is not None or item.masked is not None:
                message = f"{_noun(item)} differs from what event {event.seq} recorded."
                self._result.fail("altered", self._subject(item), message)
            elif self._salt and item.kind == "input":
                self._joining[item.subject] = item
            elif self._salt and item.kind in masking.KINDS.values():
                self._check_masking(event, item)
            elif self._must_have_record(item):
                message = f"{_noun(item)} is missing or damaged, and no erasure was logged."
                self._result.fail("missing", self._subject(item), message)
        if self._joining:
            await self._check_joined([r for r in records if isinstance(r, MessagesRecord)])
        return records

    def finish(self) -> None:
        for item in self._joining.values():
            message = "Its input is missing or damaged, and never joined the transcript."
            self._result.fail("missing", self._subject(item), message)
        for item in self._awaited.values():
            message = f"{_noun(item)} is masked, and no event accounts for it as it now is."
            self._result.fail("altered", self._subject(item), message)
        if not self._salt and not self.kinds["erasure"]:
            self._result.fail("missing", self.name, _GONE)
        elif not self.kinds["details"]:
            self._result.fail("unaccounted", self.name, "No event recorded its creation.")

    def _count(self, item: Item) -> None:
        self.kinds[item.kind] += 1
        if item.kind == "erasure":
            self.erasure = item.subject
        elif item.kind == "input":
            self.waiting_inputs += item.record is not None
        elif item.kind == "response":
            self.unended.pop(item.subject, None)
        elif item.kind in ("request", "unknown"):
            self.unended[item.subject] = "running" if item.kind == "request" else "unknown"

    def _must_have_record(self, item: Item) -> bool:
        # What an erased conversation leaves in its user's folder goes when the user is erased.
        is_erased = not self._salt and (not self.kinds["erasure"] or item.kind == "user_memory")
        return not is_erased and item.kind not in _OPTIONAL

    def _takes_mask(self, item: Item) -> bool:
        """Accept a masked record for now. `finish` names it unless an event has vouched for it."""
        if item.record is not None or item.kind not in masking.KINDS or not self._salt:
            return False
        if item.masked is None or MASK not in item.masked:
            return False
        awaited = masking.replacement(self._salt, item.entry, item.masked.encode())
        self._awaited[awaited] = replace(item, masked=None)
        return True

    def _check_masking(self, event: LoggedEvent, item: Item) -> None:
        if self._awaited.pop(item.entry, None):
            self._result.masked_records += 1
        else:
            message = f"Event {event.seq} masked a record, which is not as that event left it."
            self._result.fail("altered", self.name, message)

    async def _check_joined(self, spans: list[MessagesRecord]) -> None:
        """Check that input which waited joined the transcript as it was given."""
        for run in {span.run for span in spans if span.origin == "caller"} & self._joining.keys():
            item = self._joining.pop(run)
            own = (span for span in spans if (span.run, span.origin) == (run, "caller"))
            raws = [await self._body(body) or b"" for span in own for body in span.bodies]
            record = committed.run_input(run, raws).decode(errors="replace")
            if not replace(item, record=record).matches(self._salted):
                message = "The messages that its input became differ from that input."
                self._result.fail("altered", self._subject(item), message)

    def _subject(self, item: Item) -> str:
        if item.kind == "messages":
            return ids.message_id(self.id, item.subject)
        if item.kind == "input":
            return ids.run_id(self.id, item.subject)
        is_call = item.kind in ("request", "response", "unknown")
        return ids.call_id(self.id, item.subject) if is_call else self.name

    async def _check_content(self, record: Record) -> None:
        if type(record) is MessagesRecord:
            pairs = zip(record.bodies, record.sha256, strict=True)
            for number, (body, digest) in enumerate(pairs, record.first):
                if self._hashed.get(body) != digest:
                    await self._check_body(ids.message_id(self.id, number), body, digest)
        elif type(record) is ResponseRecord:
            outcome, sha256 = record.outcome, record.sha256
            if outcome and sha256 is not None and self._hashed.get(outcome.body) != sha256:
                await self._check_body(ids.call_id(self.id, record.number), outcome.body, sha256)
        elif (
            type(record) is RequestRecord and await self._digests.of(record.recipe) != record.sha256
        ):
            message = "Rebuilt, its request differs from the digest taken when it was sent."
            self._result.fail("request", ids.call_id(self.id, record.number), message)

    async def _check_body(self, subject: str, number: int, digest: str) -> None:
        raw = await self._body(number)
        if raw is None:
            self._result.fail("missing", subject, _GONE)
        elif hashlib.sha256(raw).hexdigest() != digest:
            self._result.fail("altered", subject, "Its content differs from what was recorded.")


def _noun(item: Item) -> str:
    return _NOUNS.get(item.kind, "A record").format(item.subject)


def check_journal_event(event: JournalEvent, result: Verification) -> bool:
    """Check one journal event without the rest of its chain. Returns whether it is sound."""
    result.events += 1
    salted = Committer(bytes.fromhex(event.salt))
    is_sound = event.is_intact() and all(item.matches(salted) for item in event.entries)
    if not is_sound:
        result.fail("altered", f"journal entry {event.seq}", "It differs from what was recorded.")
    return is_sound
