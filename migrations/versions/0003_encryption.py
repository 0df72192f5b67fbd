"""Encryption at rest. `store.upgrades` then encrypts the rows that are there."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

# Columns of text that become encrypted bytes.
_TEXT = {
    "conversations": ("user", "name", "title"),
    "journal": ("user",),
    "holds": ("user", "name", "reason"),
    "user_tokens": ("user",),
    "memory_texts": ("path",),
}
_HASHES = {
    "conversations": ("user_hash", "name_hash"),
    "journal": ("user_hash",),
    "holds": ("user_hash",),
    "user_tokens": ("user_hash",),
}
_OWN_KEYS = ("journal", "holds", "user_tokens")
_CHECKS = {
    "conversations": {
        "conversations_erased_are_empty": (
            'erased_at IS NULL OR length(salt) + length("user") + length(name) + length(title) = 0'
        ),
        "conversations_leased_are_due": "lease = 0 OR due_at IS NOT NULL",
    },
    "holds": {"holds_have_one_scope": "conversation = 0 OR user_hash = ''"},
}
_RENAMED = {
    "journal": "journal_entries",
    "trees": "tree_heads",
    "reservations": "chain_reservations",
    "measuring_turns": "measuring_schedule",
    "idempotency": "idempotency_keys",
    "console_sessions": "sessions",
    "user_tokens": "tokens",
}
_HAS_USER = "user_hash <> ''"
_INDEXES = {
    "conversations_by_user": ("conversations", "tenant user_hash updated_at id", _HAS_USER),
    "conversations_by_name": ("conversations", "tenant user_hash name_hash", "name_hash <> ''"),
    "journal_by_user": ("journal", "tenant user_hash", _HAS_USER),
    "holds_in_force": ("holds", "tenant conversation user_hash", "released_at IS NULL"),
}


def upgrade() -> None:
    _data_keys()
    _encrypted_columns()
    _shared_values()
    _keyed_hashes()
    _erasure_by_key()
    _shut_out_first_release()  # Last, since the others use the old names.


def _data_keys() -> None:
    op.create_table(
        "data_keys",
        sa.Column("id", sa.BigInteger, nullable=False, autoincrement=False),
        sa.Column("key", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("id", name="data_keys_key"),
    )


def _encrypted_columns() -> None:
    if op.get_bind().dialect.name == "sqlite":
        op.execute("PRAGMA ignore_check_constraints = ON")
    for name, (table, _, _) in _INDEXES.items():
        op.drop_index(name, table)
    for table, names in _TEXT.items():
        with op.batch_alter_table(table) as batch:
            for name in names:
                using = f"convert_to(\"{name}\", 'UTF8')"
                batch.alter_column(name, type_=sa.LargeBinary, postgresql_using=using)
            for name in _HASHES.get(table, ()):
                batch.add_column(sa.Column(name, sa.String, nullable=False, server_default=""))
            if table in _OWN_KEYS:
                key = sa.Column("key_id", sa.BigInteger, nullable=False, server_default="0")
                batch.add_column(key)
            for name, condition in _CHECKS.get(table, {}).items():
                batch.create_check_constraint(name, condition, postgresql_not_valid=True)
    for name, (table, columns, condition) in _INDEXES.items():
        where: dict[str, Any] = {
            "postgresql_where": sa.text(condition),
            "sqlite_where": sa.text(condition),
        }
        op.create_index(name, table, columns.split(), unique=name.endswith("_name"), **where)


def _keyed_hashes() -> None:
    """Empty the indexes, which are then rebuilt, and make idempotency's digests text to hash."""
    is_sqlite = op.get_bind().dialect.name == "sqlite"
    for table in ("search_terms", "labels"):
        op.execute(f"DELETE FROM {table}" if is_sqlite else f"TRUNCATE {table}")
    if is_sqlite:
        op.execute("INSERT INTO search_index (search_index) VALUES ('delete-all')")
        op.execute(
            "UPDATE idempotency SET key = tenant || ' ' || lower(hex(key)),"
            " request = tenant || ' ' || lower(hex(request))"
        )
    with op.batch_alter_table("idempotency") as batch:
        for name in ("key", "request"):
            using = f"tenant || ' ' || encode({name}, 'hex')"
            batch.alter_column(name, type_=sa.String, postgresql_using=using)
        batch.add_column(sa.Column("key_id", sa.BigInteger, nullable=False, server_default="0"))


def _erasure_by_key() -> None:
    op.execute("ALTER TABLE sweeps RENAME COLUMN is_scrubbed TO stage")
    op.execute("CREATE INDEX sweeps_with_rows ON sweeps (erased) WHERE stage = 0")
    if op.get_bind().dialect.name != "sqlite":
        return
    # A new key takes the row of a destroyed one. Both ids must need all eight bytes, or the row
    # would change its size and SQLite would move its neighbours.
    is_free = f"key = zeroblob(68) AND id >= {2**47}"
    free = f"SELECT rowid FROM data_keys INDEXED BY data_keys_destroyed WHERE {is_free} LIMIT 1"
    op.execute(f"CREATE INDEX data_keys_destroyed ON data_keys (id) WHERE {is_free}")
    op.execute(
        f"CREATE TRIGGER data_keys_reuse BEFORE INSERT ON data_keys WHEN new.id >= {2**47}"
        f" AND EXISTS ({free}) AND NOT EXISTS (SELECT 1 FROM data_keys WHERE id = new.id) BEGIN"
        f" UPDATE data_keys SET id = new.id, key = new.key WHERE rowid = ({free});"
        " SELECT RAISE(IGNORE); END"
    )


def _shared_values() -> None:
    op.create_table(
        "shared_values",
        sa.Column("key_id", sa.BigInteger, nullable=False),
        sa.Column("digest", sa.LargeBinary, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("digest", name="shared_values_key"),
    )
    used = sa.ForeignKeyConstraint(["digest"], ["shared_values.digest"], "shared_references_value")
    for table, constraints in (("shared_references", [used]), ("shared_releases", [])):
        op.create_table(
            table,
            sa.Column("owner", sa.BigInteger, nullable=False, autoincrement=False),
            sa.Column("digest", sa.LargeBinary, nullable=False),
            sa.PrimaryKeyConstraint("owner", "digest", name=f"{table}_key"),
            *constraints,
        )
    op.create_index("shared_references_by_value", "shared_references", ["digest"])
    op.add_column(
        "packs", sa.Column("shared_bytes", sa.Integer, nullable=False, server_default="0")
    )


def _shut_out_first_release() -> None:
    """Make every write of a 0.1.0 process fail, since one that still ran would store plain text.

    Each of its batches names a conversation's `version`, `is_scrubbed`, or one of these tables.
    """
    op.execute("ALTER TABLE conversations RENAME COLUMN version TO revision")
    for old, new in _RENAMED.items():
        op.rename_table(old, new)
