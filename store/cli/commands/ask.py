"""Asking what the model had in front of it."""

from typing import Annotated

import typer

from store.cli.shared import AsJson, Since, TenantName, Until, app, with_store


@app.command()
def ask(
    about: Annotated[str, typer.Argument(help="The id of a call, a conversation or a message.")],
    phrase: Annotated[str | None, typer.Argument(help="The words to look for.")] = None,
    index: Annotated[int, typer.Option(min=0, help="A message's block, from 0.")] = 0,
    since: Annotated[str | None, typer.Option(help="Another call, to compare with.")] = None,
    number: Annotated[
        int | None, typer.Option("--pass", min=0, help="Only this pass of a call, from 0.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Ask what the model saw.

    \b
    onrecord ask CALL PHRASE          Did this call have these words in view?
    onrecord ask CONVERSATION PHRASE  Which calls had them, and where did they leave?
    onrecord ask MESSAGE              Which calls saw this block, and why did it leave?
    onrecord ask CALL --since CALL    What changed in view between two calls?
    """
    from store.cli import answers

    with_store(
        lambda store: answers.ask(store, about, phrase, index, since, number, as_json=as_json)
    )


@app.command()
def scan(
    phrase: Annotated[str, typer.Argument(help="The words to look for.")],
    user: Annotated[str | None, typer.Option(help="Scan only this user's conversations.")] = None,
    since: Since = None,
    until: Until = None,
    tenant: TenantName = "default",
    as_json: AsJson = False,
) -> None:
    """Find a phrase in all that is stored for a tenant, a user or a period."""
    from store.audit.scans import ScanQuery
    from store.cli import answers

    query = ScanQuery(phrase=phrase, user=user, since=since, until=until)
    with_store(lambda store: answers.scan(store, tenant, query, as_json=as_json))
