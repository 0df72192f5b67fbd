"""A visitor without a browser, and conversations worth visiting."""

import html
import re

from tests.support.messages import TOOLS, tool_result, tool_use


class Visitor:
    """Keeps its own cookie, and sends forms as the console's pages would."""

    def __init__(self, http):
        self.http = http
        self.token = ""

    @classmethod
    async def signed_in(cls, world, key=None):
        visitor = cls(await world.connect(world.url))
        response = await visitor.http.post("/console/sign-in", data={"key": key or world.key})
        assert response.status_code == 303, response.text
        visitor.token = re.search(r'"form_token" value="(\w+)"', await visitor.get("/console"))[1]
        return visitor

    async def get(self, path, status=200, **params):
        response = await self.http.get(path, params=params or None)
        assert response.status_code == status, (path, words(response.text))
        return response.text

    async def read(self, path, status=200, **params):
        return words(await self.get(path, status, **params))

    async def post(self, path, status=200, **fields):
        response = await self.http.post(path, data={"form_token": self.token, **fields})
        assert response.status_code == status, (path, words(response.text))
        return response

    async def preview(self, **fields):
        """The page that previews an erasure, with the fields that confirm it."""
        page = await self.get(
            (await self.post("/console/erase", 303, **fields)).headers["location"]
        )
        found = re.findall(r'name="(preview|confirmed)" value="(\w+)"', page)
        return page, fields | dict(found)


def words(page):
    """What a page says."""
    page = re.sub(r"</?(?:span|mark|strong|code|bdi|abbr)\b[^>]*>", "", page)
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page)).split())


def links(page):
    return [html.unescape(each) for each in re.findall(r'<a [^>]*?href="(/[^"]+)"', page)]


def cells(page):
    """(title, classes, address) of each stripe on a context map."""
    stripe = r'<a href="([^"]+)" tabindex="-1"><title>([^<]+)</title><rect [^>]*?class="([^"]+)"'
    return [
        (title, classes, html.unescape(href)) for href, title, classes in re.findall(stripe, page)
    ]


def call_id(conversation, number):
    return f"call_{conversation.removeprefix('conv_')}_{number}"


def message_id(conversation, number):
    return f"msg_{conversation.removeprefix('conv_')}_{number}"


async def with_results(world, results, *, after=2, keep=1, **fields):
    """A conversation that looks up each result in turn. Result n is message 2n + 3."""
    edit = {
        "type": "clear_tool_uses_20250919",
        "trigger": {"type": "tool_uses", "value": after},
        "keep": {"type": "tool_uses", "value": keep},
    }
    settings = {"tools": TOOLS, "context_management": {"edits": [edit]}}
    conversation = await world.create(settings, **fields)
    content = "Look them up."
    for number, result in enumerate(results):
        world.sim.script([tool_use(f"t{number}")])
        await world.run(conversation, content)
        content = [tool_result(f"t{number}", result)]
    await world.run(conversation, content)
    return conversation
