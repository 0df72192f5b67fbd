"""Console forms that have been sent, and an index of the changes to each tenant's policy."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "form_submissions",
        sa.Column("digest", sa.LargeBinary, nullable=False),
        sa.Column("expires_at", sa.BigInteger, nullable=False),
        sa.Column("answer", sa.LargeBinary),
        sa.PrimaryKeyConstraint("digest", name="form_submissions_key"),
    )
    of_policy = sa.text("kind = 'policy_changed'")
    op.create_index(
        "journal_of_policy",
        "journal_entries",
        ["tenant", "at"],
        postgresql_where=of_policy,
        sqlite_where=of_policy,
    )
