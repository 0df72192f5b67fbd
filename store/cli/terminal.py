"""Printing to a terminal. Stored text is shown as text: never as markup or control sequences."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

_SECONDS_BETWEEN_LINES = 2
# Control characters but tab and newline, those that reverse the direction of text, and the tag
# characters, which can spell out a hidden sentence.
_CONTROLS = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\U000e0000-\U000e007f]"
)


def console(*, stderr: bool = False) -> Console:
    return Console(markup=False, emoji=False, highlight=False, stderr=stderr)


def plain(text: str, style: str = "", limit: int | None = None) -> Text:
    return Text(visible(text, limit), style)


def visible(text: str, limit: int | None = None) -> str:
    """`text` with its control characters made visible; with `limit`, on one line and shortened."""
    if limit is not None:
        line = " ".join(text[: 4 * limit].split())
        text = line if len(line) <= limit and len(text) <= 4 * limit else f"{line[: limit - 1]}…"
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def table(*headers: str, right: tuple[str, ...] = ()) -> Table:
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for header in headers:
        made.add_column(header, justify="right" if header in right else "left", overflow="fold")
    return made


@contextmanager
def progress(title: str, line: Callable[[int, int], str]) -> Iterator[Callable[[int, int], None]]:
    """Show (done, total) on standard error: a bar in a terminal, elsewhere `line` now and then."""
    errors = console(stderr=True)
    if errors.is_terminal:
        with Progress(console=errors, transient=True) as bar:
            task = bar.add_task(title, total=None)
            yield lambda done, total: bar.update(task, completed=done, total=total or None)
        return
    shown_at = time.monotonic()

    def show(done: int, total: int) -> None:
        nonlocal shown_at
        if time.monotonic() - shown_at >= _SECONDS_BETWEEN_LINES:
            shown_at = time.monotonic()
            errors.print(line(done, total))

    yield show
