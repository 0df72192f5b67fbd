"""Parent and child conversations, and the aliases of users."""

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
    op.create_table(
        "user_aliases",
        sa.Column("tenant", sa.BigInteger, nullable=False, autoincrement=False),
        sa.Column("alias", sa.String, nullable=False),
        sa.Column("user", sa.String, nullable=False),
        sa.PrimaryKeyConstraint("tenant", "alias", name="user_aliases_key"),
    )
    op.create_index("user_aliases_by_user", "user_aliases", ["tenant", "user"])
