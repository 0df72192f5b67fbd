"""Importing histories and logged calls from files."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO

import typer

from store.cli.shared import AsJson, TenantName, app, counted, operator_of, print_json, with_store
from store.errors import InvalidInput

if TYPE_CHECKING:
    from store.ingest.importer import ImportReport
    from store.records.store import Store

_SUFFIXES = (".json", ".jsonl", ".ndjson")
_REASONS = {
    "bad_line": "could not be read",
    "incomplete_history": "would lack a message, because of a bad line",
    "no_request": "had no request",
    "not_a_message_call": "went to another route than /v1/messages",
    "unknown_thread": "continued a thread that is not on record",
}
_FEW = 10

Paths = Annotated[
    list[Path],
    typer.Argument(
        exists=True, allow_dash=True, help="JSON or JSON Lines files, folders of them, or -."
    ),
]


@app.command("import")
def import_files(
    paths: Paths,
    tenant: TenantName = "default",
    user: Annotated[str, typer.Option(help="Whose they are, unless a record says.")] = "",
    conversation: Annotated[str, typer.Option(help="An id or a name to import into.")] = "",
    as_json: AsJson = False,
) -> None:
    """Import messages, request bodies, or logged requests and responses. Safe to repeat."""
    from store.cli import terminal
    from store.ingest.importer import Importer
    from store.records.callers import COMMAND_LINE

    files = [file for path in paths for file in _files(path)]
    errors = terminal.console(stderr=True)

    async def work(store: "Store") -> "ImportReport":
        if tenant == "default":
            await store.tenants.ensure(COMMAND_LINE, tenant)
        importer = Importer(store, await operator_of(store, tenant), user, conversation)
        sizes = [file.stat().st_size if file.is_file() else 0 for file in files]
        total = sum(sizes)
        with terminal.progress("Importing", _bytes_read) as show:
            for file, start in zip(files, accumulate(sizes, initial=0), strict=False):
                with _opened(file) as opened:
                    name = str(file).encode(errors="replace").decode()
                    async for done in importer.read(opened, name):
                        show(start + done, total)
        return importer.report

    report = with_store(work, may_create=True)
    for bad in report.bad_lines:
        errors.print(terminal.plain(f"{bad.file}, line {bad.line}: {bad.message}"), soft_wrap=True)
    if as_json:
        print_json(report)
    else:
        typer.echo("\n".join(_summary(report)))
    if report.bad_lines:
        raise typer.Exit(1)


def _bytes_read(done: int, total: int) -> str:
    return f"Read {done:,} of {max(total, done):,} bytes."


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = sorted(file for file in path.iterdir() if file.suffix.lower() in _SUFFIXES)
    if not found:
        raise InvalidInput(f"{path} holds no {', '.join(_SUFFIXES)} file.")
    return found


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    """Open a file. A pipe is copied to a temporary file, since the importer has to seek."""
    try:
        source = sys.stdin.buffer if str(path) == "-" else path.open("rb")
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}.") from None
    with source:
        if source.seekable():
            yield source
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(source, copy)
            copy.seek(0)
            yield copy


def _summary(report: "ImportReport") -> Iterator[str]:
    yield (
        f"Imported {counted(report.messages, 'message')} and {counted(report.calls, 'call')},"
        f" with {counted(report.conversations, 'new conversation')}."
    )
    if report.already_imported:
        yield f"Skipped {report.already_imported:,} that had been imported before."
    for reason, count in report.left_out.items():
        yield f"Left out {count:,} that {_REASONS[reason]}."
    if len(report.conversation_ids) <= _FEW:
        yield from report.conversation_ids
