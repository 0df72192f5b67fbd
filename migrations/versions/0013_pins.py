"""Pins."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    for name in ("pin_versions", "lost_pins"):
        column = sa.Column(name, sa.Integer, nullable=False, server_default="0")
        op.add_column("conversations", column)
    numbers = ("version", "number", "is_current", "is_active", "message")
    op.create_table(
        "pins",
        sa.Column("conversation", sa.BigInteger, nullable=False, autoincrement=False),
        *(sa.Column(name, sa.Integer, nullable=False, autoincrement=False) for name in numbers),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("conversation", "version", name="pins_key"),
    )
