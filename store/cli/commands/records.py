"""Printing transcripts, views and usage."""

from enum import StrEnum
from typing import Annotated

import typer

from store.cli.shared import (
    AsJson,
    Since,
    TenantName,
    Until,
    app,
    as_operator,
    print_json,
    with_store,
)


class Grouping(StrEnum):
    day = "day"
    user = "user"
    model = "model"
    conversation = "conversation"


@app.command()
def show(
    conversation: Annotated[str, typer.Argument(help="A conversation's id.")],
    head: Annotated[str | None, typer.Option(help="The last message of another branch.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print a conversation's transcript."""
    from store.cli import transcripts

    with_store(
        lambda store: transcripts.print_transcript(store, conversation, head, as_json=as_json)
    )


@app.command()
def settings(
    conversation: Annotated[str, typer.Argument(help="A conversation's id.")],
    as_json: AsJson = False,
) -> None:
    """Print each version of a conversation's settings: who made it, when, and what changed."""
    from store.cli import transcripts

    with_store(lambda store: transcripts.print_settings(store, conversation, as_json=as_json))


@app.command()
def view(
    call: Annotated[
        str, typer.Argument(help="A call's id, or a conversation's for its last call.")
    ],
    number: Annotated[
        int | None, typer.Option("--pass", help="From 0; the last by default.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Print what the model saw in one call, beside the transcript."""
    from store.cli import transcripts

    with_store(lambda store: transcripts.print_view(store, call, number, as_json=as_json))


@app.command()
def usage(
    by: Annotated[Grouping, typer.Option(help="What to total by.")] = Grouping.day,
    since: Since = None,
    until: Until = None,
    user: Annotated[str | None, typer.Option(help="Count only this user.")] = None,
    model: Annotated[str | None, typer.Option(help="Count only this model's share.")] = None,
    conversation: Annotated[str | None, typer.Option(help="Count only this conversation.")] = None,
    tenant: TenantName = "default",
    limit: Annotated[int, typer.Option(min=1, help="The most rows to print.")] = 1000,
    as_json: AsJson = False,
) -> None:
    """Print true usage and cost, and how much of it the API's top-level figures leave out."""
    from store.audit import usage_report
    from store.cli import rendering, terminal
    from store.usage import totals

    query = totals.UsageQuery(
        group_by=by.value,
        since=since,
        until=until,
        user=user,
        model=model,
        conversation=conversation,
        limit=limit,
    )
    report = as_operator(tenant, lambda store, caller: usage_report.report(store, caller, query))
    if as_json:
        print_json(report)
        return
    terminal.console().print(rendering.usage(report))
    if report.next_page:
        typer.echo("There are more rows. Raise --limit to see them.")
