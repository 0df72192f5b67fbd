"""The sieve of a scan never rules out what the close search would find."""

import json
import random

from store.audit import call_views, scans, sieve
from store.audit.keywords import Keywords
from store.audit.phrases import Phrase
from store.context.message import Body
from tests.console.visiting import Visitor
from tests.support.messages import assistant, tool_result, tool_use, user
from tests.support.world import sqlite_only

PIECES = ["zep", "pe", "lin", "ZEP", "ｚｅｐ", "\u00ad", " ", "\n", "ﬁ", "fi", "é", "e\u0301"]
PIECES += ["\\u007aep", "\\n", '"', "\u2019", "'", "약", "\u110b\u1163\u11a8", "😀", "𝐳ep", "/"]
PHRASES = ["zeppe", "pe lin", "fi", "é", "zep'", "약", "zep약", '"', "lin/", "😀", "u007a"]


def texts(*parts):
    return [{"type": "text", "text": part} for part in parts]


def test_keywords_pass_every_message_that_holds_the_phrase():
    rng, phrases = random.Random(1), [Phrase(each) for each in PHRASES]
    pairs, found, ruled_out = [(each, Keywords(each)) for each in phrases], 0, 0
    for _ in range(1500):
        parts = ["".join(rng.choices(PIECES, k=rng.randint(1, 4))) for _ in range(2)]
        content = rng.choice(
            [
                "".join(parts),
                texts(*parts),
                [tool_result("t", texts(*parts))],
                [tool_result("t", "".join(parts))],
                [tool_result("t", json.dumps("".join(parts)))],
                [{"type": "tool_use", "id": "t", "name": "n", "input": {parts[0]: parts[1]}}],
            ]
        )
        raw = json.dumps(user(content), ensure_ascii=rng.random() < 0.5).encode()
        body = Body.of(raw.replace(b'"text"', b'"t\\u0065xt"') if rng.random() < 0.2 else raw)
        for phrase, keywords in pairs:
            is_there, may_be = bool(phrase.in_message(body.raw)), keywords.may_be_in_message(body)
            assert may_be or not is_there, (phrase.folded, body.raw)
            found, ruled_out = found + is_there, ruled_out + (not may_be)
    assert found > 1000
    assert ruled_out > 3000


def test_keywords_read_escapes_within_escapes():
    keywords = Keywords(Phrase("zeppelin"))
    for written in (rb"\\ud835\\udc33eppelin", rb"\\\u0075007aeppelin", rb"\u005cu007aeppelin"):
        raw = b'{"role":"user","content":"%b"}' % written
        assert Phrase("zeppelin").in_message(raw)
        assert keywords.may_be_in(raw), written


async def test_only_conversations_that_may_hold_the_phrase_are_searched_closely(world, monkeypatch):
    long, used = "word " * 8000, [user("Hi"), assistant([tool_use("t")])]
    holders = [
        await world.create(messages=[user("a Zep"), user("pelin")]),
        await world.create(messages=[user(texts("zep", "pelin"))]),
        await world.create(messages=[*used, user([tool_result("t", texts("z", "eppelin"))])]),
        await world.create(messages=[user(f"{long} zep\u00adpelin")]),
        await world.create({"system": texts(f"{long} zep", "pelin")}),
        await world.create(messages=[user("Hi"), assistant("Ho")] * 200 + [user("zeppelin")]),
    ]
    holders.append(await world.create())
    await world.post(f"/v1/conversations/{holders[-1]}/pins", {"text": "A zeppelin"})
    for _ in range(3):
        other = await world.create({"system": long}, messages=[user(long), assistant("It’s so.")])
        for _ in range(3):
            await world.run(other, "An airship?")
    searched, search = [], scans._search
    monkeypatch.setattr(scans, "_search", lambda *given: searched.append(1) or search(*given))
    monkeypatch.setattr(sieve, "_PACKS_AT_ONCE", 2)
    page = await world.get("/v1/scan", phrase="zeppelin")
    assert {each["conversation_id"] for each in page["data"]} == set(holders)
    assert len(searched) == len(holders)
    assert page["messages_read"] == 432
    assert (page["conversations_done"], page["conversations"]) == (10, 10)


@sqlite_only
async def test_a_scan_of_a_whole_tenant_shows_how_far_it_has_got(world, monkeypatch):
    for _ in range(3):
        await world.create(messages=[user("Hi")])
    monkeypatch.setattr(call_views, "PAGE_SECONDS", 0)
    monkeypatch.setattr(scans, "_BATCH_SIZE", 0)
    progress, token = [], {}
    while token is not None:
        page = await world.get("/v1/scan", phrase="zeppelin", **token)
        progress.append((page["conversations_done"], page["conversations"]))
        token = page["next_page"] and {"page": page["next_page"]}
    assert progress == [(1, 3), (2, 3), (3, 3)]
    shown = await (await Visitor.signed_in(world)).get("/console/ask", phrase="zeppelin")
    assert "1 of 3 conversations searched" in shown
    assert "The search goes on by itself" in shown
