"""The initial schema."""

from functools import partial
from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0001"
down_revision = None

_OWN_STATEMENTS = {
    "postgresql": (
        # GIN's list of pending entries is several times their final size, and slows each search.
        "CREATE INDEX search_index ON search_terms USING gin (terms) WITH (fastupdate = off)",
        # Packs are compressed already, and a small one is cheapest where it is, in its row.
        "ALTER TABLE packs ALTER data SET STORAGE EXTERNAL, SET (toast_tuple_target = 8160)",
    ),
    "sqlite": (
        (
            "CREATE VIRTUAL TABLE search_index USING fts5(terms, content = search_terms,"
            " content_rowid = id, tokenize = ascii, detail = none, columnsize = 0)"
        ),
        "INSERT INTO search_index (search_index, rank) VALUES ('usermerge', 2)",
        (
            "CREATE TRIGGER search_terms_added AFTER INSERT ON search_terms BEGIN"
            " INSERT INTO search_index (rowid, terms) VALUES (new.id, new.terms); END"
        ),
        (
            "CREATE TRIGGER search_terms_deleted AFTER DELETE ON search_terms BEGIN"
            " INSERT INTO search_index (search_index, rowid, terms)"
            " VALUES ('delete', old.id, old.terms); END"
        ),
    ),
}


def _columns(kind: Any, *names: str, nullable: bool = False) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=nullable, autoincrement=False) for name in names]


_big = partial(_columns, sa.BigInteger)
_int = partial(_columns, sa.Integer)
_text = partial(_columns, sa.String)
_bytes = partial(_columns, sa.LargeBinary)


def _where(condition: str) -> dict[str, Any]:
    return {"postgresql_where": sa.text(condition), "sqlite_where": sa.text(condition)}


def upgrade() -> None:
    op.create_table(
        "api_keys",
        *_text("id"),
        *_big("tenant", "created_at"),
        *_big("revoked_at", nullable=True),
        *_text("role", "name"),
        *_bytes("digest"),
        sa.PrimaryKeyConstraint("id", name="api_keys_key"),
        sa.UniqueConstraint("digest", name="api_keys_digest_unique"),
    )
    op.create_index("api_keys_by_tenant", "api_keys", ["tenant"])
    op.create_table(
        "calls",
        *_big("cost", "top_level_cost"),
        *_big("compaction_cost", "estimate"),
        *_big("estimated_tokens", "input_tokens"),
        *_big("output_tokens", "cache_creation_input_tokens"),
        *_big("cache_read_input_tokens", "top_level_tokens"),
        *_int("lower_bounds", "simulated"),
        *_big("conversation", "started_at"),
        *_big("ended_at", nullable=True),
        *_big("deadline", nullable=True),
        *_int("number", "run"),
        *_int("settings", "parent"),
        *_int("reply", "context_tokens"),
        *_int("cleared", "compacted", "uncertain"),
        *_text("source", "status", "model"),
        *_bytes("digest", nullable=True),
        *_bytes("request", nullable=True),
        *_bytes("outcome", nullable=True),
        sa.PrimaryKeyConstraint("conversation", "number", name="calls_key"),
    )
    op.create_index("calls_in_flight", "calls", ["deadline"], **_where("deadline IS NOT NULL"))
    op.create_table(
        "conversations",
        *_big("id", "tenant"),
        *_big("version", "created_at", "updated_at"),
        *_big("hidden_at", nullable=True),
        *_big("erased_at", nullable=True),
        *_big("due_at", nullable=True),
        *_big("lease", "forked_from", "cost"),
        *_int("lapses", "forked_at"),
        *_int("head", "length"),
        *_int("settings", "messages"),
        *_int("bodies", "runs"),
        *_int("calls", "events"),
        *_int("cleared_calls", "compacted_calls"),
        *_int("uncertain_calls", "simulated_calls"),
        *_text("source", "model"),
        *_text("user", "name", "title"),
        *_bytes("labels", "salt", "chain"),
        sa.PrimaryKeyConstraint("id", name="conversations_key"),
    )
    op.create_index(
        "conversations_by_cost",
        "conversations",
        ["tenant", "cost", "id", "created_at", "updated_at"],
        **_where("calls > 0"),
    )
    op.create_index(
        "conversations_by_name",
        "conversations",
        ["tenant", "user", "name"],
        unique=True,
        **_where("name <> ''"),
    )
    op.create_index(
        "conversations_by_origin", "conversations", ["forked_from"], **_where("forked_from <> 0")
    )
    op.create_index(
        "conversations_by_recency",
        "conversations",
        [
            "tenant",
            "updated_at",
            "id",
            "created_at",
            "hidden_at",
            "model",
            "cleared_calls",
            "compacted_calls",
            "uncertain_calls",
        ],
    )
    op.create_index(
        "conversations_by_user",
        "conversations",
        ["tenant", "user", "updated_at", "id"],
        **_where("\"user\" <> ''"),
    )
    op.create_index(
        "conversations_due", "conversations", ["due_at"], **_where("due_at IS NOT NULL")
    )
    op.create_table(
        "console_sessions",
        *_bytes("digest"),
        *_big("expires_at"),
        *_text("api_key"),
        sa.PrimaryKeyConstraint("digest", name="console_sessions_key"),
    )
    op.create_table(
        "earlier_details",
        *_big("conversation", "event"),
        *_bytes("data"),
        sa.PrimaryKeyConstraint("conversation", "event", name="earlier_details_key"),
    )
    op.create_table(
        "events",
        *_big("chain", "seq"),
        *_big("tenant", "at"),
        *_big("leaf", nullable=True),
        *_int("head"),
        *_text("actor"),
        *_bytes("entries", "hash"),
        sa.PrimaryKeyConstraint("chain", "seq", name="events_key"),
    )
    op.create_index(
        "events_by_leaf", "events", ["tenant", "leaf"], unique=True, **_where("leaf IS NOT NULL")
    )
    op.create_index("events_unsealed", "events", ["tenant", "at"], **_where("leaf IS NULL"))
    op.create_table(
        "gates",
        *_big("tenant"),
        *_text("user", "kind"),
        *_int("shut"),
        *_big("admitted"),
        sa.PrimaryKeyConstraint("tenant", "user", "kind", "shut", name="gates_key"),
    )
    op.create_table(
        "holds",
        *_big("tenant", "seq", "placed_at"),
        *_big("released_at", nullable=True),
        *_big("conversation"),
        *_text("user", "name"),
        *_text("reason", "placed_by"),
        *_text("released_by", nullable=True),
        sa.PrimaryKeyConstraint("tenant", "seq", name="holds_key"),
    )
    op.create_index(
        "holds_by_conversation", "holds", ["conversation"], **_where("conversation <> 0")
    )
    op.create_index(
        "holds_in_force",
        "holds",
        ["tenant", "conversation", "user"],
        **_where("released_at IS NULL"),
    )
    op.create_table(
        "idempotency",
        *_big("tenant"),
        *_bytes("key"),
        *_big("created_at", "conversation"),
        *_text("user"),
        *_bytes("request", "result"),
        sa.PrimaryKeyConstraint("tenant", "key", name="idempotency_key"),
    )
    op.create_index("idempotency_by_age", "idempotency", ["created_at"])
    op.create_index(
        "idempotency_by_conversation",
        "idempotency",
        ["conversation"],
        **_where("conversation <> 0"),
    )
    op.create_table(
        "imported",
        *_big("conversation"),
        *_bytes("fingerprint"),
        sa.PrimaryKeyConstraint("fingerprint", name="imported_key"),
    )
    op.create_index("imported_by_conversation", "imported", ["conversation"])
    op.create_table(
        "instance", *_text("name", "value"), sa.PrimaryKeyConstraint("name", name="instance_key")
    )
    op.create_table(
        "journal",
        *_big("tenant", "seq"),
        *_big("at", "conversation"),
        *_text("kind", "actor", "user"),
        *_bytes("salt", "detail"),
        sa.PrimaryKeyConstraint("tenant", "seq", name="journal_key"),
    )
    op.create_index(
        "journal_by_conversation", "journal", ["conversation"], **_where("conversation <> 0")
    )
    op.create_index("journal_by_user", "journal", ["tenant", "user"], **_where("\"user\" <> ''"))
    op.create_table(
        "labels",
        *_big("conversation", "digest"),
        sa.PrimaryKeyConstraint("conversation", "digest", name="labels_key"),
    )
    op.create_index("labels_by_digest", "labels", ["digest", "conversation"])
    op.create_table(
        "measured_through",
        *_big("conversation"),
        *_int("call", "cleared"),
        sa.PrimaryKeyConstraint("conversation", name="measured_through_key"),
    )
    op.create_table(
        "measuring_turns",
        *_big("tenant", "due_at", "through_at"),
        sa.PrimaryKeyConstraint("tenant", name="measuring_turns_key"),
    )
    op.create_table(
        "memory_texts",
        *_big("tenant"),
        *_text("user"),
        *_big("owner"),
        *_int("number"),
        *_big("conversation"),
        *_int("file"),
        *_text("path"),
        *_bytes("text"),
        sa.PrimaryKeyConstraint("tenant", "user", "owner", "number", name="memory_texts_key"),
    )
    op.create_index("memory_texts_by_conversation", "memory_texts", ["conversation"])
    op.create_index("memory_texts_by_file", "memory_texts", ["tenant", "user", "owner", "file"])
    op.create_table(
        "memory_versions",
        *_big("tenant"),
        *_text("user"),
        *_big("conversation"),
        *_int("number"),
        *_big("writer", "created_at"),
        *_int("file", "is_current"),
        *_text("command"),
        *_bytes("pieces", nullable=True),
        sa.PrimaryKeyConstraint(
            "tenant", "user", "conversation", "number", name="memory_versions_key"
        ),
    )
    op.create_index(
        "memory_files",
        "memory_versions",
        ["tenant", "user", "conversation"],
        **_where("is_current = 1"),
    )
    op.create_index("memory_versions_by_conversation", "memory_versions", ["conversation"])
    op.create_table(
        "mentions",
        *_big("conversation", "seq"),
        sa.PrimaryKeyConstraint("conversation", "seq", name="mentions_key"),
    )
    op.create_table(
        "packs",
        *_big("conversation"),
        *_big("loose_since", nullable=True),
        *_int("last", "first"),
        *_bytes("data"),
        sa.PrimaryKeyConstraint("conversation", "last", name="packs_key"),
    )
    op.create_index(
        "packs_loose", "packs", ["conversation", "last"], **_where("loose_since IS NOT NULL")
    )
    op.create_table(
        "replies",
        *_big("conversation", "gist"),
        *_big("prompt", "signature"),
        *_big("thread", nullable=True),
        *_int("call"),
        sa.PrimaryKeyConstraint("conversation", "call", name="replies_key"),
    )
    op.create_index("replies_by_content", "replies", ["gist", "prompt", "signature"])
    op.create_index("replies_by_thread", "replies", ["thread"], **_where("thread IS NOT NULL"))
    op.create_table(
        "reservations",
        *_big("tenant", "until"),
        sa.PrimaryKeyConstraint("tenant", name="reservations_key"),
    )
    op.create_table(
        "run_inputs",
        *_big("conversation"),
        *_int("run"),
        *_bytes("data"),
        sa.PrimaryKeyConstraint("conversation", "run", name="run_inputs_key"),
    )
    op.create_table(
        "runs",
        *_big("conversation", "created_at"),
        *_big("ended_at", nullable=True),
        *_int("number"),
        *_text("status"),
        *_bytes("state"),
        sa.PrimaryKeyConstraint("conversation", "number", name="runs_key"),
    )
    op.create_index("runs_open", "runs", ["conversation", "number"], **_where("ended_at IS NULL"))
    op.create_table(
        "search_terms",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        *_big("conversation"),
        *_int("last", "first"),
        sa.Column(
            "terms", sa.Text().with_variant(postgresql.TSVECTOR(), "postgresql"), nullable=False
        ),
        sa.PrimaryKeyConstraint("id", name="search_terms_key"),
    )
    op.create_index("search_terms_by_pack", "search_terms", ["conversation", "last"])
    op.create_table(
        "settings",
        *_big("conversation", "created_at"),
        *_int("version", "prefix"),
        *_bytes("options", "data"),
        sa.PrimaryKeyConstraint("conversation", "version", name="settings_key"),
    )
    op.create_table(
        "spans",
        *_big("conversation", "created_at"),
        *_int("last", "first"),
        *_int("parent", "depth"),
        *_int("body", "run", "call"),
        *_text("origin"),
        *_bytes("note"),
        sa.PrimaryKeyConstraint("conversation", "last", name="spans_key"),
    )
    op.create_index(
        "spans_that_fork", "spans", ["conversation", "first"], **_where("parent + 1 <> first")
    )
    op.create_table(
        "sweeps",
        *_big("tenant", "seq", "erased"),
        *_int("first_day", "last_day", "is_scrubbed"),
        sa.PrimaryKeyConstraint("tenant", "seq", name="sweeps_key"),
    )
    op.create_table(
        "tallies",
        *_big("cost", "top_level_cost"),
        *_big("compaction_cost", "estimate"),
        *_big("estimated_tokens", "input_tokens"),
        *_big("output_tokens", "cache_creation_input_tokens"),
        *_big("cache_read_input_tokens", "top_level_tokens"),
        *_int("lower_bounds", "simulated"),
        *_big("tenant"),
        *_int("per_user"),
        *_text("user"),
        *_int("day"),
        *_text("model"),
        *_int("shard"),
        *_big("calls"),
        sa.PrimaryKeyConstraint(
            "tenant", "per_user", "user", "day", "model", "shard", name="tallies_key"
        ),
    )
    op.create_index("tallies_by_day", "tallies", ["tenant", "per_user", "day"])
    op.create_table(
        "tenants",
        *_big("id", "created_at"),
        *_text("name"),
        *_bytes("policy"),
        *_bytes("upstream_key", nullable=True),
        *_big("events"),
        *_bytes("chain"),
        sa.PrimaryKeyConstraint("id", name="tenants_key"),
        sa.UniqueConstraint("name", name="tenants_name_unique"),
    )
    op.create_table(
        "tiles",
        *_big("tenant", "number"),
        *_int("level"),
        *_bytes("hashes"),
        sa.PrimaryKeyConstraint("tenant", "number", "level", name="tiles_key"),
    )
    op.create_table(
        "trees",
        *_big("tenant", "signed_at"),
        *_text("note"),
        *_bytes("edge"),
        sa.PrimaryKeyConstraint("tenant", name="trees_key"),
    )
    op.create_table(
        "user_limits",
        *_big("tenant"),
        *_text("user"),
        *_bytes("limits"),
        sa.PrimaryKeyConstraint("tenant", "user", name="user_limits_key"),
    )
    op.create_table(
        "user_tokens",
        *_bytes("digest"),
        *_big("tenant", "expires_at"),
        *_int("keeps_settings"),
        *_text("user", "api_key"),
        *_bytes("options", "settings"),
        sa.PrimaryKeyConstraint("digest", name="user_tokens_key"),
    )
    op.create_index("user_tokens_by_expiry", "user_tokens", ["expires_at"])
    op.create_table(
        "views",
        *_big("conversation", "created_at", "event"),
        *_int("call", "version"),
        *_bytes("data"),
        sa.PrimaryKeyConstraint("conversation", "call", "version", name="views_key"),
    )
    for statement in _OWN_STATEMENTS[op.get_bind().dialect.name]:
        op.execute(statement)
