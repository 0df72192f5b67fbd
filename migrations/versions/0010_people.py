"""People who sign in to the console, and keys that expire."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("api_keys", sa.Column("expires_at", sa.BigInteger))
    op.create_table(
        "people",
        sa.Column("id", sa.String, nullable=False),
        sa.Column("tenant", sa.BigInteger, nullable=False),
        sa.Column("key_id", sa.BigInteger, nullable=False),
        sa.Column("signed_in_at", sa.BigInteger, nullable=False),
        sa.Column("role", sa.String, nullable=False),
        sa.Column("identity", sa.String, nullable=False),
        sa.Column("subject", sa.LargeBinary, nullable=False),
        sa.Column("name", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("id", name="people_key"),
    )
    op.create_index("people_by_identity", "people", ["tenant", "identity"], unique=True)
    op.drop_table("sessions")  # Everybody signs in again.
    op.create_table(
        "sessions",
        sa.Column("digest", sa.LargeBinary, nullable=False),
        sa.Column("expires_at", sa.BigInteger, nullable=False),
        sa.Column("actor", sa.String, nullable=False),
        sa.Column("rules", sa.String, nullable=False),
        sa.PrimaryKeyConstraint("digest", name="sessions_key"),
    )
