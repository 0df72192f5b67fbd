"""CSV downloads. A cell of text stays text: a spreadsheet never runs it as a formula."""

import csv
import io
from collections.abc import AsyncIterator, Sequence
from decimal import Decimal

from starlette.responses import Response

from store.console import attachments

Cell = str | int | Decimal | None

_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


async def download(
    name: str, header: Sequence[str], rows: AsyncIterator[Sequence[Cell]]
) -> Response:
    """Send a CSV file. It is finished first, so that a failure cannot pass for a shorter table."""
    file = io.StringIO()
    # Quoted, so that a spreadsheet which splits at semicolons finds no new cell inside a text.
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(header)
    async for row in rows:
        writer.writerow(map(_safe_cell, row))
    # Without the byte order mark, Excel reads the file in a local code page.
    return attachments.download(file.getvalue().encode("utf-8-sig"), f"{name}.csv", "text/csv")


class _Amount(Decimal):
    """A Decimal that is written out in full, never with an exponent."""

    def __str__(self) -> str:
        return f"{self:f}"


def _safe_cell(cell: Cell) -> Cell:
    if isinstance(cell, Decimal):
        return _Amount(cell)
    if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS):
        return f"'{cell}"
    return cell
