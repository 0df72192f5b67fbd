"""Running the service."""

from typing import Annotated

import typer

from store.cli.shared import app, run, with_store

Port = Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")]


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Port = 8787,
    no_worker: Annotated[bool, typer.Option("--no-worker", help="Leave runs to others.")] = False,
    chat: Annotated[bool, typer.Option("--chat", help="Serve the chat page at /chat.")] = False,
) -> None:
    """Run the API, the gateway and the console, with a worker in the same process."""
    from store.cli import processes
    from store.config import Config

    run(processes.serve(Config.load(), host, port, with_worker=not no_worker, with_chat=chat))


@app.command()
def worker() -> None:
    """Run a worker on its own."""
    from store.cli import processes
    from store.config import Config

    run(processes.work(Config.load()))


@app.command()
def migrate() -> None:
    """Bring the schema and the stored data up to this release."""

    async def nothing(store: object) -> None:
        """Opening the store migrates it."""

    with_store(nothing, may_create=True)
    typer.echo("The database is up to date.")


@app.command()
def simulate(
    port: Port = 8788,
    rule: Annotated[str, typer.Option(help="The clearing rule to follow.")] = "skip_short",
    platform: Annotated[str, typer.Option(help="The platform to stand in for.")] = "anthropic",
) -> None:
    """Run a stand-in Messages API on loopback. It needs no key and calls no model."""
    from store.simulator import CLEARING_RULES, Simulator

    if rule not in CLEARING_RULES:
        raise typer.BadParameter(f"choose from {', '.join(CLEARING_RULES)}", param_hint="--rule")
    try:
        simulator = Simulator(rules=CLEARING_RULES[rule], digest_only=True, platform=platform)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--platform") from None
    try:
        simulator.run(port)
    except OSError as error:
        raise typer.BadParameter(str(error.strerror), param_hint="--port") from None
