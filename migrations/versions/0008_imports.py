"""The two times of what is imported: when it was said, and when it was stored."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("conversations", sa.Column("imported_at", sa.BigInteger))
    op.add_column("spans", sa.Column("logged_at", sa.BigInteger))
