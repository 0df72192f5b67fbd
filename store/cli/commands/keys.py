"""API keys."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from store.cli.shared import AsJson, TenantName, app, as_operator, print_json, with_store

if TYPE_CHECKING:
    from store.records.store import Store

keys = typer.Typer(help="Create, list and revoke API keys.", no_args_is_help=True)
app.add_typer(keys, name="keys")


class Role(StrEnum):
    admin = "admin"
    app = "app"
    auditor = "auditor"


@keys.command()
def create(
    role: Annotated[Role, typer.Option(help="What the key may do.")],
    tenant: TenantName = "default",
    name: Annotated[str, typer.Option(help="A note on what the key is for.")] = "",
    expires_in_days: Annotated[
        int | None, typer.Option(min=1, max=3650, help="By default it never expires.")
    ] = None,
) -> None:
    """Print a new key, alone on standard output. Creates the tenant if need be."""
    from store.access.keys import ApiKeys
    from store.records.callers import COMMAND_LINE

    async def work(store: "Store") -> str:
        info, _ = await store.tenants.ensure(COMMAND_LINE, tenant)
        seconds = expires_in_days and expires_in_days * 86_400
        _, secret = await store.shared(ApiKeys).create(
            COMMAND_LINE, info.id, role.value, name, seconds
        )
        return secret

    typer.echo(with_store(work, may_create=True))


@keys.command("list")
def list_keys(tenant: TenantName = "default", as_json: AsJson = False) -> None:
    """List a tenant's keys, without their secrets."""
    from store.access.keys import ApiKeys, key_report
    from store.cli import terminal

    found = as_operator(tenant, lambda store, by: store.shared(ApiKeys).of_tenant(by.tenant))
    reports = [key_report(key) for key in found]
    if as_json:
        print_json({"data": reports, "next_page": None})
        return
    table = terminal.table("Key", "Role", "Name", "Created", "Expires", "Revoked")
    for key in reports:
        moments = (key.created_at, key.expires_at, key.revoked_at)
        times = (f"{at:%Y-%m-%d %H:%M}" if at else "" for at in moments)
        table.add_row(key.id, key.role, terminal.plain(key.name), *times)
    terminal.console().print(table)


@keys.command()
def revoke(key_id: Annotated[str, typer.Argument(help="As `keys list` shows it.")]) -> None:
    """Revoke a key. When this returns, no process accepts it."""
    from store.access.keys import ApiKeys
    from store.records.callers import COMMAND_LINE

    with_store(lambda store: store.shared(ApiKeys).revoke(COMMAND_LINE, key_id))
    typer.echo(f"Revoked {key_id}.")
