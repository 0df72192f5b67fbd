"""What the second format adds to the schema. Each step is one function."""

import json
from datetime import date

import sqlalchemy as sa
from alembic import op

from store.upgrades import recount

revision = "0002"
down_revision = "0001"

_CHECKS = {
    "spans": {
        "spans_follow_their_parent": "parent < first AND first <= last",
    },
    "runs": {
        "runs_open_until_ended": "(ended_at IS NULL) = (status IN ('queued', 'running'))",
    },
    "calls": {
        "calls_running_have_a_deadline": "(deadline IS NOT NULL) = (status = 'running')",
    },
    "api_keys": {
        "api_keys_have_a_role": "role IN ('admin', 'app', 'auditor')",
    },
}


def upgrade() -> None:
    _max_tokens()
    _conversation_tallies()
    _credentials()
    _binding_refusals()
    _memory_by_writer()
    _disclosures()
    _checks()
    # No process is making these gateway calls any more, so they hold no place in a limit.
    op.execute("UPDATE calls SET deadline = started_at WHERE deadline IS NOT NULL AND run = 0")


def _checks() -> None:
    """Rows that are there already are not checked: a damaged one is for `verify` to name."""
    is_sqlite = op.get_bind().dialect.name == "sqlite"
    if is_sqlite:
        op.execute("PRAGMA ignore_check_constraints = ON")
    for table, checks in _CHECKS.items():
        with op.batch_alter_table(table) as batch:
            for name, condition in checks.items():
                batch.create_check_constraint(name, condition, postgresql_not_valid=True)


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


def _disclosures() -> None:
    """Earlier searches and exports are listed under what they showed, as far as the log tells."""
    names = ("tenant", "seq", "conversation")
    op.create_table(
        "disclosures",
        *(sa.Column(name, sa.BigInteger, nullable=False, autoincrement=False) for name in names),
        sa.PrimaryKeyConstraint(*names, name="disclosures_key"),
    )
    op.create_index("disclosures_by_conversation", "disclosures", ["conversation", "tenant", "seq"])
    op.execute(
        "INSERT INTO disclosures SELECT c.tenant, m.seq, c.id"
        " FROM mentions m JOIN conversations c ON c.id = m.conversation"
    )
    exports = sa.text(
        'SELECT tenant, seq, at, "user", detail FROM journal'
        " WHERE kind = 'export' AND conversation = 0 AND length(salt) > 0"
    )
    exported = sa.text(
        "INSERT INTO disclosures SELECT c.tenant, :seq, c.id FROM conversations c"
        " WHERE c.tenant = :tenant AND (:user = '' OR c.\"user\" = :user)"
        " AND EXISTS (SELECT 1 FROM events e WHERE e.chain = c.id AND e.seq = 1 AND e.at <= :at)"
        " AND (EXISTS (SELECT 1 FROM events e WHERE e.chain = c.id"
        " AND e.at BETWEEN :first AND :last)"
        " OR EXISTS (SELECT 1 FROM calls k WHERE k.conversation = c.id"
        " AND k.started_at BETWEEN :first AND :last))"
    ).bindparams(
        *(sa.bindparam(n, type_=sa.BigInteger) for n in ("tenant", "seq", "at", "first", "last"))
    )

    def start_of(day: str) -> int:
        return (date.fromisoformat(day) - date(1970, 1, 1)).days * 86_400_000_000

    connection = op.get_bind()
    for tenant, seq, at, user, detail in connection.execute(exports).all():
        asked = json.loads(bytes(detail))
        if "table" not in asked:  # That is a table of costs, which has no content.
            end = start_of(asked.get("until", "9999-12-31")) + 86_400_000_000
            period = {"first": start_of(asked.get("since", "0001-01-01")), "last": min(at, end - 1)}
            connection.execute(exported, dict(tenant=tenant, seq=seq, at=at, user=user, **period))


def _max_tokens() -> None:
    op.add_column("calls", sa.Column("max_tokens", sa.Integer, nullable=False, server_default="0"))


def _conversation_tallies() -> None:
    def big(name: str, default: str | None = None) -> sa.Column[int]:
        return sa.Column(name, sa.BigInteger, nullable=False, server_default=default)

    mills = [f"{name}_mills" for name in recount.MONEY]
    op.create_table(
        "conversation_tallies",
        *map(big, ("tenant", "conversation")),
        sa.Column("day", sa.Integer, nullable=False),
        sa.Column("model", sa.String, nullable=False),
        *map(big, (*mills, *recount.MONEY, *recount.TOKENS, "estimated_tokens", "calls")),
        *(sa.Column(name, sa.Integer, nullable=False) for name in ("lower_bounds", "simulated")),
        sa.PrimaryKeyConstraint(
            "tenant", "conversation", "day", "model", name="conversation_tallies_key"
        ),
        sqlite_with_rowid=False,
    )
    for name in mills:
        op.add_column("tallies", big(name, "0"))
    op.drop_index("conversations_by_cost")
    op.add_column("conversations", big("cost_mills", "0"))
    op.execute(
        "UPDATE conversations SET cost_mills = cost / 1000000000, cost = cost % 1000000000"
        " WHERE cost > 0"
    )
    paid = sa.text("calls > 0")
    op.create_index(
        "conversations_by_cost",
        "conversations",
        ["tenant", "cost_mills", "cost", "id"],
        postgresql_where=paid,
        sqlite_where=paid,
    )
    recount.run(op.get_bind())


def _binding_refusals() -> None:
    op.add_column("tenants", sa.Column("no_binding_report_until", sa.BigInteger))
