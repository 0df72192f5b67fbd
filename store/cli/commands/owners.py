"""Giving a conversation its user afterwards."""

from typing import Annotated

import typer

from store.cli.shared import app, with_store


@app.command("assign-user")
def assign_user(
    conversation: Annotated[str, typer.Argument(help="The id of a conversation with no user.")],
    user: Annotated[str, typer.Argument(help="Your id for its user.")],
) -> None:
    """Give a conversation that has no user, and its children, their user. It cannot be undone."""
    from store.context import wire
    from store.ingest import owners
    from store.records import ids
    from store.records.callers import COMMAND_LINE, User

    wire.decode(wire.encode(user), User, "user")
    number = ids.parse_conversation(conversation)
    with_store(lambda store: owners.assign(store, COMMAND_LINE, number, user))
    typer.echo(f"{conversation} belongs to {user}.")
