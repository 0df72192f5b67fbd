"""The `onrecord` command. A command parses, calls and renders.

Commands import what they need when they run, so that `--help` does not wait for the service.
"""

import atexit
import gc
import importlib
import os
import pkgutil
import sys

import typer

from store.cli import commands
from store.cli.shared import app
from store.errors import OnRecordError


def load() -> typer.Typer:
    """The application, with every command."""
    for module in pkgutil.iter_modules(commands.__path__):
        importlib.import_module(f"{commands.__name__}.{module.name}")
    # The service's own commands come first in the help.
    service = f"{commands.__name__}.service"
    app.registered_commands.sort(key=lambda each: each.callback.__module__ != service)
    return app


def main() -> None:
    # Sweeping what the imports make, as they make it and again at exit, is a third of a command's
    # time. The service sets its own threshold once it has started.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    # The SDK would add these to every upstream request, off the record.
    os.environ.pop("ANTHROPIC_CUSTOM_HEADERS", None)
    try:
        load()(prog_name="onrecord")
    except OnRecordError as error:
        sys.exit(f"onrecord: {error}")
    except UnicodeEncodeError as error:
        sys.exit(f"onrecord: arguments and output must be UTF-8 ({error}).")
