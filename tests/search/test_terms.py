"""What matches a search, and that the index's terms never miss a match."""

import hashlib
import json
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from store.context import search_terms as terms
from store.context.blocks import read_facts
from store.context.message import Body
from store.context.search_terms import Matcher
from tests.support.messages import assistant, text, tool_use


def hashed(term):
    return terms.hashed(term, lambda data: hashlib.sha256(data).digest())


def is_candidate(wanted, said):
    held = list(map(hashed, terms.indexed(said, 10_000)))
    return all(
        any(each.startswith(hashed(term)) if is_prefix else each == hashed(term) for each in held)
        for term, is_prefix in wanted.terms
    )


@pytest.mark.parametrize(
    ("query", "said", "matches"),
    [
        ("환불", "부분환불을 요청합니다", True),
        ("환불", "환경 불만", False),
        (unicodedata.normalize("NFD", "환불"), "환불을", True),
        ("환불", unicodedata.normalize("NFD", "환불을"), True),
        ("猫", "我家的猫很可爱", True),
        ("爱", "我家的猫很可爱", True),
        ("東京タワー", "昨日は東京タワーに行った", True),
        ("ﾀﾜｰ", "東京タワー", True),
        ("京都", "東京と首都", False),
        ("ai", "AI를 배워요", True),
        ("ภาษา", "เรียนภาษาไทย", True),
        ("किताब", "यह किताबें हैं", True),
        ("किताब", "कातिब", False),
        ("STRASSE", "Die Straße", True),
        ("istanbul", "İSTANBUL", True),
        ("cafe\u0301", "CAFÉ", True),
        ("café", "cafe", False),
        ("INV-2026", "INV 2026", True),
        ("invoice", "Two invoices", True),
        ("voice", "Two invoices", False),
        ("in", "Two invoices", False),
        ("conversation", "a conversant man", False),
        ("late parcel", "The parcel is late", True),
        ("late parcel", "The parcel is here", False),
        ("INV-2026", "see inv-20260114.", True),
        ("3.14", "3 and then 14", False),
        ("user_id", "set the user_id", True),
        ('"parcel" OR', "parcel", False),
        ("a\0b", "a\0b", True),
        ("🎉", "done🎉🎉", True),
    ],
)
def test_words_match_by_their_beginning_and_unspaced_text_anywhere(query, said, matches):
    wanted = Matcher(query)
    assert (wanted.snippet(said) is not None) == matches
    assert not matches or is_candidate(wanted, [said])


TEXT = st.text("abcAß1 _-'\0한글ᄒ猫タｰ\u0301\u0940कก🎉İ", max_size=40)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(TEXT, TEXT, st.integers(0, 40), st.integers(1, 20))
def test_the_index_never_misses_a_match(said, other, start, length):
    wanted = Matcher(said[start : start + length])
    if wanted.snippet(said) is not None:
        assert is_candidate(wanted, [said, other, said + "a"])


def test_hashed_terms_still_narrow_a_search_down():
    said = ["The carpet for order 20260114 is in 東京"]
    others = ["cart", "carpool", "20260215", "at", "京都", "猫"]
    assert [each for each in others if is_candidate(Matcher(each), said)] == []


def test_a_snippet_is_the_original_text_around_the_match():
    said = unicodedata.normalize("NFD", "안녕 ") * 500 + "The\nPARCEL " + "x" * 500
    snippet = Matcher("parcel").snippet(said)
    assert "The PARCEL x" in snippet
    assert (snippet[0], snippet[-1], len(snippet) < 210) == ("…", "…", True)


def test_blocks_are_apart_unless_a_citation_cut_them():
    cited = text("색") | {"citations": [{"type": "char_location"}]}
    blocks = [text("one"), text("two"), tool_use("t"), text("검"), cited]
    raw = json.dumps(assistant(blocks)).encode()
    assert terms.spoken(Body(raw, read_facts(raw))) == "one\ntwo\n검색"
