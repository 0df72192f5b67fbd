"""A form that is refused comes back with what was typed, and the error beside its field."""

import html
import re

from tests.console.visiting import Visitor, words
from tests.support.world import sqlite_only


def fields(page):
    """{name: (value, error)} of the fields that have either."""
    found = re.findall(
        r'<input type="\w+" name="(\w+)" value="([^"]*)"[^>]*></label>'
        r'(?:<p class="error"[^>]*>([^<]*))?',
        page,
    )
    return {name: (html.unescape(value), error) for name, value, error in found if value or error}


@sqlite_only
async def test_every_wrong_field_of_a_search_is_shown_with_its_error_and_nothing_is_listed(world):
    await world.create(title="Listed")
    visitor = await Visitor.signed_in(world)
    before = await world.all("/v1/access-log", kind="list")
    page = await visitor.get("/console", 400, user="a\tb", text="kept", model="m" * 300)
    assert fields(page) == {
        "user": ("a\tb", "This is too long, or has a space or character that it cannot have."),
        "text": ("kept", ""),
        "model": ("m" * 300, "Use at most 256 characters; this has 300."),
    }
    assert "Listed" not in page
    assert await world.all("/v1/access-log", kind="list") == before
    assert "limit: Give a whole number" in await visitor.read("/console", 400, limit="many")


@sqlite_only
async def test_a_refused_post_draws_the_page_that_it_came_from(world):
    conversation = await world.create(title="The matter")
    visitor = await Visitor.signed_in(world)
    source = f"/console/evidence?conversation={conversation}"
    form = {"conversation_id": conversation, "reason": "Kept"}
    page = (await visitor.post("/console/holds", 400, form_page=source, **form)).text
    assert "The matter" in words(page)
    assert "Fill this in." in words(page)
    for nowhere in ("", "https://elsewhere.example/console", "/console/nowhere"):
        page = (await visitor.post("/console/holds", 400, form_page=nowhere, **form)).text
        assert "That cannot be used" in words(page)
    assert await world.all("/v1/holds") == []
