"""Indexes for a tenant's lists of runs, feedback and conversations that lost a pin."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.create_index("runs_by_time", "runs", ["created_at", "conversation", "number"])
    columns = ["created_at", "conversation", "number", "kind", "verdict"]
    op.create_index("reactions_by_time", "reactions", columns)
    has_lost = sa.text("lost_pins > 0")
    op.create_index(
        "conversations_with_lost_pins",
        "conversations",
        ["tenant", "updated_at", "id"],
        postgresql_where=has_lost,
        sqlite_where=has_lost,
    )
