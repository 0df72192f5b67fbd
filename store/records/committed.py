"""The exact bytes that the ledger commits to, for each kind of record.

Writing and verifying both build them here from the stored rows. They are a stored format, described
in docs/reference/bundle-format.md: a change here makes every earlier commitment fail.
"""

import hashlib
from collections.abc import Iterable, Sequence
from operator import attrgetter

import msgspec
from sqlmodel import SQLModel

from store.context.wire import Json, encode
from store.db.statements import new
from store.db.tables.conversations import Call, Conversation, SettingsVersion, Span
from store.db.tables.ledger import Event, JournalEntry
from store.db.tables.memory import MemoryText, MemoryVersion
from store.db.tables.tenants import Tenant
from store.db.tables.usage import Amounts
from store.ledger import chain
from store.ledger.chain import Entry
from store.records.spans import bodies, decode_note

DETAILS = ("created_at", "source", "user", "name", "title", "hidden_at", "forked_from", "forked_at")
_all_details = attrgetter("labels", "parent", "imported_at", *DETAILS)
_SPAN = ("first", "last", "parent", "depth", "run", "call", "origin", "created_at")
_REQUEST = ("number", "started_at", "source", "run", "settings", "parent", "model")
_ENDED = ("number", "status", "ended_at", "reply", "context_tokens", "cleared", "compacted")
_RESPONSE = (*_ENDED, "uncertain", *Amounts.model_fields)

encode_entries = msgspec.msgpack.Encoder().encode
decode_entries = msgspec.msgpack.Decoder(list[Entry]).decode


def details(row: Conversation) -> bytes:
    parent = {"parent": row.parent} if row.parent else {}
    imported = {"imported_at": row.imported_at} if row.imported_at else {}
    return encode(_pick(row, DETAILS) | {"metadata": msgspec.Raw(row.labels)} | parent | imported)


def details_differ(row: Conversation, before: Conversation) -> bool:
    return bool(_all_details(row) != _all_details(before))


def settings(row: SettingsVersion, raw: bytes) -> bytes:
    parts = {"options": msgspec.Raw(row.options), "settings": msgspec.Raw(raw)}
    return encode(_pick(row, ("version", "prefix", "created_at")) | parts)


def messages(span: Span, raws: Iterable[bytes]) -> bytes:
    return messages_by_digest(span, [sha256(raw) for raw in raws])


def messages_by_digest(span: Span, digests: list[str]) -> bytes:
    note = decode_note(span.note)
    parts = {
        "ending": _nonempty_fields(note.ending),
        "covers": note.covers,
        "trail": _nonempty_fields(note.branch_state),  # The stored name of the branch state.
    }
    if span.logged_at:
        parts["logged_at"] = span.logged_at
    return encode(_pick(span, _SPAN) | parts | {"bodies": bodies_of(span), "sha256": digests})


def bodies_of(span: Span) -> list[int]:
    return bodies(span.body, span.last - span.first + 1, span.note)


def request(call: Call, recipe: bytes) -> bytes:
    digest = (call.digest or b"").hex()
    return encode(_pick(call, _REQUEST) | {"sha256": digest, "recipe": msgspec.Raw(recipe)})


def response(call: Call, outcome: bytes | None, body: bytes | None) -> bytes:
    """A call's response record. `outcome` is None if it was given up, or ended after erasure."""
    return response_by_digest(call, outcome, sha256(body) if body else None)


def response_by_digest(call: Call, outcome: bytes | None, digest: str | None) -> bytes:
    parts = {"sha256": digest, "outcome": outcome and msgspec.Raw(outcome)}
    return encode(_pick(call, _RESPONSE) | parts)


def run_input(run: int, raws: Iterable[bytes]) -> bytes:
    return b'{"run":%d,"messages":[%b]}' % (run, b",".join(raws))


def memory_write(version: MemoryVersion, typed: MemoryText | None) -> dict[str, bytes]:
    """The records of one write, by kind. Without `typed`: what outlives its writer's erasure."""
    pieces = version.pieces and msgspec.msgpack.decode(version.pieces)
    fields = {"version": version.number, "pieces": pieces}
    fields |= _pick(version, ("file", "created_at", "command"))
    apart = {}
    if typed:
        fields |= {"user": str(version.user), "text": typed.text.decode()}
        # Deleting or renaming a directory names files that other conversations have named, so a
        # bundle must be able to leave the path out.
        if version.user and version.command in ("delete", "rename"):
            apart["memory_path"] = encode(_pick(typed, ("file", "path")))
        else:
            fields["path"] = typed.path
    return {"memory" if version.conversation else "user_memory": encode(fields), **apart}


def erasure(row: Conversation) -> bytes:
    return encode({"erased_at": row.erased_at})


def journal(entry: JournalEntry) -> bytes:
    parts = {"detail": msgspec.Raw(entry.detail)}
    return encode(_pick(entry, ("at", "actor", "conversation", "user")) | parts)


def next_event(
    owner: Conversation | Tenant,
    tenant: int,
    at: int,
    actor: str,
    entries: Sequence[Entry],
    head: int = 0,
) -> Event:
    """Make the next event of a conversation's or tenant's chain, and advance the owner's row."""
    owner.events += 1
    text = chain.event_text(owner.id, owner.events, at, actor, head, owner.chain, entries)
    owner.chain = chain.event_hash(text)
    return new(
        Event,
        chain=owner.id,
        seq=owner.events,
        tenant=tenant,
        at=at,
        head=head,
        actor=actor,
        entries=encode_entries(entries),
        hash=owner.chain,
    )


def _pick(row: SQLModel, names: tuple[str, ...]) -> Json:
    return {name: getattr(row, name) for name in names}


def _nonempty_fields(struct: msgspec.Struct) -> Json:
    """A struct's non-empty fields, so that a field added later changes no earlier record."""
    return {name: value for name, value in msgspec.structs.asdict(struct).items() if value}


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
