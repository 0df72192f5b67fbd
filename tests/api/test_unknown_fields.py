"""A query field that would do nothing is refused, by every route and page."""

from store.console.routing import PAGES
from tests.api.requests import Holdings, every_route, send
from tests.console.visiting import Visitor
from tests.support.world import sqlite_only


@sqlite_only
async def test_every_route_but_the_gateways_refuses_an_unknown_field(world, quick_changes):
    admins, users = await Holdings.of(world, world), await Holdings.of(world, world, "user")
    for route in every_route():
        holdings = users if route.roles == {"user"} else admins
        response = await send(route, holdings, {("query", "verison"): "2"})
        is_refused = response.status_code == 400 and "'verison'" in response.text
        assert is_refused != (route.passes_query and route.handler.__name__ != "list_files"), (
            route.path
        )


@sqlite_only
async def test_every_page_behind_the_sign_in_refuses_an_unknown_field(world):
    visitor = await Visitor.signed_in(world)
    for page in PAGES:
        if page.roles:
            response = await visitor.http.request(
                page.method, page.path, params={"verison": "2"}, data={"form_token": visitor.token}
            )
            assert (response.status_code, "verison" in response.text) == (400, True), page.path
