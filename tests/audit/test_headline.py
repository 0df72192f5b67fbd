"""Where a phrase or a block left the view, in the route, the command and the page."""

import random
from collections import Counter

from store.audit import call_views
from store.cli import answers
from store.simulator import Fault, Reply
from tests.audit.scenes import number, part, ranges
from tests.console.visiting import Visitor, links
from tests.support.edits import COMPACTING, edits
from tests.support.messages import text
from tests.support.world import sqlite_only

CAT = "My cat is Zorro"
LONG = "word " * 42_000


async def ask(world, conversation, phrase=CAT, **params):
    return await world.get(f"/v1/conversations/{conversation}/ask", phrase=phrase, **params)


async def follow(world, conversation, message):
    name = part("msg", conversation, message)
    return await world.get(f"/v1/conversations/{conversation}/messages/{name}/history")


async def compact(world, conversation, summary=None):
    world.sim.script(*[summary] * bool(summary))
    return await world.post(f"/v1/conversations/{conversation}/compact", {})


def left(page):
    return [first for first, _, has_left in ranges(page, "left") if has_left]


def transitions(page):
    return [(number(each["call_id"]), each["state"]) for each in page["transitions"]]


async def zorro(world):
    """Call 4's summary, message 8, keeps the cat. Call 6's, message 12, drops it."""
    conversation = await world.create(edits(COMPACTING))
    turns = [(CAT, ""), ("Hm", ""), ("Ah", ""), (LONG, CAT), ("Oh", ""), (LONG, "Pets.")]
    for said, summary in [*turns, ("So", "")]:
        world.sim.script(Reply("Noted.", summary=summary))
        await world.run(conversation, said)
    return conversation


async def test_only_in_a_summary_is_told_from_gone(world, capfd, monkeypatch):
    conversation = await zorro(world)
    page = await ask(world, conversation)
    assert left(page) == [6]
    assert transitions(page) == [(1, "seen"), (4, "summary_only"), (6, "gone")]
    headline = "It was only in a summary from call 4. It left the view: gone from call 6."
    assert page["headline"] == headline

    monkeypatch.setenv("COLUMNS", "200")
    await answers.ask(world.store, conversation, CAT, 0, None, as_json=False)
    assert capfd.readouterr().out.startswith(headline)
    visitor = await Visitor.signed_in(world)
    shown = await visitor.read(f"/console/conversations/{conversation}/ask", phrase=CAT, limit=1)
    assert headline in shown.replace(" .", ".")

    monkeypatch.setattr(call_views, "PAGE_SECONDS", 0)
    paged, token = [], {}
    while token is not None:
        one = await ask(world, conversation, limit=1, **token)
        assert (one["headline"], one["transitions"]) == (headline, page["transitions"])
        paged += one["data"]
        token = one["next_page"] and {"page": one["next_page"]}
    assert paged == page["data"]


@sqlite_only
async def test_each_pass_is_given_the_summary_that_it_had(world):
    conversation = await zorro(world)
    for page in (await ask(world, conversation), await follow(world, conversation, 1)):
        had = {
            call: number(summary)
            for first, last, summary in ranges(page, "summary_id")
            for call in range(first, last + 1)
        }
        assert had == {1: None, 2: None, 3: None, 4: 8, 5: 8, 6: 12, 7: 12}
    visitor, last = await Visitor.signed_in(world), part("msg", conversation, 12)
    block = await visitor.get(f"/console/messages/{part('msg', conversation, 1)}")
    assert any(last in each for each in links(block))
    call = f"/console/calls/{part('call', conversation, 6)}"
    assert f"stood in for these messages {CAT}" in await visitor.read(call, **{"pass": 0})
    assert f"stood in for these messages {CAT}" not in await visitor.read(call)


@sqlite_only
async def test_the_link_opens_the_last_summary_of_a_reply_that_wrote_two(world):
    conversation = await world.create(edits(COMPACTING))
    await world.run(conversation, CAT)
    first, second = ({"type": "compaction", "content": each} for each in ("Pets.", "A dog."))
    world.sim.script([first, text("Well."), second, text("Noted.")])
    await world.run(conversation, "Go on")
    await world.run(conversation, "And?")
    assert ranges(await ask(world, conversation), "summary_index")[-1] == (3, 3, 2)
    page = await ask(world, conversation, "A dog")
    assert transitions(page) == [(2, "summary_only")]
    visitor = await Visitor.signed_in(world)
    shown = await visitor.get(f"/console/conversations/{conversation}/ask", phrase=CAT)
    assert any(f"{part('msg', conversation, 4)}?index=2" in each for each in links(shown))


@sqlite_only
async def test_nothing_leaves_at_a_summarisers_call(world):
    conversation = await world.create(options={"keep_last_turns": 1})
    for said in ("Hello", CAT):
        await world.run(conversation, said)
    await compact(world, conversation)
    await world.run(conversation, "And?")
    phrase, block = await ask(world, conversation), await follow(world, conversation, 3)
    for page in (phrase, block):
        assert left(page) == []
        assert page["headline"] == "It stayed in view from call 2 to call 4."
    assert "only wrote a summary" in phrase["data"][2]["explanation"]
    assert ranges(block, "state", "cause")[2] == (3, 3, "omitted", "kept_verbatim")
    assert left(await follow(world, conversation, 1)) == [4]


@sqlite_only
async def test_every_leaving_and_return_is_shown(world):
    conversation = await world.create()
    for said in (CAT, "Hm", CAT, "Ah"):
        await world.run(conversation, said)
        if said == CAT:
            await compact(world, conversation, "Pets.")
    page = await ask(world, conversation)
    assert left(page) == [3, 6]
    assert page["headline"] == (
        "It left the view: gone from call 3. It was back in view from call 4."
        " It left the view: gone from call 6."
    )


@sqlite_only
async def test_nothing_leaves_at_a_failure_a_refusal_or_another_branch(new_world):
    world = await new_world(max_attempts=1)
    conversation = await world.create(edits(COMPACTING))
    for said in ("Hello", CAT):
        await world.run(conversation, said)
    lossy = [{"type": "compaction", "content": "Pets."}, text("Well, " * 20)]
    for step in (Fault("400"), Fault("cut", after=6, reply=lossy), Reply(lossy, "refusal")):
        world.sim.script(step)
        await world.run(conversation, "Again")
    await world.run(conversation, "Otherwise", parent_id=part("msg", conversation, 2))
    for page in (await ask(world, conversation), await follow(world, conversation, 3)):
        assert left(page) == []
        assert page["headline"] == (
            "The branch of call 6 never had it. On another branch: It was in view in call 2."
        )

    world.sim.script(lossy)
    for _ in range(2):
        await world.run(conversation, "Go on", parent_id=part("msg", conversation, 4))
    page = await ask(world, conversation)
    assert [each["on_latest_branch"] for each in page["transitions"]] == [True, False]
    assert page["headline"] == (
        "It stayed in view from call 2 to call 8. It also came or went on other branches."
    )
    visitor = await Visitor.signed_in(world)
    for address in (
        f"/console/conversations/{conversation}/ask?phrase=Zorro",
        f"/console/messages/{part('msg', conversation, 3)}",
    ):
        assert "gone from call 7 . On another branch." in await visitor.read(address)


@sqlite_only
async def test_the_simulators_summaries_keep_the_latest_facts(world):
    conversation = await world.create()
    for said in (f"Hello. {CAT}.", "I live in Leeds. We moved. Our car is red.", "And?"):
        await world.run(conversation, said)
        await compact(world, conversation)
    assert transitions(await ask(world, conversation)) == [
        (1, "seen"),
        (3, "summary_only"),
        (5, "gone"),
    ]


def standing(received, fact):
    """What the simulator's answering passes had of a fact."""
    blocks = [b for seen in received.passes if seen.kind == "message" for b in seen.shown]
    holders = {block.is_summary for block in blocks if fact in block.text}
    return "seen" if False in holders else "summary_only" if holders else "gone"


@sqlite_only
async def test_the_headline_agrees_with_the_simulators_log(new_world):
    world, tally = await new_world(max_attempts=1), Counter()
    facts = [f"My pet is number {n}." for n in range(6)]
    for seed in range(4):
        rng, start, on_demand = random.Random(seed), len(world.sent), seed % 2
        options = {"keep_last_turns": seed // 2}
        conversation = await world.create(edits(COMPACTING), options=options)
        lines = {"root": []}  # For each reply, the answered calls that led to it.
        head = "root"
        for _ in range(16):
            kind = rng.choice(["say", "say", "compact", "compact", "fail", "branch"])
            if kind == "compact" and on_demand:
                await world.request("POST", f"/v1/conversations/{conversation}/compact", {})
                continue
            head = rng.choice(list(lines)[-2:]) if kind == "branch" else head
            world.sim.script(*[Fault("500")] * (kind == "fail"))
            said = " ".join(rng.sample(facts, 2)) + f" {LONG}" * (kind == "compact")
            run = await world.run(
                conversation, said, **{"parent_id": head} if kind == "branch" else {}
            )
            if run["status"] == "completed":
                reply = run["messages"][-1]["id"]
                lines[reply], head = [*lines[head], number(run["call_ids"][-1])], reply
        log = dict(enumerate(world.sent[start:], 1))
        answered = sorted(line[-1] for line in lines.values() if line)
        for fact in facts:
            page = await ask(world, conversation, fact)
            reported = transitions(page)
            tally.update(state for _, state in reported)
            for call, state in reported:
                assert call in answered
                assert standing(log[call], fact) == state, (seed, fact, call)
            expected, previous = [], "gone"
            for call in max(lines.values(), key=lambda line: line[-1:]):
                state = standing(log[call], fact)
                expected += [(call, state)] * (state != previous)
                previous = state
            latest = [t for t in page["transitions"] if t["on_latest_branch"]]
            found = transitions({"transitions": latest})
            # A summary can drop a fact before any answering pass has had it.
            found = found[1:] if found and found[0][1] == "gone" else found
            assert found == expected, (seed, fact)
            for call, state in expected[-1:]:
                words = {"seen": "view", "summary_only": "only in a summary", "gone": "gone"}[state]
                assert f"{words} from call {call}" in page["headline"] or (
                    f"in view in call {call}" in page["headline"]
                )
    assert min(tally[state] for state in ("seen", "summary_only", "gone")) > 10
