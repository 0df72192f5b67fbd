"""Checking the view rules against the model API that is configured."""

from typing import Annotated

import typer

from store.cli.shared import app, run


@app.command()
def selftest(
    model: Annotated[
        str | None, typer.Option(help="The model to test with.", show_default="Haiku 4.5")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Spend without asking.")] = False,
) -> None:
    """Plant code words in a short conversation, and compare the view with what the model repeats.

    Uses your upstream key and a scratch data folder. Exits with 1 if a view is contradicted.
    """
    from store.cli import selftest as test
    from store.config import Config

    config = Config.load()
    model = model or test.usual_model(config)
    typer.echo(test.notice(config, model))
    if not yes:
        typer.confirm("Go ahead?", abort=True)
    raise typer.Exit(test.conclude(run(test.perform(config, model))))
