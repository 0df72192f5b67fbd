"""What the person verifying brings along: a pinned key, and checkpoints kept from earlier."""

from collections.abc import Iterable, Sequence

from store.errors import InvalidInput
from store.evidence.findings import Verification
from store.ledger import checkpoints, signers
from store.ledger.checkpoints import Checkpoint, VerifierKey

KEPT = "kept checkpoint"


def check_pinned(
    pinned: VerifierKey, key: VerifierKey, handovers: Sequence[str], result: Verification
) -> None:
    """Check that `key`, which signs now, is the pinned key or one that it was handed over to."""
    if key not in signers.successors(pinned, handovers):
        message = f"The signing key is {key}, which is neither the pinned key nor its successor."
        result.fail("signature", "pinned key", message)


def read_kept(
    notes: Iterable[str], keys: Sequence[VerifierKey], result: Verification
) -> list[Checkpoint]:
    kept = []
    for note in notes:
        try:
            kept.append(checkpoints.parse(note))
        except InvalidInput as error:
            result.fail("unreadable", KEPT, str(error))
            continue
        if not checkpoints.signed_by(note, keys):
            result.fail("signature", KEPT, "It is not signed by any of this ledger's keys.")
    return kept


def find_foreign(kept: Iterable[Checkpoint], origins: Sequence[str], result: Verification) -> None:
    for checkpoint in kept:
        if checkpoint.origin not in origins:
            message = f"It is of the ledger {checkpoint.origin}, which is not here."
            result.fail("checkpoint", KEPT, message)
