"""A bundle is complete up to a kept checkpoint only if its own events rebuild that root."""

import json

from store.evidence import sealing
from store.evidence.bundles import verify_bundle
from tests.evidence import stranger
from tests.evidence.scenes import STILL, add_events
from tests.evidence.test_bundles import signed_again
from tests.support.bundles import download, files_of, zipped
from tests.support.travel import travel
from tests.support.world import sqlite_only

EVERYTHING = {"since": "2000-01-01"}


async def test_every_leaf_rebuilds_the_kept_root_even_after_erasures(
    new_world, tmp_path, monkeypatch
):
    world = await new_world(**STILL)
    for name in ("ann", "bob"):
        conversation = await world.create(user=name)
        await world.run(conversation, "Hello")
        await world.messages(conversation)
    await add_events(world, 300)
    kept = await world.get("/v1/checkpoint")
    travel(monkeypatch, 3)
    await world.erase_user("ann")

    for scope in (EVERYTHING, {"until": kept["signed_at"]}):
        bundle = await download(world, tmp_path / "all.zip", **scope)
        result = await verify_bundle(bundle, checkpoints=[kept["note"]])
        assert (result.findings, result.complete_up_to) == ([], kept["size"])
        assert "complete up to the kept checkpoint" in result.not_checked[-1]
        assert "not compared" not in str(result.not_checked)
        stranger.verify(bundle, kept["key"])

    bundle = await download(world, tmp_path / "all.zip", **EVERYTHING)
    alone = await verify_bundle(bundle)
    assert (alone.ok, alone.complete_up_to) == (True, None)
    assert "cannot be known without a kept checkpoint" in alone.not_checked[-1]
    await world.create()
    later = (await world.get("/v1/checkpoint"))["note"]
    assert (await verify_bundle(bundle, checkpoints=[later])).complete_up_to is None


@sqlite_only
async def test_a_bundle_that_leaves_something_out_is_not_complete(new_world, tmp_path):
    world = await new_world(**STILL)
    conversations = [await world.create(user=name) for name in ("ann", "bob")]
    for each in conversations:
        await world.run(each, "Hello")
    await world.post("/v1/holds", {"name": "Matter", "user": "ann"})
    kept = (await world.get("/v1/checkpoint"))["note"]
    files = files_of(await download(world, tmp_path / "all.zip", **EVERYTHING))
    signer, hidden = await sealing.signer_of(world.store), conversations[1].removeprefix("conv_")

    async def forged(change):
        edited = {
            name: b"".join(
                json.dumps(each).encode() + b"\n"
                for each in change([json.loads(line) for line in files[name].splitlines()])
            )
            for name in ("records.jsonl", "proofs.jsonl")
        }
        bundle = zipped(tmp_path / "b.zip", signed_again(files | edited, signer))
        result = await verify_bundle(bundle, signer.key, [kept])
        return result.complete_up_to is not None, {each.code for each in result.findings}

    def without_bob(lines):
        chain = None
        for line in lines:
            if (chain := line.get("chain", chain)) != hidden:
                yield line

    def with_the_hold_emptied(lines):
        for line in lines:
            entry = line.get("entries", [{}])[0]
            is_hold = entry.get("kind") == "hold_placed"
            yield line | {"salt": "", "entries": [entry | {"record": None}]} if is_hold else line

    def reordered(lines):
        for line in lines:
            yield line | {"earlier": line["earlier"][::-1]} if "earlier" in line else line

    assert await forged(list) == (True, set())
    assert await forged(without_bob) == (False, set())
    assert await forged(with_the_hold_emptied) == (False, {"missing"})
    assert await forged(reordered) == (False, {"checkpoint"})
