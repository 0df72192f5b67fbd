"""Sessions of Claude Code and the Agent SDK."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    counts = ("entries", "placed", "calls_read", "summarised")
    values = ("project", "session", "subpath", "summary", "tip")
    op.create_table(
        "agent_sessions",
        sa.Column("conversation", sa.BigInteger, nullable=False, autoincrement=False),
        sa.Column("tenant", sa.BigInteger, nullable=False),
        sa.Column("updated_at", sa.BigInteger, nullable=False),
        sa.Column("due_at", sa.BigInteger),
        *(sa.Column(name, sa.Integer, nullable=False) for name in counts),
        *(sa.Column(name, sa.LargeBinary, nullable=False) for name in values),
        sa.Column("project_hash", sa.String, nullable=False),
        sa.Column("session_hash", sa.String, nullable=False),
        sa.PrimaryKeyConstraint("conversation", name="agent_sessions_key"),
    )
    by_project = ["tenant", "project_hash", "conversation"]
    op.create_index("agent_sessions_by_project", "agent_sessions", by_project)
    op.create_index("agent_sessions_by_session", "agent_sessions", ["tenant", "session_hash"])
    due = sa.text("due_at IS NOT NULL")
    op.create_index(
        "agent_sessions_due", "agent_sessions", ["due_at"], postgresql_where=due, sqlite_where=due
    )
    op.create_table(
        "entry_batches",
        sa.Column("conversation", sa.BigInteger, nullable=False, autoincrement=False),
        sa.Column("last", sa.Integer, nullable=False),
        sa.Column("first", sa.Integer, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("conversation", "last", name="entry_batches_key"),
    )
    op.create_table(
        "entry_marks",
        sa.Column("conversation", sa.BigInteger, nullable=False, autoincrement=False),
        sa.Column("digest", sa.BigInteger, nullable=False, autoincrement=False),
        sa.Column("position", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("conversation", "digest", name="entry_marks_key"),
    )
