"""Where a phrase is found, and where it must not be."""

import pytest

from store.audit.phrases import Phrase
from store.errors import InvalidInput
from tests.support.messages import text, tool_result, tool_use

IMAGE = {"type": "image", "source": {"type": "url", "url": "https://example.test/rash.png"}}
NOTE = {
    "type": "document",
    "source": {"type": "text", "media_type": "text/plain", "data": "A rash"},
}
CITED = text("See above.") | {"citations": [{"type": "char_location", "cited_text": "a rash"}]}
DEFINED = {"type": "tool_definition", "definition": {"name": "x", "description": "For a rash"}}
DEFERRED = DEFINED | {"definition": DEFINED["definition"] | {"defer_loading": True}}


@pytest.mark.parametrize(
    ("phrase", "blocks", "found"),
    [
        ("no NUTS", [text("No\n\t nuts, please")], [(0, 0, "text")]),
        ("café straße", [text("CAFE\u0301\u00a0STRASSE")], [(0, 0, "text")]),
        ("patient's file", [text("Pa\u00adtient\u2019s \ufb01le")], [(0, 0, "text")]),
        ("no nuts", [text("no more nuts")], []),
        ('said "no" at café', [tool_use("t", note='She said "no"\nat café')], [(0, 0, "text")]),
        ('"dose": 5', [tool_use("t", dose=5)], [(0, 0, "text")]),
        ('"dose":5', [tool_use("t", dose=5)], [(0, 0, "text")]),
        ("nuts", [tool_use("t", note="\nuts")], []),
        ("lookup", [tool_use("t")], [(0, 0, "name")]),
        ("zoë 😀 ok", [tool_result("t", r'{"n": "Zo\u00eb \ud83d\ude00\nok"}')], [(0, 0, "text")]),
        ("no nuts", [text("Hi"), text("no"), text("nuts")], [(1, 2, "text")]),
        (
            "no nuts at all",
            [text("x" * 99 + "no nu"), text("ts"), text("at all")],
            [(0, 2, "text")],
        ),
        ("no nuts", [text("no"), IMAGE, text("nuts")], []),
        ("no nuts", [tool_result("t", [text("no nu"), text("ts")])], [(0, 0, "text")]),
        ("rash", [NOTE], [(0, 0, "text")]),
        ("rash", [{"type": "tool_addition", "tool": DEFINED}], [(0, 0, "definition")]),
        ("rash", [{"type": "tool_addition", "tool": DEFERRED}], [(0, 0, "unsure")]),
        ("rash", [{"type": "compaction", "content": "A rash."}], [(0, 0, "summary")]),
        ("rash", [{"type": "thinking", "thinking": "A rash?"}], [(0, 0, "thinking")]),
        ("rash", [IMAGE, CITED], [(0, 0, "unsure"), (1, 1, "unsure")]),
        ("rash", [{"type": "redacted_thinking", "data": "rash"}, tool_result("rash")], []),
        ("a.c", [text("abc"), text("abc")], []),
    ],
)
def test_a_phrase_is_found_in_what_a_model_reads_however_it_is_spelt(phrase, blocks, found):
    assert [(m.first, m.last, m.kind) for m in Phrase(phrase).in_blocks(blocks)] == found


def test_an_excerpt_shows_the_words_as_they_were_written():
    excerpt = Phrase("no nuts").excerpt("x" * 500 + " NO\nNuts " + "y" * 500)
    assert excerpt == f"…{'x' * 59} NO Nuts {'y' * 59}…"


@pytest.mark.parametrize("phrase", ["", " \n\u200b", "x" * 1001])
def test_a_blank_or_huge_phrase_is_refused(phrase):
    with pytest.raises(InvalidInput, match="phrase"):
        Phrase(phrase)
