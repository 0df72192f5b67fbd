"""What the feed of events needs beside the ledger, and webhooks."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def _column(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, autoincrement=False)


def upgrade() -> None:
    op.add_column("events", sa.Column("announced", sa.LargeBinary))
    op.add_column(
        "tree_heads", sa.Column("has_feed", sa.Integer, nullable=False, server_default="0")
    )
    op.create_table(
        "feed_checkpoints",
        *(_column(name, sa.BigInteger) for name in ("tenant", "size", "signed_at")),
        _column("note", sa.String),
        sa.PrimaryKeyConstraint("tenant", "size", name="feed_checkpoints_key"),
    )
    numbers = ("tenant", "id", "created_at", "next_leaf", "leased_until")
    op.create_table(
        "webhooks",
        *(_column(name, sa.BigInteger) for name in numbers),
        *(sa.Column(name, sa.BigInteger) for name in ("due_at", "delivered_at", "failing_since")),
        _column("failures", sa.Integer),
        *(_column(name, sa.String) for name in ("origin", "types", "after", "last_error")),
        *(_column(name, sa.LargeBinary) for name in ("url", "secret")),
        sa.PrimaryKeyConstraint("tenant", "id", name="webhooks_key"),
    )
