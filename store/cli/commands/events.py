"""The feed of events, and webhooks."""

from typing import TYPE_CHECKING, Annotated

import typer

from store.cli.shared import AsJson, TenantName, app, as_operator, counted, print_json

if TYPE_CHECKING:
    from store.records.callers import Caller
    from store.records.store import Store

webhooks = typer.Typer(help="Create, list, retry and delete webhooks.", no_args_is_help=True)
app.add_typer(webhooks, name="webhooks")

Types = Annotated[str, typer.Option(help="Only these, such as `run.*,call.ended`.")]
WebhookId = Annotated[str, typer.Argument(help="As `webhooks list` shows it.")]


@app.command()
def events(
    after: Annotated[str | None, typer.Option(help="Start after the event with this id.")] = None,
    types: Types = "",
    tenant: TenantName = "default",
) -> None:
    """Print a tenant's feed, oldest first, with one JSON event on each line."""
    from store.events import feed

    async def work(store: "Store", caller: "Caller") -> None:
        query, has_more = feed.FeedQuery(after=after, types=types, limit=1000), True
        while has_more:
            page = await feed.read(store, caller, query)
            for event in page.data:
                print_json(event)
            query.after, has_more = page.next_after, page.has_more

    as_operator(tenant, work)


@webhooks.command()
def create(
    url: Annotated[str, typer.Argument(help="Its origin must be in ONRECORD_WEBHOOK_ORIGINS.")],
    types: Types = "",
    after: Annotated[str, typer.Option(help="Deliver what follows this event.")] = "latest",
    tenant: TenantName = "default",
) -> None:
    """Create a webhook, and print its secret alone on standard output."""
    from store.events import event_types, webhooks

    asked = webhooks.NewWebhook(url, event_types.split(types), after)
    created = as_operator(tenant, lambda store, by: webhooks.create(store, by, asked))
    typer.echo(f"Created {created.id}. Its secret is shown only once.", err=True)
    typer.echo(created.secret)


@webhooks.command("list")
def list_webhooks(tenant: TenantName = "default", as_json: AsJson = False) -> None:
    """List a tenant's webhooks, with how their deliveries stand."""
    from store.events import webhooks

    found = as_operator(tenant, webhooks.of_tenant)
    if as_json:
        print_json(found)
        return
    if not found.data:
        typer.echo("There are no webhooks.")
    for each in found.data:
        typer.echo(f"{each.id}  {each.status}  {each.url}  {','.join(each.types) or 'all types'}")
        if each.waiting_since:
            typer.echo(f"  Events have waited since {each.waiting_since:%Y-%m-%d %H:%M:%S}.")
        if each.failures:
            typer.echo(f"  {counted(each.failures, 'failure')} in a row. {each.last_error}")
        if each.next_attempt_at:
            typer.echo(f"  The next attempt is at {each.next_attempt_at:%Y-%m-%d %H:%M:%S}.")


@webhooks.command()
def retry(webhook_id: WebhookId, tenant: TenantName = "default") -> None:
    """Have a failing or stopped webhook tried again now."""
    from store.events import webhooks

    found = as_operator(tenant, lambda store, by: webhooks.retry(store, by, webhook_id))
    typer.echo("A worker will try it again now." if found.failures else "It is not failing.")


@webhooks.command()
def delete(webhook_id: WebhookId, tenant: TenantName = "default") -> None:
    """Delete a webhook. Its events stay in the feed."""
    from store.events import webhooks

    as_operator(tenant, lambda store, by: webhooks.remove(store, by, webhook_id))
    typer.echo(f"Deleted {webhook_id}.")
