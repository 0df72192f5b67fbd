"""Files of the Files API, the conversations that refer to them, and the owners of containers."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

_INDEXES = (
    ("files_by_id", ["file_hash", "tenant"], "file_hash <> ''", True),
    ("files_by_user", ["tenant", "user_hash"], "user_hash <> ''", False),
    ("files_due", ["due_at"], "due_at IS NOT NULL", False),
)


def upgrade() -> None:
    texts = ("state", "upstream", "workspace", "file_id", "file_hash", "user_hash")
    op.create_table(
        "files",
        sa.Column("key_id", sa.BigInteger, nullable=False, autoincrement=False),
        *(
            sa.Column(name, sa.BigInteger, nullable=False)
            for name in ("tenant", "created_at", "seq", "uses")
        ),
        sa.Column("due_at", sa.BigInteger),
        sa.Column("keep", sa.Integer, nullable=False),
        *(sa.Column(name, sa.String, nullable=False) for name in texts),
        *(sa.Column(name, sa.LargeBinary, nullable=False) for name in ("user", "detail", "parts")),
        sa.PrimaryKeyConstraint("key_id", name="files_key"),
    )
    for name, columns, condition, unique in _INDEXES:
        where = sa.text(condition)
        op.create_index(
            name, "files", columns, unique=unique, postgresql_where=where, sqlite_where=where
        )
    op.create_index("files_by_age", "files", ["tenant", "state", "created_at", "key_id"])
    op.create_table(
        "file_uses",
        sa.Column("conversation", sa.BigInteger, nullable=False, autoincrement=False),
        sa.Column("file_hash", sa.String, nullable=False),
        sa.PrimaryKeyConstraint("conversation", "file_hash", name="file_uses_key"),
    )
    op.create_index("file_uses_by_file", "file_uses", ["file_hash"])
    op.create_table(
        "container_owners",
        sa.Column("id_hash", sa.String, nullable=False),
        sa.Column("tenant", sa.BigInteger, nullable=False, autoincrement=False),
        sa.PrimaryKeyConstraint("id_hash", "tenant", name="container_owners_key"),
    )
