"""How long conversations are kept."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from store.cli.shared import AsJson, TenantName, app, as_operator, counted, print_json

if TYPE_CHECKING:
    from store.records.policy import Retention
    from store.retention.retention_periods import RetentionReport

_MAX_DAYS = 36_500

retention_app = typer.Typer(help="Show and set the retention periods.", no_args_is_help=True)
app.add_typer(retention_app, name="retention")


@retention_app.command("show")
def show_retention(tenant: TenantName = "default", as_json: AsJson = False) -> None:
    """Show the periods, what is in force, and what is due to expire."""
    from store.retention import retention_periods

    report = as_operator(tenant, retention_periods.report)
    print_json(report) if as_json else _print(report)


@retention_app.command("set")
def set_retention(
    minimum: Annotated[
        str | None, typer.Option(metavar="DAYS|none", help="Erase nothing that is younger.")
    ] = None,
    expire_after: Annotated[
        str | None, typer.Option(metavar="DAYS|none", help="Erase what has been idle this long.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    tenant: TenantName = "default",
    as_json: AsJson = False,
) -> None:
    """Set either period. A new or shorter one erases nothing for a day."""
    from store.retention import retention_periods

    typed = {"minimum_days": minimum, "expire_after_days": expire_after}
    given: dict[str, Any] = {name: _days(each) for name, each in typed.items() if each is not None}
    if not given:
        raise typer.BadParameter("Give --minimum, --expire-after or both.")

    def change(is_dry: bool) -> "RetentionReport":
        asked = retention_periods.RetentionChange(**given, dry_run=is_dry)
        return as_operator(
            tenant, lambda store, caller: retention_periods.change(store, caller, asked)
        )

    if not (dry_run or yes) and (foreseen := change(True)).changes:
        _print(foreseen, stderr=True)
        typer.confirm("Make this change?", abort=True, err=True)
    report = change(dry_run)
    print_json(report) if as_json else _print(report)


@retention_app.command("take-back")
def take_back(tenant: TenantName = "default", as_json: AsJson = False) -> None:
    """Take back a new or shorter period that is still waiting."""
    from store.retention import retention_periods

    report = as_operator(tenant, retention_periods.take_back)
    print_json(report) if as_json else _print(report)


def _days(typed: str) -> int | None:
    if typed.lower() == "none":
        return None
    if not (typed.isdecimal() and len(typed) < 10 and int(typed) <= _MAX_DAYS):
        raise typer.BadParameter(f"A period is a number of days up to {_MAX_DAYS:,}, or `none`.")
    return int(typed)


def _periods(periods: "Retention") -> str:
    minimum, expiry = periods.minimum_days, periods.erases_after_days
    kept = "no minimum" if minimum is None else f"keep at least {counted(minimum, 'day')}"
    erased = "nothing expires" if expiry is None else f"expire after {counted(expiry, 'day')}"
    return f"{kept}, {erased}"


def _print(report: "RetentionReport", *, stderr: bool = False) -> None:
    due, is_dry = report.due, report.dry_run
    lines = [f"{'Would change' if is_dry else 'Changed'} {each}" for each in report.changes]
    lines.append(f"In force{' then' if is_dry else ''}: {_periods(report.in_force)}.")
    if report.waits_until:
        lines.append(
            f"From {report.waits_until:%Y-%m-%d %H:%M} UTC: {_periods(report.periods)}."
            " Until then, `onrecord retention take-back` undoes it."
        )
    if report.periods.expire_after_days is not None:
        lines.append(
            f"{'Would be' if is_dry else 'To be'} erased for good by {due.by:%Y-%m-%d %H:%M} UTC:"
            f" {counted(due.conversations, 'conversation')} with"
            f" {counted(due.messages, 'message')}."
        )
        lines += [
            f"  {each.conversation_id}, last used {each.updated_at:%Y-%m-%d}" for each in due.oldest
        ]
        if more := due.conversations - len(due.oldest):
            lines.append(f"  and {more:,} more")
        if due.unused_files:
            lines.append(f"Also, unless held: {counted(due.unused_files, 'unused file')}.")
        if due.held:
            lines.append(f"As old, and kept by a hold: {counted(due.held, 'conversation')}.")
    typer.echo("\n".join(lines), err=stderr)
