"""What the person verifying brings along: a pinned key, and checkpoints kept from earlier."""

from collections.abc import Iterable, Sequence

from store.errors import InvalidInput
from store.evidence.findings import Verification
from store.ledger import checkpoints, signers
from store.ledger.checkpoints import Checkpoint, VerifierKey

KEPT = "kept checkpoint"

SIGNER_CHANGED = (
    "The signer changed: a lost key file was replaced by {}, which the old key could not vouch for."
    " Confirm that key with the operator, then pin it with `onrecord verify --key`."
)
_LOST_SIGNER = (
    "The signature of the kept checkpoint of {:,} events was not checked: it is by no known key,"
    " and the key file was once lost."
)


def check_signer(
    pinned: VerifierKey | None, key: VerifierKey, handovers: Sequence[str], result: Verification
) -> None:
    """Check that `key`, which signs now, is the pinned key or one that it was handed over to.

    With none pinned, only a change of signer is a finding.
    """
    if pinned and key in signers.successors(pinned, handovers):
        return
    if recovered := signers.recovered_key(key, handovers):
        result.fail("signature", "signer", SIGNER_CHANGED.format(recovered))
    elif pinned:
        message = f"The signing key is {key}, which is neither the pinned key nor its successor."
        result.fail("signature", "pinned key", message)


def read_kept(
    notes: Iterable[str], key: VerifierKey, handovers: Sequence[str], result: Verification
) -> list[Checkpoint]:
    keys, was_lost = signers.predecessors(key, handovers), signers.recovered_key(key, handovers)
    kept = []
    for note in notes:
        try:
            kept.append(checkpoints.parse(note))
        except InvalidInput as error:
            result.fail("unreadable", KEPT, str(error))
            continue
        if checkpoints.signed_by(note, keys):
            continue
        if was_lost:  # Its root is compared all the same.
            result.not_checked.append(_LOST_SIGNER.format(kept[-1].size))
        else:
            result.fail("signature", KEPT, "It is not signed by any of this ledger's keys.")
    return kept


def find_foreign(kept: Iterable[Checkpoint], origins: Sequence[str], result: Verification) -> None:
    for checkpoint in kept:
        if checkpoint.origin not in origins:
            message = f"It is of the ledger {checkpoint.origin}, which is not here."
            result.fail("checkpoint", KEPT, message)
