"""An installation's signing key, and the handovers that link it to the keys it replaced.

A handover is a note that names a retiring key and its successor, signed by both. Trust starts from
a key file or a pinned key and follows handovers. It never starts from the database or a bundle.
A key that replaces a lost one has no handover. A note that it alone signed says so instead.
"""

from collections.abc import Iterable, Sequence

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from store.errors import InvalidInput
from store.keyring import Keyring
from store.ledger import checkpoints
from store.ledger.checkpoints import VerifierKey

_HANDOVER = "onrecord/handover/v1"
_RECOVERY = "onrecord/recovery/v1"


class Signer:
    def __init__(self, keys: Keyring) -> None:
        self.name = keys.name or Keyring.name_for(keys.fingerprint)
        self.handovers = keys.handovers
        self.private = Ed25519PrivateKey.from_private_bytes(keys.signing)
        self.key = VerifierKey.of(self.name, self.private)

    def origin(self, tenant_name: str) -> str:
        return f"{self.name}/{tenant_name}"

    def known_keys(self) -> list[VerifierKey]:
        """This key, then those that it replaced."""
        return predecessors(self.key, self.handovers)

    def hand_over(self, successor: "Signer") -> str:
        text = f"{_HANDOVER}\n{self.key}\n{successor.key}\n"
        return checkpoints.sign_text(text, self.name, self.private, successor.private)

    def declare_recovery(self) -> str:
        return checkpoints.sign_text(_recovery_text(self.key), self.name, self.private)


def recovered_key(key: VerifierKey, handovers: Sequence[str]) -> VerifierKey | None:
    """The key, or the earliest of its predecessors, if that took the place of a lost one."""
    first = predecessors(key, handovers)[-1]
    notes = (note for note in handovers if checkpoints.text_of(note) == _recovery_text(first))
    return first if any(checkpoints.signed_by(note, [first]) for note in notes) else None


def successors(key: VerifierKey, handovers: Sequence[str]) -> list[VerifierKey]:
    """The key, then those that it was handed over to."""
    return _follow(key, _links(handovers))


def predecessors(key: VerifierKey, handovers: Sequence[str]) -> list[VerifierKey]:
    """The key, then those that were handed over to it."""
    return _follow(key, [(new, old) for old, new in reversed(_links(handovers))])


def _recovery_text(key: VerifierKey) -> str:
    """Shaped like a handover from no key, so that a verifier that follows those passes it by."""
    return f"{_RECOVERY}\nlost\n{key}\n"


def _follow(
    key: VerifierKey, links: Iterable[tuple[VerifierKey, VerifierKey]]
) -> list[VerifierKey]:
    keys = [key]
    for start, end in links:
        if start == keys[-1]:
            keys.append(end)
    return keys


def _links(handovers: Sequence[str]) -> list[tuple[VerifierKey, VerifierKey]]:
    links = []
    for note in handovers:
        kind, *named = checkpoints.text_of(note).splitlines()
        if kind == _RECOVERY:
            continue
        keys = [VerifierKey.parse(line) for line in named]
        if kind != _HANDOVER or len(keys) != 2 or checkpoints.signed_by(note, keys) != keys:
            raise InvalidInput("A handover is not signed by both of the keys that it names.")
        links.append((keys[0], keys[1]))
    return links
