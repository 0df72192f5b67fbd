"""Replaying a call."""

from typing import Annotated

import typer

from store.cli.shared import AsJson, app, with_store


@app.command()
def replay(
    call_id: Annotated[str, typer.Argument(help="The call to ask again.")],
    restore: Annotated[
        list[str] | None,
        typer.Option(help="A block, as MESSAGE_ID[:INDEX]. Repeat for more. By default, all."),
    ] = None,
    samples: Annotated[int, typer.Option(min=1, max=10, help="How many each way.")] = 3,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only give the estimate.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask, even in a terminal.")] = False,
    as_json: AsJson = False,
) -> None:
    """Ask the model a call again, as it was and with lost content restored. This is billed."""
    from store.cli import replaying

    order = replaying.read_order(restore or ["all"], samples, dry_run=dry_run)
    with_store(lambda store: replaying.replay(store, call_id, order, asks=not yes, as_json=as_json))
