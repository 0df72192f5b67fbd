"""A bundle verifies with nothing else at hand, and whatever is done to it is named."""

import json
import random
import zipfile
from datetime import UTC, datetime, timedelta
from hashlib import sha256

import pytest
import sqlalchemy as sa
from cryptography.exceptions import InvalidSignature

from store.context.blocks import Facts
from store.context.history import resend
from store.context.message import Message
from store.db.statements import table
from store.db.tables.conversations import Call
from store.evidence import sealing
from store.evidence.bundles import archive, layout, verify_bundle
from store.keyring import Keyring
from store.ledger import checkpoints
from store.ledger.checkpoints import VerifierKey
from store.ledger.signers import Signer
from tests.evidence import stranger
from tests.evidence.meddling import execute, named
from tests.evidence.scenes import STILL, add_events, fill, with_clearing
from tests.support.bundles import download, files_of, zipped
from tests.support.memory import tracing_memory
from tests.support.world import sqlite_only


def signed_again(files, signer):
    """As somebody who has a signing key would leave the files."""
    text = layout.manifest_text({name: sha256(data).hexdigest() for name, data in files.items()})
    note = checkpoints.sign_text(text, signer.name, signer.private)
    return files | {"manifest.txt": note.encode()}


async def test_bundles_of_every_scope_verify_here_and_for_a_stranger(new_world, tmp_path):
    world = await new_world(**STILL)
    await add_events(world, 20)
    early = await world.get("/v1/checkpoint")
    conversation = await fill(world)
    auditor, key = await world.caller("auditor"), VerifierKey.parse(early["key"])
    today = datetime.now(UTC).date()

    for count, scope in (
        (1, {"conversation": conversation}),
        (3, {"user": "ann"}),
        (2, {"user": "bob", "until": str(today)}),
        (8, {"since": str(today - timedelta(days=1))}),
    ):
        bundle = await download(auditor, tmp_path / "b.zip", **scope, from_size=early["size"])
        result = await verify_bundle(bundle, key, [early["note"]])
        assert (result.findings, result.conversations) == ([], count)
        (said,) = result.not_checked
        assert ("complete up to the kept" if "since" in scope else "was not checked") in said
        requests = stranger.verify(bundle, early["key"])
    # The erased conversation's is the one request that nobody can rebuild.
    assert sum(each.body not in requests.values() for each in world.sent) == 1
    assert b'"cat"' not in b"".join(files_of(bundle).values()).replace(b"\\", b"")

    assert "no key was pinned" in (await verify_bundle(bundle)).not_checked[0]
    later = (await world.get("/v1/checkpoint"))["note"]
    bundle = await download(auditor, bundle, user="ann")
    assert "was not compared" in (await verify_bundle(bundle, key, [later])).not_checked[0]
    assert len(await world.all("/v1/access-log", kind="export")) == 5

    await auditor.get("/v1/export", status=400)
    await auditor.get("/v1/export", conversation=conversation, user="ann", status=400)
    await auditor.get("/v1/export", until="2001-01-01", status=404)
    await auditor.get("/v1/export", user="ann", from_size=10**6, status=409)
    outsider = await world.caller("auditor", "other")
    await outsider.get("/v1/export", conversation=conversation, status=404)
    await outsider.get("/v1/export", user="ann", status=404)
    await outsider.post(f"/v1/conversations/{conversation}/verify", status=404)
    await (await world.caller("app")).get("/v1/export", user="ann", status=403)


@sqlite_only
async def test_each_altered_deleted_or_reordered_file_is_named(new_world, tmp_path):
    world = await new_world(**STILL)
    conversation, _ = await with_clearing(world, user="ann")
    await world.post("/v1/holds", {"name": "Matter 1", "conversation_id": conversation})
    files = files_of(await download(world, tmp_path / "true.zip", conversation=conversation))
    signer = await sealing.signer_of(world.store)

    async def check(changed):
        bundle = zipped(tmp_path / "changed.zip", changed)
        with pytest.raises((AssertionError, InvalidSignature, LookupError, ValueError)):
            stranger.verify(bundle, str(signer.key))
        return await verify_bundle(bundle, signer.key)

    for name, data in files.items():
        at = len(data) // 2
        lines = data.split(b"\n")
        for changed in (
            files | {name: data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]},
            files | {name: b"\n".join([lines[1], lines[0], *lines[2:]])},
            files | {name: b""},
            {other: files[other] for other in files.keys() - {name}},
        ):
            assert name in {subject for _, subject in named(await check(changed))}
    assert named(await check(files | {"../extra": b""})) == {("file", "../extra")}

    # With the manifest signed again, the ledger alone has to show each change to a line.
    lines = files["records.jsonl"].splitlines(keepends=True)
    for at, line in enumerate(lines):
        value = json.loads(line)
        forgeries = [b""]
        if "json" in value:
            forgeries += [line.replace(b"role", b"Role"), line + line]
        for entry in value.get("entries", []):
            for record in (None, entry["record"] + " "):
                entries = [
                    each | {"record": record} if each is entry else each
                    for each in value["entries"]
                ]
                forgeries.append(json.dumps(value | {"entries": entries}).encode() + b"\n")
        for forgery in forgeries:
            records = b"".join([*lines[:at], forgery, *lines[at + 1 :]])
            bundle = zipped(
                tmp_path / "b.zip", signed_again(files | {"records.jsonl": records}, signer)
            )
            assert not (await verify_bundle(bundle, signer.key)).ok, forgery

    # A whole bundle signed with another key agrees with itself, and fails only against a pin.
    keys = world.store.keys
    forger = Signer(Keyring(bytes(32), keys.token, keys.encryption))
    checkpoint = checkpoints.parse(files["checkpoint.txt"].decode())
    forged = files | {
        "bundle.json": files["bundle.json"].replace(
            *(str(s.key).encode() for s in (signer, forger))
        ),
        "checkpoint.txt": checkpoints.sign(checkpoint, forger.private, forger.name).encode(),
    }
    assert named(await check(signed_again(forged, forger))) == {("signature", "pinned key")}
    assert (await verify_bundle(tmp_path / "changed.zip")).ok

    # Damage in the store is not laundered by the signature on a bundle.
    await execute(world, sa.update(table(Call)).values(cost=1))
    bundle = await download(world, tmp_path / "damaged.zip", conversation=conversation)
    assert {code for code, _ in named(await verify_bundle(bundle, signer.key))} == {"altered"}
    assert b"failed their checks" in files_of(bundle)["report.html"]


@sqlite_only
async def test_a_damaged_or_outsized_zip_gives_findings_in_bounded_memory(
    world, tmp_path, monkeypatch
):
    conversation = await world.create()
    await world.run(conversation, "Hi")
    true = await download(world, tmp_path / "true.zip", conversation=conversation)
    files, data, path = files_of(true), true.read_bytes(), tmp_path / "bad.zip"

    chance = random.Random(0)
    for _ in range(100):
        at = chance.randrange(len(data))
        path.write_bytes(
            chance.choice([data[:at], data[:at] + chance.randbytes(8) + data[at + 8 :]])
        )
        # Some bytes of a zip, such as its dates, say nothing about its files.
        assert not (await verify_bundle(path)).ok or files_of(path) == files
    assert named(await verify_bundle(tmp_path / "absent.zip")) == {("unreadable", "absent.zip")}

    monkeypatch.setattr(archive, "MAX_LINE_BYTES", 1 << 20)
    zeros = bytes(32 << 20)
    for changes, method, says in (
        ({"records.jsonl": zeros}, zipfile.ZIP_DEFLATED, "has a line of over"),
        ({"bundle.json": zeros}, zipfile.ZIP_DEFLATED, "is larger than"),
        ({"proofs.jsonl": b"\n" * 10**6}, zipfile.ZIP_DEFLATED, "Line 1"),
        ({"records.jsonl": b'{"a":' * 10**5}, zipfile.ZIP_DEFLATED, "cannot be read"),
        ({}, zipfile.ZIP_BZIP2, "other than deflate"),
        ({f"{n}{'x' * 50_000}": b"" for n in range(30)}, zipfile.ZIP_STORED, "far more files"),
    ):
        zipped(path, files | changes, method)
        with tracing_memory() as peak:
            result = await verify_bundle(path)
            assert peak() < 8 << 20
        assert says in " ".join(finding.message for finding in result.findings)


@sqlite_only
async def test_the_report_shows_text_as_text_and_what_each_call_saw(world, tmp_path):
    conversation, call = await with_clearing(world, user="<i>", title="</dd><img src=x>")
    await world.post(f"/v1/calls/{call}/measure")
    await world.post("/v1/holds", {"name": "<svg onload=x>", "user": "<i>"})
    report = files_of(await download(world, tmp_path / "b.zip", user="<i>"))["report.html"].decode()

    assert not any(tag in report for tag in ("<script", "<img", "<svg", "<i>", 'src="', "http:"))
    for shown in ("&lt;script&gt;alert(1)", "&lt;img src=x&gt;", "&lt;svg", "fact 3", conversation):
        assert shown in report
    before, after = report.split("was measured")
    assert "<td>inferred" in before
    assert "<td>measured" not in before
    assert '-5">5</a><td>1: tool_result\n<td>cleared<td>measured' in after

    # With its request damaged, a call's marks have no places. That is not having seen everything.
    await execute(world, sa.update(table(Call)).values(parent=0))
    damaged = files_of(await download(world, tmp_path / "b.zip", user="<i>"))["report.html"]
    assert b"failed their checks" in damaged
    assert b"saw every block" not in damaged


@pytest.mark.parametrize("blocks", [[], [0]])
@pytest.mark.parametrize("helper_fields", [False, True])
@pytest.mark.parametrize("cache_markers", [False, True])
def test_a_stranger_cuts_a_message_to_the_same_bytes(blocks, helper_fields, cache_markers):
    marked = {"type": "text", "text": "é\n", "cache_control": {"type": "ephemeral"}}
    content = [
        marked,
        {"type": "text", "text": "", "parsed": [1.0], "né\n": 1},
        {"type": "tool_result", "content": [{"type": "search_result", "content": [marked, 1]}]},
        {"type": "tool_result", "content": [{"type": "text", "text": "plain"}]},
    ]
    raw = json.dumps({"role": "user", "content": content, "more": {"a": 1}}, indent=1)
    cut = {"blocks": blocks, "helper_fields": helper_fields, "cache_markers": cache_markers}
    message = Message(0, 0, 0, 0, raw.encode(), Facts("user", ()))
    expected = resend.cut_message(message, resend.Cut(**cut)).raw
    assert stranger.cut_message(raw, cut).encode() == expected


@sqlite_only
async def test_the_report_shows_each_version_of_a_pin(world, tmp_path):
    conversation = await world.create(messages=[{"role": "user", "content": "Hi"}])
    path, (message,) = f"/v1/conversations/{conversation}/pins", await world.messages(conversation)
    pin = await world.post(path, {"text": "No <nuts>"})
    await world.post(path, {"message_id": message["id"], "index": 0})
    await world.delete(f"/v1/pins/{pin['id']}")
    bundle = await download(world, tmp_path / "b.zip", conversation=conversation)
    report = files_of(bundle)["report.html"].decode()
    for words in ("No &lt;nuts&gt;", "Pin 1</b>: removed", "Pin 2</b>: active", "block 1 of"):
        assert words in report
