"""The log: a JSON object a line on standard error, with no content and no secrets.

Any exception's message may quote what it failed on, and so may any library's log line. So an
exception is logged as its type and its place in the code, and only OnRecord's own lines are whole.
"""

import logging
import re
import sys
import threading
import traceback
from datetime import UTC, datetime
from typing import Any

import msgspec

from store.errors import Corrupt, Misconfigured, Unavailable

# OnRecord words these itself, about the installation and never about a request.
_SAFE_TO_QUOTE = (Corrupt, Misconfigured, Unavailable)
# These open each line with fixed words, and add what varies after them.
_FIXED_OPENINGS = ("asyncio", "uvicorn.error")
_OPENING = re.compile(r"[A-Za-z ]*")
_CODES = ("errno", "sqlstate", "sqlite_errorname", "status_code")
_MAX_CAUSES = 8

logger = logging.getLogger("onrecord")


def configure(level: str = "info") -> None:
    """Send all that the process would print about itself through the one formatter."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    logger.setLevel(level.upper())
    sys.excepthook = lambda kind, error, trace: _uncaught(error)
    sys.unraisablehook = lambda failure: _uncaught(failure.exc_value)
    threading.excepthook = lambda failure: _uncaught(failure.exc_value)


class JsonLines(logging.Formatter):
    """Formats a record as a line of JSON, with any `fields` from its `extra` as they are."""

    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
        }
        if record.name.partition(".")[0] == logger.name:
            line |= {"message": _own_message(record), **getattr(record, "fields", {})}
        else:
            opening = record.name in _FIXED_OPENINGS and _OPENING.match(str(record.msg))
            line["message"] = opening[0].strip() if opening else "Withheld: it may hold content."
            line["source"] = f"{record.pathname}:{record.lineno}"
        if record.exc_info and record.exc_info[1]:
            line["errors"] = _with_causes(record.exc_info[1])
        return msgspec.json.encode(line).decode()


def _own_message(record: logging.LogRecord) -> str:
    if not isinstance(record.args, tuple) or not record.args:
        return str(record.msg)
    return str(record.msg) % tuple(
        type(each).__name__
        if isinstance(each, BaseException) and not isinstance(each, _SAFE_TO_QUOTE)
        else each
        for each in record.args
    )


def _with_causes(first: BaseException) -> list[dict[str, Any]]:
    errors = [first]
    for error in errors:
        causes = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        if cause := error.__cause__ or error.__context__:
            causes = (*causes, cause)
        errors += causes[: _MAX_CAUSES - len(errors)]
    return [_described(error) for error in errors]


def _described(error: BaseException) -> dict[str, Any]:
    found: dict[str, Any] = {"type": f"{type(error).__module__}.{type(error).__qualname__}"}
    if isinstance(error, _SAFE_TO_QUOTE):
        found["message"] = str(error)
    found |= {name: str(code) for name in _CODES if (code := getattr(error, name, None))}
    found["stack"] = [
        f"{frame.f_code.co_filename}:{line} in {frame.f_code.co_name}"
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    return found


def _uncaught(error: BaseException | None) -> None:
    logger.error("An error was not caught.", exc_info=error)
