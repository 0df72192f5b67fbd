"""Claims on tool calls, the run that waits for them, feedback and approvals."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"

_FIND_WAITING = """
UPDATE conversations SET waiting_run = runs
WHERE erased_at IS NULL AND EXISTS (
    SELECT 1 FROM runs JOIN spans ON spans.conversation = runs.conversation
    WHERE runs.conversation = conversations.id AND runs.number = conversations.runs
    AND runs.status = 'requires_action' AND spans.last = conversations.head
    AND spans.run = runs.number AND spans.origin = 'model'
)
"""
# Nothing says whether a program had begun those calls, so each gets a claim that has lapsed.
_MARK_UNCERTAIN = """
INSERT INTO tool_claims (conversation, token, expires_at, message, tip, seconds)
SELECT id, 0, 0, head, head, 0 FROM conversations WHERE waiting_run <> 0
"""


def _columns(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False, autoincrement=False) for name in names]


def upgrade() -> None:
    for name in ("waiting_run", "needs_approval", "reactions"):
        column = sa.Column(name, sa.Integer, nullable=False, server_default="0")
        op.add_column("conversations", column)
    is_waiting = sa.text("waiting_run <> 0")
    op.create_index(
        "conversations_waiting",
        "conversations",
        ["tenant"],
        postgresql_where=is_waiting,
        sqlite_where=is_waiting,
    )
    op.create_table(
        "tool_claims",
        *_columns(sa.BigInteger, "conversation", "token", "expires_at"),
        *_columns(sa.Integer, "message", "tip", "seconds"),
        sa.PrimaryKeyConstraint("conversation", "message", name="tool_claims_key"),
    )
    op.create_table(
        "reactions",
        *_columns(sa.BigInteger, "conversation", "created_at"),
        *_columns(sa.Integer, "number", "message", "call"),
        *_columns(sa.String, "kind", "verdict"),
        *_columns(sa.LargeBinary, "data"),
        sa.PrimaryKeyConstraint("conversation", "number", name="reactions_key"),
    )
    op.execute(_FIND_WAITING)
    op.execute(_MARK_UNCERTAIN)
