"""Checkpoints, verification, bundles and the signing key."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO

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
    run,
    with_store,
)
from store.errors import InvalidInput

if TYPE_CHECKING:
    from store.evidence.bundles import Exported
    from store.evidence.findings import Verification
    from store.records.callers import Caller
    from store.records.store import Store

_MAX_TEXT = 200_000


@app.command()
def checkpoint(
    tenant: TenantName = "default",
    key: Annotated[bool, typer.Option("--key", help="Print the public key, to pin.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print a signed checkpoint of everything up to now. Keep it where the database is not."""
    from store.evidence import sealing

    report = as_operator(tenant, lambda store, caller: sealing.latest(store, caller.tenant))
    if as_json:
        print_json(report)
    else:
        sys.stdout.buffer.write((f"{report.key}\n" if key else report.note).encode())


@app.command()
def verify(
    bundle: Annotated[
        Path | None, typer.Argument(exists=True, dir_okay=False, help="Without one, the store.")
    ] = None,
    kept: Annotated[
        list[Path] | None,
        typer.Option("--checkpoint", help="A file with a kept checkpoint. May be repeated."),
    ] = None,
    only_new: Annotated[
        bool, typer.Option("--only-new", help="Only what is new since the kept checkpoint.")
    ] = False,
    key: Annotated[str | None, typer.Option(help="The key to pin, or a file with it.")] = None,
    tenant: Annotated[str | None, typer.Option(help="Only this tenant of the store.")] = None,
    as_json: AsJson = False,
) -> None:
    """Check the store, or a bundle, against its ledger. Exits with 1 on any finding."""
    from store.cli import terminal
    from store.evidence import bundles, verification
    from store.ledger.checkpoints import VerifierKey

    if bundle and (tenant or only_new):
        option = "--tenant" if tenant else "--only-new"
        raise InvalidInput(f"{option} is for the store. A bundle is verified whole.")
    notes = [_read(path) for path in kept or ()]
    pinned = None
    if key is not None:
        is_key = key.startswith("onrecord/") and "+" in key
        pinned = VerifierKey.parse(key if is_key else _read(Path(key)))

    async def of_store(store: "Store") -> "Verification":
        only = None if tenant is None else (await store.tenants.named(tenant)).id
        return await verification.verify_store(
            store, notes, pinned, progress, only, only_new=only_new
        )

    with terminal.progress("Verifying", lambda done, of: f"Verifying: {done / of:.0%}") as progress:
        if bundle:
            result = run(bundles.verify_bundle(bundle, pinned, notes, progress))
        else:
            result = with_store(of_store)
    if as_json:
        print_json(result)
    else:
        _print(result)
    raise typer.Exit(0 if result.ok else 1)


@app.command()
def export(
    output: Annotated[Path, typer.Option("--output", "-o", help="The zip file to write.")],
    conversation: Annotated[str | None, typer.Argument(help="A conversation's id.")] = None,
    user: Annotated[str | None, typer.Option(help="This user's conversations.")] = None,
    since: Since = None,
    until: Until = None,
    tenant: TenantName = "default",
    kept: Annotated[
        Path | None,
        typer.Option("--checkpoint", help="Also prove that the ledger grew from this checkpoint."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write the records and proofs of a conversation, a user or a period as one zip file."""
    from store.evidence import bundles
    from store.ledger import checkpoints
    from store.records.callers import COMMAND_LINE

    scope = bundles.Scope(conversation=conversation, user=user, since=since, until=until)
    from_size = checkpoints.parse(_read(kept)).size if kept else None

    async def work(store: "Store") -> "Exported":
        caller = COMMAND_LINE if conversation else await operator_of(store, tenant)
        with _atomic_file(output) as file:
            return await bundles.export(store, caller, scope, file, from_size)

    exported = with_store(work)
    if as_json:
        print_json(exported)
    else:
        typer.echo(f"Wrote {output}: {_amounts(exported.events, exported.conversations)}.")
    if exported.findings:
        sys.exit(f"onrecord: Some records are damaged. Run `onrecord verify {output}`.")


@app.command("export-user")
def export_user(
    user: Annotated[str, typer.Argument(help="A user's id.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The zip file to write.")],
    tenant: TenantName = "default",
) -> None:
    """Write one person's conversations, attachments and memory, in a zip fit to hand to them."""
    from store.retention import subjects

    async def work(store: "Store", caller: "Caller") -> None:
        with _atomic_file(output) as file:
            async for part in await subjects.export(store, caller, user):
                file.write(part)

    as_operator(tenant, work)
    typer.echo(f"Wrote {output}. Unpack it, and open index.html to read it.")


@app.command("rotate-key")
def rotate_key() -> None:
    """Replace the signing key, and print the new public key. Older checkpoints still verify."""
    from store.evidence import sealing
    from store.records.callers import COMMAND_LINE

    async def work(store: "Store") -> None:
        typer.echo(str((await sealing.rotate_key(store, COMMAND_LINE)).key))
        typer.echo(
            f"Processes that read {store.config.keys_path} now sign with this key. Copy that file"
            " over any other copy of it, and back it up.",
            err=True,
        )

    with_store(work)


def _read(path: Path) -> str:
    try:
        with path.open(encoding="utf-8") as file:
            return file.read(_MAX_TEXT)
    except (OSError, UnicodeDecodeError) as error:
        raise InvalidInput(f"{path} cannot be read as UTF-8 text: {error}") from None


@contextmanager
def _atomic_file(path: Path) -> Iterator[BinaryIO]:
    """A private file that takes the place of `path` only once it is whole."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, "bundle")
            draft.touch(0o600)
            with draft.open("wb") as file:
                yield file
            draft.replace(path)
    except OSError as error:
        raise InvalidInput(f"{path} cannot be written: {error.strerror}.") from None


def _print(result: "Verification") -> None:
    from store.cli import terminal

    console = terminal.console()

    def say(text: str, style: str = "") -> None:
        console.print(terminal.plain(text.replace("\n", " "), style), soft_wrap=True)

    for finding in result.findings:
        say(f"[{finding.code}] {finding.subject}: {finding.message}", "red")
    if more := result.finding_count - len(result.findings):
        say(f"... and {more:,} more.", "red")
    amounts = _amounts(result.events, result.conversations)
    if result.ok:
        say(f"Verified {amounts}. No findings.", "bold green")
    else:
        say(f"FAILED: {counted(result.finding_count, 'finding')} in {amounts}.", "bold red")
    for tree in result.checkpoints:
        say(f"Signed: {tree.origin}, {counted(tree.size, 'event')}, root {tree.root}")
    for sentence in result.not_checked:
        say(sentence, "yellow")


def _amounts(events: int, conversations: int) -> str:
    return f"{counted(events, 'event')} and {counted(conversations, 'conversation')}"
