"""What the second format adds to the schema. Each step is one function."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _credentials()
    _memory_by_writer()


def _memory_by_writer() -> None:
    op.create_index("memory_versions_by_writer", "memory_versions", ["writer", "number"])


def _credentials() -> None:
    op.create_table(
        "credentials",
        sa.Column("conversation", sa.BigInteger, nullable=False, autoincrement=False),
        sa.Column("version", sa.Integer, nullable=False, autoincrement=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("conversation", "version", name="credentials_key"),
    )
    op.add_column("user_tokens", sa.Column("credentials", sa.LargeBinary))
