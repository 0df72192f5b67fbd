import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from store.errors import InvalidInput
from store.ledger.checkpoints import Checkpoint, VerifierKey, parse, sign, signed_by, verify

KEY, OTHER = (Ed25519PrivateKey.from_private_bytes(bytes([seed]) * 32) for seed in (1, 2))
CHECKPOINT = Checkpoint("example.com/log", 10, bytes(range(32)))
VERIFIER = VerifierKey.of(CHECKPOINT.origin, KEY)
NOTE = sign(CHECKPOINT, KEY)


def test_the_example_in_the_c2sp_signed_note_specification_verifies():
    key = VerifierKey.parse("example.com/foo+530d903a+AekyeRrm56hApGFkyQR4ZCbV54Id2LKaANYcrnKv3U2k")
    note = (
        "This is an example message.\n\n— example.com/foo Uw2QOkn8srV1yJGh2VYRlL1Tnagv1YEq6TfXppzi2"
        "ONncAlTgK7Ztg1ERYNZXsYjOBH3mFXmRKuwHjG1Yu72IneyaQM=\n"
    )
    assert signed_by(note, [key]) == [key]


@pytest.mark.parametrize(
    "saved", [NOTE, NOTE.strip(), "\ufeff" + NOTE.replace("\n", "\r\n") + "\r\n"]
)
def test_a_checkpoint_verifies_however_it_was_saved(saved):
    assert verify(saved, [VerifierKey.parse(f"{VERIFIER}\n")]) == CHECKPOINT


def test_an_altered_checkpoint_or_another_key_does_not_verify():
    altered = NOTE.replace("\n10\n", "\n7\n")
    assert (parse(altered).size, verify(altered, [VERIFIER])) == (7, None)
    assert verify(NOTE, [VerifierKey.of(CHECKPOINT.origin, OTHER)]) is None


def test_signatures_of_unknown_keys_are_passed_over():
    cosigned = NOTE + sign(CHECKPOINT, OTHER, "witness").rpartition("\n\n")[2]
    assert signed_by(cosigned, [VERIFIER]) == [VERIFIER]


def test_a_note_with_sixteen_large_signatures_is_accepted():
    """The format demands 16, and post-quantum signatures run to many kilobytes."""
    cosigned = NOTE + "".join(f"— witness{n} {'AAAA' * 10_000}\n" for n in range(15))
    assert verify(cosigned, [VERIFIER]) == CHECKPOINT


@pytest.mark.parametrize(
    "note",
    ["", NOTE[:-3], NOTE.replace("—", "-"), NOTE.replace("\n10\n", "\n010\n"), NOTE * 10_000],
    ids=len,
)
def test_a_malformed_checkpoint_is_refused(note):
    with pytest.raises(InvalidInput, match="checkpoint"):
        parse(note)


@pytest.mark.parametrize("text", ["", str(VERIFIER)[:-1], "x" + str(VERIFIER)])
def test_a_miscopied_key_is_refused(text):
    with pytest.raises(InvalidInput, match="verifier key"):
        VerifierKey.parse(text)
