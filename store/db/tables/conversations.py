"""A conversation: its settings, its tree of messages, its runs and its calls.

Everything within a conversation is numbered from 1 by the counters on its row, and written under
that row's `revision`.
"""

import sqlalchemy as sa
from sqlmodel import SQLModel

from store.context.requests.recipe import REPLAY
from store.db.erasure_rules import ErasureRule
from store.db.tables.base import big, check, encrypted, encrypted_text, hashed, key, partial_index
from store.db.tables.usage import Amounts

# Stored as no bytes, so this text must stay as it is even if the defaults change.
_USUAL_OPTIONS = (
    b'{"auto_compact":true,"auto_cache":true,"keep_last_turns":0,"note_after_summary":null,'
    b'"preserve":[],"on_thinking_mismatch":"drop","memory":null,"recall":false}'
)

# The sources of side calls, which OnRecord makes beside a conversation and not as a turn of it.
SIDE_SOURCES = (REPLAY, "title")


class Conversation(SQLModel, table=True):
    __tablename__ = "conversations"
    __erasure__ = ErasureRule(
        stays="Erasure empties it, and destroys its key.", plain="source model chain"
    )
    __table_args__ = (
        check(
            "conversations_erased_are_empty",
            'erased_at IS NULL OR length(salt) + length("user") + length(name) + length(title) = 0',
        ),
        check("conversations_leased_are_due", "lease = 0 OR due_at IS NOT NULL"),
        # The columns after `id` let a filter that seldom holds be tested without reading rows.
        sa.Index(
            "conversations_by_recency",
            *("tenant", "updated_at", "id", "created_at", "hidden_at", "model"),
            *("cleared_calls", "compacted_calls", "uncertain_calls"),
        ),
        partial_index(
            "conversations_by_cost", "tenant", "cost_mills", "cost", "id", where="calls > 0"
        ),
        partial_index(
            "conversations_by_user",
            "tenant",
            "user_hash",
            "updated_at",
            "id",
            where="user_hash <> ''",
        ),
        partial_index(
            "conversations_by_name",
            "tenant",
            "user_hash",
            "name_hash",
            where="name_hash <> ''",
            unique=True,
        ),
        partial_index("conversations_by_origin", "forked_from", where="forked_from <> 0"),
        partial_index("conversations_by_parent", "parent", where="parent <> 0"),
        partial_index("conversations_waiting", "tenant", where="waiting_run <> 0"),
        partial_index(
            "conversations_with_lost_pins", "tenant", "updated_at", "id", where="lost_pins > 0"
        ),
        partial_index("conversations_due", "due_at", where="due_at IS NOT NULL"),
    )

    id: int = big(key=True)
    tenant: int = big()
    revision: int = big(0)
    created_at: int = big()
    updated_at: int = big()
    imported_at: int | None = big(None)  # When it was stored, where `created_at` is a log's.
    hidden_at: int | None = big(None)
    erased_at: int | None = big(None)
    due_at: int | None = big(None)  # When a worker should take it: at once, or when a lease ends.
    lease: int = big(0)  # The token of the worker that holds it.
    forked_from: int = big(0)
    parent: int = big(0)
    cost_mills: int = big(0)
    cost: int = big(0)  # What is left over, always less than a mill.
    lapses: int = 0  # Leases that ran out under the present run.
    forked_at: int = 0  # The message of the origin at which the fork was made.
    has_children: int = 0  # Spares the others a query. Holds and erasure do not rely on it.
    waiting_run: int = 0  # The run whose tool calls wait for results at the head.
    needs_approval: int = 0  # Whether one of those calls waits for the user first.
    reactions: int = 0
    head: int = 0
    length: int = 0  # Of the transcript.
    settings: int = 0
    messages: int = 0
    bodies: int = 0
    runs: int = 0
    calls: int = 0
    side_calls: int = 0  # Those at the end of `calls`, since the last that was a turn's.
    events: int = 0
    cleared_calls: int = 0
    compacted_calls: int = 0
    uncertain_calls: int = 0
    simulated_calls: int = 0
    pin_versions: int = 0
    lost_pins: int = 0
    source: str = "native"
    model: str = ""
    user: str = encrypted_text("", under="id")
    user_hash: str = hashed(of="user")
    name: str = encrypted_text(
        "", under="id"
    )  # The caller's own name for it, given to the gateway.
    name_hash: str = hashed(of="name")
    title: str = encrypted_text("", under="id")
    labels: bytes = encrypted(
        b"{}", under="id", empty=b"{}"
    )  # Its `metadata`, a name that SQLAlchemy reserves.
    salt: bytes = encrypted(under="id")
    chain: bytes


class EarlierDetails(SQLModel, table=True):
    """The title, metadata and so on, as the ledger had them until `event` replaced them."""

    __tablename__ = "earlier_details"
    __erasure__ = ErasureRule(conversation="conversation")

    conversation: int = big(key=True)
    event: int = big(key=True)
    data: bytes = encrypted()  # Compressed.


class SettingsVersion(SQLModel, table=True):
    __tablename__ = "settings"
    __erasure__ = ErasureRule(conversation="conversation")

    conversation: int = big(key=True)
    created_at: int = big()
    version: int = key()
    prefix: int
    options: bytes = encrypted(empty=_USUAL_OPTIONS)
    data: bytes = encrypted()  # Compressed.


class Credentials(SQLModel, table=True):
    """The MCP tokens that a conversation's current settings have masked."""

    __tablename__ = "credentials"
    __erasure__ = ErasureRule(conversation="conversation")

    conversation: int = big(key=True)
    version: int = key()
    data: bytes = encrypted()  # Encrypted.


class Span(SQLModel, table=True):
    """Tree nodes `first` to `last`, each the child of the one before. `body` is the first one's."""

    __tablename__ = "spans"
    __erasure__ = ErasureRule(conversation="conversation", plain="origin note")
    __table_args__ = (
        check("spans_follow_their_parent", "parent < first AND first <= last"),
        partial_index("spans_that_fork", "conversation", "first", where="parent + 1 <> first"),
    )

    conversation: int = big(key=True)
    created_at: int = big()
    logged_at: int | None = big(None)  # When they were said, by the log that they came from.
    last: int = key()
    first: int
    parent: int
    depth: int
    body: int
    run: int = 0
    call: int = 0
    origin: str
    note: bytes


class Pack(SQLModel, table=True):
    """Bodies `first` to `last`, compressed together. Loose packs are later merged into larger."""

    __tablename__ = "packs"
    __erasure__ = ErasureRule(conversation="conversation", in_batches=True)
    __table_args__ = (
        partial_index("packs_loose", "conversation", "last", where="loose_since IS NOT NULL"),
    )

    conversation: int = big(key=True)
    loose_since: int | None = big(None)
    last: int = key()
    first: int
    shared_bytes: int = 0  # What its attachments add, which are stored as shared values.
    data: bytes = encrypted()


class RunRow(SQLModel, table=True):
    __tablename__ = "runs"
    __erasure__ = ErasureRule(conversation="conversation", plain="status")
    __table_args__ = (
        check("runs_open_until_ended", "(ended_at IS NULL) = (status IN ('queued', 'running'))"),
        partial_index("runs_open", "conversation", "number", where="ended_at IS NULL"),
        sa.Index("runs_by_time", "created_at", "conversation", "number"),
    )

    conversation: int = big(key=True)
    created_at: int = big()
    ended_at: int | None = big(None)
    number: int = key()
    status: str
    state: bytes = encrypted()


class RunInput(SQLModel, table=True):
    """Messages that wait on a run, and stay here if it never starts."""

    __tablename__ = "run_inputs"
    __erasure__ = ErasureRule(conversation="conversation")

    conversation: int = big(key=True)
    run: int = key()
    data: bytes = encrypted()


class Call(Amounts, table=True):
    __tablename__ = "calls"
    __erasure__ = ErasureRule(
        conversation="conversation",
        only="digest request outcome",
        in_batches=True,
        plain="source status model",
    )
    __table_args__ = (
        check("calls_running_have_a_deadline", "(deadline IS NOT NULL) = (status = 'running')"),
        partial_index("calls_in_flight", "deadline", where="deadline IS NOT NULL"),
        partial_index("calls_replayed", "conversation", "started_at", where=f"source = '{REPLAY}'"),
    )

    conversation: int = big(key=True)
    started_at: int = big()
    ended_at: int | None = big(None)
    deadline: int | None = big(None)  # With no outcome by then, it becomes `unknown`.
    number: int = key()
    run: int = 0
    settings: int = 0
    parent: int  # The last message of the transcript that it answers.
    reply: int = 0
    max_tokens: int = 0  # The part of `estimated_tokens` that is output, while it is in flight.
    context_tokens: int = 0
    cleared: int = 0
    compacted: int = 0
    uncertain: int = 0
    source: str
    status: str
    model: str
    # Erasure empties these three. The last two are stored as changes from an earlier call's.
    digest: bytes | None = encrypted(None)
    request: bytes | None = encrypted(None)
    outcome: bytes | None = encrypted(None)


class Label(SQLModel, table=True):
    __tablename__ = "labels"
    __erasure__ = ErasureRule(conversation="conversation")
    __table_args__ = (sa.Index("labels_by_digest", "digest", "conversation"),)

    conversation: int = big(key=True)
    digest: int = big(key=True)  # Of the tenant, one key and its value.
