"""What the second format adds to the schema. Each step is one function."""

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    pass
