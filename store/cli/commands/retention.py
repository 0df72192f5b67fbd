"""Legal holds, erasure and the access log."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from store.cli.shared import (
    AsJson,
    Since,
    TenantName,
    Until,
    app,
    as_operator,
    counted,
    operator_of,
    print_json,
    with_store,
)

if TYPE_CHECKING:
    from store.records.store import Store
    from store.retention.receipts import Receipt

T = TypeVar("T")

INCOMPLETE = 3  # The exit status of an erasure that left something in place.

Conversation = Annotated[str | None, typer.Option("--conversation", help="A conversation's id.")]
User = Annotated[str | None, typer.Option(help="A user's id.")]
Reason = Annotated[str, typer.Option(help="Why. It is kept in the ledger.")]
Limit = Annotated[int, typer.Option(help="How many to show, up to 1,000.")]
PageToken = Annotated[str | None, typer.Option(help="Go on from an earlier list.")]

holds_app = typer.Typer(help="Place, list and release legal holds.", no_args_is_help=True)
app.add_typer(holds_app, name="holds")


@holds_app.command()
def place(
    name: Annotated[str, typer.Argument(help="What the hold is for, such as a matter's name.")],
    conversation: Conversation = None,
    user: User = None,
    everything: Annotated[bool, typer.Option("--all", help="Hold the whole tenant.")] = False,
    reason: Reason = "",
    tenant: TenantName = "default",
    as_json: AsJson = False,
) -> None:
    """Place a hold on a conversation, a user or the tenant, and print its id."""
    from store.retention import holds, unknown_users

    scope = {"conversation_id": conversation, "user": user, "tenant": everything}
    asked = _checked(holds.NewHold, name=name, reason=reason, **scope)
    hold = as_operator(tenant, lambda store, caller: holds.place(store, caller, asked))
    print_json(hold) if as_json else typer.echo(hold.id)
    if hold.nothing_on_record:
        typer.echo(f"{unknown_users.NOTHING} The hold covers only what comes later.", err=True)
    else:
        typer.echo(f"It covers {counted(hold.conversations, 'conversation')} so far.", err=True)


@holds_app.command()
def release(
    hold_id: Annotated[str, typer.Argument(help="As `holds list` shows it.")],
    reason: Reason = "",
    tenant: TenantName = "default",
    as_json: AsJson = False,
) -> None:
    """Release one hold. Any other on the same data stays in force."""
    from store.retention import holds

    _checked(holds.Release, reason=reason)
    hold = as_operator(tenant, lambda store, caller: holds.release(store, caller, hold_id, reason))
    print_json(hold) if as_json else typer.echo(f"Released {hold.id}.")


@holds_app.command("list")
def list_holds(
    conversation: Conversation = None,
    user: User = None,
    released: Annotated[bool, typer.Option("--released", help="List released holds.")] = False,
    limit: Limit = 100,
    page: PageToken = None,
    tenant: TenantName = "default",
    as_json: AsJson = False,
) -> None:
    """List the holds in force, or those that cover a conversation or a user."""
    from store.retention import holds

    filters = {"conversation_id": conversation, "user": user, "released": released}
    query = _checked(holds.HoldQuery, limit=limit, page=page, **filters)
    found = as_operator(tenant, lambda store, caller: holds.page(store, caller, query))
    if as_json:
        print_json(found)
        return
    rows = [
        (
            hold.id,
            hold.name,
            f"{hold.scope} {hold.conversation_id or hold.user or tenant}"
            + " (nothing on record)" * hold.nothing_on_record,
            "" if hold.released_at else f"{hold.conversations:,}",
            _time(hold.placed_at),
            _time(hold.released_at),
        )
        for hold in found.data
    ]
    headers = ("Hold", "Name", "Covers", "Conversations", "Placed (UTC)", "Released")
    _print_page(headers, rows, found.next_page)


@app.command()
def erase(
    reason: Reason,
    conversation: Annotated[str | None, typer.Argument(help="A conversation's id.")] = None,
    user: User = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    tenant: Annotated[
        str | None, typer.Option(help="The tenant's name. For a user, `default` if not given.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Erase a conversation or a user for good. Exits with 3 if anything had to stay."""
    from store.records import ids
    from store.records.callers import COMMAND_LINE
    from store.retention import erasure

    if (conversation is None) == (user is None):
        raise typer.BadParameter("Give either a conversation's id or --user.")
    _checked(erasure.Erasure, reason=reason)
    if user is not None:
        _checked(erasure.UserErasure, reason=reason, user=user)

    def run_erasure(is_dry: bool, preview: str | None = None) -> "Receipt":
        async def work(store: "Store") -> "Receipt":
            if user is None:
                caller = await operator_of(store, tenant) if tenant else COMMAND_LINE
                number = ids.parse_conversation(conversation or "")
                return await erasure.erase_conversation(
                    store, caller, number, reason, is_dry, preview
                )
            caller = await operator_of(store, tenant or "default")
            return await erasure.erase_user(store, caller, user, reason, is_dry, preview)

        return with_store(work)

    preview = None
    if not (dry_run or yes):
        _print_receipt(foreseen := run_erasure(True), stderr=True)
        preview = foreseen.preview
        typer.confirm("Erase this? It cannot be undone.", abort=True, err=True)
    receipt = run_erasure(dry_run, preview)
    print_json(receipt) if as_json else _print_receipt(receipt)
    if receipt.kept or receipt.pending:
        raise typer.Exit(INCOMPLETE)


@app.command("receipt")
def show_receipt(
    receipt_id: Annotated[str, typer.Argument(help="As the erasure gave it, such as receipt_12.")],
    tenant: TenantName = "default",
    as_json: AsJson = False,
) -> None:
    """Print the receipt of an erasure again."""
    from store.retention import stored_receipts

    receipt = as_operator(
        tenant, lambda store, caller: stored_receipts.get(store, caller, receipt_id)
    )
    print_json(receipt) if as_json else _print_receipt(receipt)


@app.command("access-log")
def show_access_log(
    kind: Annotated[str | None, typer.Option(help="Such as read_view or refusal.")] = None,
    actor: Annotated[str | None, typer.Option(help="A key's id, `cli` or `worker`.")] = None,
    conversation: Conversation = None,
    user: User = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = 100,
    page: PageToken = None,
    tenant: TenantName = "default",
    as_json: AsJson = False,
) -> None:
    """List who read, searched, exported, held or erased what, newest first."""
    from store.access import access_log

    filters = {"kind": kind, "actor": actor, "conversation_id": conversation, "user": user}
    period = {"since": since, "until": until}
    query = _checked(access_log.LogQuery, limit=limit, page=page, **filters, **period)
    found = as_operator(tenant, lambda store, caller: access_log.page(store, caller, query))
    if as_json:
        print_json(found)
        return
    rows = [
        (
            _time(entry.at),
            entry.kind,
            entry.actor,
            " ".join(filter(None, (entry.conversation_id, entry.user)))
            + f" (conversations: {entry.conversations:,})" * bool(entry.conversations),
            "(erased)" if entry.detail is None else _detail(entry.detail),
        )
        for entry in found.data
    ]
    _print_page(("Time (UTC)", "Kind", "By", "About", "Detail"), rows, found.next_page)


def _checked(shape: type[T], **values: Any) -> T:
    """Arguments, held to the same limits as a request."""
    import msgspec

    try:
        return msgspec.json.decode(msgspec.json.encode(values), type=shape)
    except UnicodeError:
        raise typer.BadParameter("An argument is not valid UTF-8.") from None
    except msgspec.ValidationError as error:
        raise typer.BadParameter(str(error)) from None


def _detail(detail: dict[str, Any]) -> str:
    from store.context import wire

    return "; ".join(detail.get("changes", ())) or wire.encode(detail).decode()


def _time(at: datetime | None) -> str:
    return f"{at:%Y-%m-%d %H:%M:%S}" if at else ""


def _print_page(headers: tuple[str, ...], rows: list[Any], next_page: str | None) -> None:
    from store.cli import terminal

    table = terminal.table(*headers)
    for row in rows:
        table.add_row(*(terminal.plain(cell, limit=100) for cell in row))
    terminal.console().print(table)
    if next_page:
        typer.echo(f"There are more: add --page {next_page}", err=True)


def _print_receipt(receipt: "Receipt", *, stderr: bool = False) -> None:
    from store.cli import terminal
    from store.retention import unknown_users

    erased = [
        f"{each.conversation_id} (messages: {each.messages:,}, calls: {each.calls:,})"
        for each in receipt.erased
    ]
    erased += [
        f"{each.file_id or 'A file'} (at the model API: {each.upstream.replace('_', ' ')})"
        for each in receipt.files
        if each.outcome == "erased"
    ]
    erased += [f"{name} (rows: {count:,})" for name, count in receipt.user_data.items()]
    nothing = unknown_users.NOTHING if receipt.nothing_on_record else "No conversation."
    sections = {
        "Would erase" if receipt.dry_run else "Erased": erased or [nothing],
        "Left in place": [each.explained() for each in receipt.kept],
        "Forks, each to be erased by itself": [
            f"{fork.conversation_id}, from {fork.forked_from}" for fork in receipt.forks
        ],
        "Not finished; a worker will try again": receipt.pending,
        "May remain": receipt.may_remain,
    }
    console = terminal.console(stderr=stderr)
    for title, lines in sections.items():
        if lines:
            console.print(terminal.plain(title, "bold"))
        for line in lines:
            console.print(terminal.plain(f"  {line}"), soft_wrap=True)
    if receipt.ledger_seq:
        console.print(f"Entry {receipt.ledger_seq} of the ledger, {_time(receipt.at)} UTC.")
        console.print(f"To print this again: onrecord receipt {receipt.id}")
