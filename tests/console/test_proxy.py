"""Behind nginx, with TLS and a path prefix: every page of the table, and all that it leads to."""

import base64
from collections import Counter
from html.parser import HTMLParser

import pytest
from starlette.routing import compile_path
from yarl import URL

from store.console.routing import PAGES
from store.records import clock
from tests.console.visiting import call_id, message_id, with_results
from tests.support.api import Api, eventually
from tests.support.messages import user
from tests.support.proxy import Nginx
from tests.support.world import sqlite_only

pytestmark = [sqlite_only, pytest.mark.usefixtures("quick_changes")]

STRIPS, PASSES_ON = "proxy_pass http://onrecord/;", "proxy_pass http://onrecord;"
HEADERS = (
    "proxy_set_header Host $http_host; proxy_set_header X-Forwarded-Proto $scheme;"
    f"proxy_set_header X-Forwarded-Prefix {Nginx.prefix};"
)
# What is typed into a field of this name, where a form leaves it empty.
TYPED = {
    "name": "Matter",
    "reason": "Asked",
    "user": "u1",
    "phrase": "secret",
    "expire_after_days": "9",
    "upstream_key": "sk-ant-dummy",
    "budget_usd": "5",
}


class Addresses(HTMLParser):
    """A page's links and files, and its forms as (method, action, fields)."""

    def __init__(self, text):
        super().__init__()
        self.links, self.forms = [], []
        self.feed(text)

    def handle_starttag(self, tag, pairs):
        given = dict(pairs)
        self.links += [given[name] for name in ("href", "src", "formaction") if name in given]
        name = given.get("name")
        if tag == "form":
            self.forms.append((given["method"].upper(), given["action"], {}))
        elif tag == "select":
            self.choosing = name
        elif tag == "option" and self.forms:
            self.forms[-1][2].setdefault(self.choosing, given["value"])
        elif tag == "input" and name and self.forms and given.get("type") != "checkbox":
            self.forms[-1][2][name] = given.get("value") or TYPED.get(name, "")


def page_of(method, address):
    path = URL(address).path.removeprefix(Nginx.prefix)
    ordered = sorted(PAGES, key=lambda page: ":path" in page.path)
    return next(p for p in ordered if p.method == method and compile_path(p.path)[0].match(path))


class Crawler:
    """Follows links, forms and redirects, a few of each shape, and reads before it changes."""

    def __init__(self, http, own_key):
        self.own_key = own_key  # Revoking it would end the crawl.
        self.http, self.queue, self.shapes, self.reached = http, [], Counter(), set()

    def add(self, method, address, fields=None):
        if address.startswith(("#", "data:")):
            return
        assert address.startswith(f"{Nginx.prefix}/console"), address
        shape = (page_of(method, address), frozenset(URL(address).query), frozenset(fields or ()))
        if (shape, address) not in self.shapes and self.shapes[shape] < 3:
            self.shapes.update([shape, (shape, address)])
            self.queue.append((method, address, fields))

    async def visit(self, method, address, fields=None):
        sent = {"data" if method == "POST" else "params": fields}
        origin = {"origin": str(self.http.base_url).rstrip("/")}
        response = await self.http.request(method, address, headers=origin, **sent)
        # A made-up value may be refused, but then the form's own page has to come back.
        is_drawn_again = fields and 'name="form_page"' in response.text
        assert response.status_code in (200, 303, 410) or is_drawn_again, (address, fields)
        self.reached.add(page_of(method, address))
        for cookie in response.headers.get_list("set-cookie"):
            assert {"Secure", f"Path={Nginx.prefix}/console"} <= set(cookie.split("; "))
        if refresh := response.headers.get("refresh"):
            assert refresh.partition("url=")[2].startswith(address.partition("?")[0])
        if onward := response.headers.get("location"):
            assert onward.startswith(f"{Nginx.prefix}/console"), onward
            assert ("/sign-in" in onward) == address.endswith("/sign-out"), address
            if "/sign-in" not in onward:
                await self.visit("GET", onward)
        elif "html" in response.headers["content-type"]:
            found = Addresses(response.text)
            for each in found.links:
                self.add("GET", each)
            for form in found.forms:
                self.add(*form)

    async def run(self):
        def harm(step):
            return [
                step[0] == "POST" and word in step[1]
                for word in ("sign-out", "revoke", "erase", "/")
            ]

        while self.queue:
            self.queue.sort(key=harm)
            step = self.queue.pop(0)
            if step[0] == "GET" or self.own_key not in step[1]:
                await self.visit(*step)


async def behind(nginx, new_world, directives, **config):
    world = await new_world(with_worker=False, **config)
    services = [await world.serve(webhook_origins=world.upstream_url) for _ in range(2)]
    nginx.backends, nginx.directives = [each.url for each in services], directives
    nginx.start()
    return world, await world.connect(nginx.origin)


async def test_every_page_and_all_that_it_leads_to_works_under_the_prefix(nginx, new_world):
    world, http = await behind(nginx, new_world, STRIPS, public_url=nginx.url)
    failing = {"url": f"{world.upstream_url}/no-such-receiver"}
    await Api(await world.connect(nginx.url), world.key).post("/v1/webhooks", failing)
    parent = await with_results(world, ["a secret", "two", "three"], user="u1")
    await world.create(user="u1", parent_conversation_id=parent)
    await world.caller("app")
    source = {
        "type": "base64",
        "media_type": "application/pdf",
        "data": base64.b64encode(b"%PDF-1.4").decode(),
    }
    with_pdf = await world.create(messages=[user([{"type": "document", "source": source}])])
    await world.erase_user("u3")

    async def has_failed():
        return (await world.get("/v1/webhooks"))["data"][0]["failures"]

    await eventually(has_failed)
    crawler = Crawler(http, (await world.all("/v1/keys"))[0]["id"])
    await crawler.visit("GET", f"{nginx.prefix}/console/sign-in")
    await crawler.visit("POST", f"{nginx.prefix}/console/sign-in", {"key": world.key})
    crawler.queue = [step for step in crawler.queue if "/sign-in" not in step[1]]
    await crawler.visit("GET", f"{nginx.prefix}/console/messages/{message_id(with_pdf, 1)}")
    waiting = f"{nginx.prefix}/console/calls/{call_id(parent, 1)}/measuring"
    await crawler.visit("GET", waiting, {"version": 99, "began": clock.now()})
    await crawler.run()

    # The browser test of a sign-in through the provider covers these behind the same proxy.
    elsewhere = ("/sign-in/provider", "/sign-in/callback", "/people/", ":path")
    missed = {(page.method, page.path) for page in PAGES if page not in crawler.reached}
    assert {each for each in missed if not any(part in each[1] for part in elsewhere)} == set()


@pytest.mark.parametrize("directives", [STRIPS + HEADERS, PASSES_ON], ids=["headers", "unstripped"])
async def test_the_prefix_may_come_in_a_header_or_stay_in_the_path(nginx, new_world, directives):
    public_url = nginx.url if directives == PASSES_ON else None
    world, http = await behind(nginx, new_world, directives, public_url=public_url)
    asked = f"{nginx.prefix}/console/cost?group_by=user"
    form = await http.get(asked, follow_redirects=True)
    ((_, action, fields),) = Addresses(form.text).forms
    arrived = await http.post(action, data=fields | {"key": world.key}, follow_redirects=True)
    assert (arrived.status_code, arrived.url) == (200, nginx.origin + asked)
    assert "; Secure" in arrived.history[0].headers["set-cookie"]
    assert (await http.get(f"{nginx.prefix}/", follow_redirects=True)).url == f"{nginx.url}/console"
    assert (await http.get(f"{nginx.prefix}/v1/keys", headers={"x-api-key": world.key})).is_success


async def test_a_prefix_in_a_header_cannot_lead_to_another_host(world):
    for prefix in ("//elsewhere.example", "/\\elsewhere.example", "/..", "/a;b", "https://x"):
        response = await world.http.get("/console", headers={"x-forwarded-prefix": prefix})
        assert response.headers["location"] == "/console/sign-in"
