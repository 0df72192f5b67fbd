"""The master key, and recovery from a lost key file."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from store.cli.shared import app, counted, with_store
from store.errors import Conflict, Misconfigured

if TYPE_CHECKING:
    from store.records.store import Store

_COST = """\
Go on only if every copy of the key file is lost. If another machine or a backup has one, put it
at {path} instead. Recovery keeps every record, but cannot be undone:
- auditors have to pin a new signing key;
- tenants' own upstream keys and stored MCP tokens have to be given again;
- every running process has to be restarted with the new file."""


@app.command("rotate-master-key")
def rotate_master_key() -> None:
    """Move the data keys from ONRECORD_PREVIOUS_MASTER_KEY to ONRECORD_MASTER_KEY.

    No content is rewritten, and the service can keep running. If it is cut short, run it again.
    """
    from store.config import Config
    from store.db import rewrapping

    if Config.load().master_key is None:
        raise Misconfigured("Set ONRECORD_MASTER_KEY to the new key, or to `none` to have none.")

    async def work(store: "Store") -> None:
        done = await rewrapping.rotate(store.database)
        master = store.database.encryption.wrapper.masters[0]
        state = f"under the master key {master.name}" if master else "stored without a master key"
        typer.echo(f"Rewrapped {counted(done.keys, 'data key')}. The data keys are {state}.")
        if done.damaged:
            damaged = counted(done.damaged, "damaged data key")
            sys.exit(f"onrecord: {damaged} could not be rewrapped. Run `onrecord verify`.")
        if done.needs_scrub:
            raise Conflict(
                "Another program is reading the database, so SQLite's files still hold the keys as"
                " they were. Run this again when it has finished."
            )

    with_store(work)


@app.command("recover-keys")
def recover_keys(
    yes: Annotated[bool, typer.Option("--yes", help="Every copy is lost. Do not ask.")] = False,
) -> None:
    """Replace a key file that is lost for good, and print the new public key, to pin."""
    from store.config import Config
    from store.evidence import recovery

    path = Config.load().keys_path

    def confirm() -> None:
        if not yes:
            typer.echo(_COST.format(path=path), err=True)
            typer.confirm("Is every copy lost?", abort=True, err=True)

    recovered = with_store(recovery.finish, confirm_recovery=confirm)
    typer.echo(str(recovered.key))
    typer.echo(
        f"Wrote {path}. Back it up, copy it to every other machine, and restart every process."
        " Give auditors the key above: `onrecord verify` reports a change of signer until it is"
        " pinned with --key.",
        err=True,
    )
    if names := ", ".join(recovered.lost_upstream_keys):
        typer.echo(
            f"These tenants make no calls until an admin sets an upstream key: {names}.", err=True
        )
