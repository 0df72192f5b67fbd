"""What commands have in common."""

import logging
import sys
from collections.abc import Awaitable, Callable, Coroutine
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from store.errors import Misconfigured

if TYPE_CHECKING:
    from store.records.callers import Caller
    from store.records.store import Store

T = TypeVar("T")

app = typer.Typer(
    help="Keep the transcript of a Claude conversation, and what the model saw in each call.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, as the HTTP route gives it.")]
TenantName = Annotated[str, typer.Option("--tenant", help="The tenant's name.")]
Since = Annotated[str | None, typer.Option(help="The first day, or a time. In UTC by default.")]
Until = Annotated[str | None, typer.Option(help="The last day, or a time to stop before.")]


def run(work: Coroutine[Any, Any, T]) -> T:
    import asyncio

    from uvicorn.loops.auto import auto_loop_factory

    with asyncio.Runner(loop_factory=auto_loop_factory()) as runner:
        return runner.run(work)


def with_store(
    work: Callable[["Store"], Awaitable[T]],
    *,
    may_create: bool = False,
    confirm_recovery: Callable[[], None] | None = None,
) -> T:
    """Open the store that the environment names, and do `work` on it."""
    from store.config import Config
    from store.startup import open_store

    config = Config.load()
    if not (may_create or config.database_url or config.sqlite_path.exists()):
        way_out = "Set ONRECORD_DATA_DIR or ONRECORD_DATABASE_URL, or run `onrecord serve` first."
        raise Misconfigured(f"There is no store at {config.sqlite_path}. {way_out}")

    upgrading = logging.getLogger("onrecord.upgrade")
    if not upgrading.hasHandlers():  # Any command may be the first to open an older store.
        upgrading.addHandler(logging.StreamHandler())
        upgrading.setLevel(logging.INFO)

    async def opened() -> T:
        async with open_store(config, confirm_recovery) as store:
            return await work(store)

    return run(opened())


def as_operator(tenant: str, work: Callable[["Store", "Caller"], Awaitable[T]]) -> T:
    """Open the store, and do `work` on it as the command line within one tenant."""

    async def within(store: "Store") -> T:
        return await work(store, await operator_of(store, tenant))

    return with_store(within)


async def operator_of(store: "Store", tenant: str) -> "Caller":
    """The command line, acting within one tenant."""
    from store.records.callers import Caller

    return Caller((await store.tenants.named(tenant)).id, "admin", "cli")


def print_json(value: object) -> None:
    from store.context import wire

    sys.stdout.buffer.write(wire.encode(value) + b"\n")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
