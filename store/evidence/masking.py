"""How the ledger says that a credential was removed from a record that it had committed to.

A later event commits to the masked record and to the commitment that it replaces. That would let
any record be rewritten, so the event also has a code that takes the key file to work out.
"""

from collections.abc import Sequence

from store.keyring import Keyring
from store.ledger import chain
from store.ledger.chain import Entry

ACTOR = "upgrade"
KINDS = {"settings": "masked_settings", "request": "masked_request"}
AUTHORITY = "masking"


def replacement(salt: bytes, original: Entry, masked: bytes) -> Entry:
    """The entry that puts the masked record in the place of the original's."""
    record = b"%b\n%b" % (original.commitment.hex().encode(), masked)
    return chain.commit(salt, KINDS[original.kind], original.subject, record)


def authority(keys: Keyring, replacements: Sequence[Entry]) -> Entry:
    """The entry that shows that these were made by a holder of the key file."""
    message = b"masking\n" + b"".join(each.commitment for each in replacements)
    return Entry(AUTHORITY, 0, keys.authenticate(message))
