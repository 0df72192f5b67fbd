"""Parent and child conversations."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    for name, kind in (("parent", sa.BigInteger()), ("has_children", sa.Integer())):
        op.add_column("conversations", sa.Column(name, kind, nullable=False, server_default="0"))
    is_child = sa.text("parent <> 0")
    op.create_index(
        "conversations_by_parent",
        "conversations",
        ["parent"],
        postgresql_where=is_child,
        sqlite_where=is_child,
    )
