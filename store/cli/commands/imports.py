"""Importing histories and logged calls from files."""

import sys
from collections.abc import Iterator
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from store.cli.shared import (
    AsJson,
    TenantName,
    app,
    counted,
    operator_of,
    print_json,
    run,
    with_store,
)
from store.errors import NotFound

if TYPE_CHECKING:
    from store.ingest.importer import Importer, ImportReport
    from store.ingest.unpacking import PlainFile
    from store.records.store import Store

_REASONS = {
    "bad_line": "could not be read",
    "incomplete_history": "would lack a message, because of a bad line",
    "no_request": "had no request",
    "not_a_conversation": "held no conversation",
    "not_a_message_call": "were no calls to Claude's Messages API",
    "unfinished_reply": "may still be under way, as a session's last reply. Import it again later",
    "unknown_thread": "continued a thread that is not on record",
}
_FEW = 10

Paths = Annotated[
    list[Path],
    typer.Argument(
        exists=True, allow_dash=True, help="Files, archives, folders, or - for standard input."
    ),
]


@app.command("import")
def import_files(
    paths: Paths,
    tenant: TenantName = "default",
    user: Annotated[str, typer.Option(help="Whose they are, unless a record says.")] = "",
    conversation: Annotated[str, typer.Option(help="An id or a name to import into.")] = "",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Give the report alone.")] = False,
    as_json: AsJson = False,
) -> None:
    """Import histories and logs of calls. Safe to repeat."""
    from store import startup
    from store.cli import terminal
    from store.config import Config
    from store.ingest.destination import Destination
    from store.ingest.importer import Importer
    from store.records.callers import COMMAND_LINE

    async def work(store: "Store", may_write: bool = not dry_run) -> "ImportReport":
        if tenant == "default" and may_write:
            await store.tenants.ensure(COMMAND_LINE, tenant)
        try:
            into = Destination(store, await operator_of(store, tenant), user, conversation)
        except NotFound:
            if tenant != "default":
                raise
            return await without_store()
        async with AsyncExitStack() as stack:
            if dry_run:
                into = await stack.enter_async_context(startup.scratch_destination(into))
            return await _import(Importer(into), paths)

    async def without_store() -> "ImportReport":
        async with startup.open_scratch_store(config) as empty:
            return await work(empty, may_write=True)

    config = Config.load()
    if dry_run and not (config.database_url or config.sqlite_path.exists()):
        report = run(without_store())
    else:
        report = with_store(work, may_create=True)
    errors = terminal.console(stderr=True)
    for bad in report.bad_lines:
        errors.print(terminal.plain(f"{bad.file}, line {bad.line}: {bad.message}"), soft_wrap=True)
    if as_json:
        print_json(report)
    else:
        typer.echo("\n".join(_summary(report)))
    if report.bad_lines:
        raise typer.Exit(1)


async def _import(importer: "Importer", paths: list[Path]) -> "ImportReport":
    from store.cli import terminal

    def line(done: int, total: int) -> str:
        return f"Imported {done:,} of {total:,} records." if total else f"Read {done:,} bytes."

    with terminal.progress("Importing", line) as show:
        async for progress in importer.run(_files(paths)):
            show(
                progress.entries_done if progress.entries else progress.bytes_read, progress.entries
            )
    return importer.report


def _files(paths: list[Path]) -> Iterator["PlainFile"]:
    from store.ingest.unpacking import Unpacker

    unpacker = Unpacker()
    for path in paths:
        yield from unpacker.file(sys.stdin.buffer, "-") if str(path) == "-" else unpacker.path(path)


def _summary(report: "ImportReport") -> Iterator[str]:
    verb = "Would import" if report.dry_run else "Imported"
    yield (
        f"{verb} {counted(report.messages, 'message')} and {counted(report.calls, 'call')},"
        f" with {counted(report.conversations, 'new conversation')}."
    )
    if report.already_imported:
        yield f"Skipped {report.already_imported:,} that had been imported before."
    for reason, count in report.left_out.items():
        yield f"Left out {count:,} that {_REASONS[reason]}."
    if report.ignored_fields:
        yield f"These fields are not kept: {', '.join(map(ascii, report.ignored_fields))}."
    if len(report.conversation_ids) <= _FEW:
        yield from report.conversation_ids
