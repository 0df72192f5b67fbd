"""Side calls: how many end a conversation's calls, and an index of the replays."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    column = sa.Column("side_calls", sa.Integer, nullable=False, server_default="0")
    op.add_column("conversations", column)
    is_replay = sa.text("source = 'replay'")
    op.create_index(
        "calls_replayed",
        "calls",
        ["conversation", "started_at"],
        postgresql_where=is_replay,
        sqlite_where=is_replay,
    )
