"""What goes over the wire to the model API, seen by a server that is not the simulator."""

import gzip

import anthropic
import pytest
from aiohttp import web

from store.upstream import http
from tests.support.world import sqlite_only

pytestmark = sqlite_only
REQUEST = {"model": "m", "max_tokens": 1, "messages": [{"role": "user", "content": "Hello."}]}
REFUSAL = b'{"type":"error","error":{"type":"invalid_request_error","message":"No."}}'


@pytest.fixture
async def server():
    async def answer(request):
        runner.seen.append(request)
        headers = {"content-encoding": "gzip", "set-cookie": "account=1"}
        return web.Response(status=400, body=gzip.compress(REFUSAL), headers=headers)

    class Runner(web.ServerRunner):
        seen = []

    runner = Runner(web.Server(answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    runner.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    yield runner
    await runner.cleanup()


async def test_a_call_has_the_sdks_headers_its_own_query_and_no_cookie(new_world, server):
    world = await new_world(upstream_url=f"{server.url}/base", upstream_api_key="dummy\n")
    for _ in range(2):
        response = await world.request("POST", "/v1/messages?beta=true&a=%2F", REQUEST)
        assert (response.status_code, response.content) == (400, REFUSAL)

    async with anthropic.AsyncAnthropic(api_key="dummy", base_url=server.url) as client:
        with pytest.raises(anthropic.BadRequestError):
            await client.messages.create(**REQUEST)
    _, ours, sdks = server.seen
    assert ours.raw_path == "/base/v1/messages?beta=true&a=%2F"
    assert "cookie" not in ours.headers
    for name in ("authorization", "x-api-key", "user-agent", "content-type", "accept"):
        assert ours.headers.get(name) == sdks.headers.get(name)


async def test_a_call_goes_through_the_environments_proxy(new_world, server, monkeypatch):
    world = await new_world(upstream_url="http://127.0.0.2:1")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "127.0.0.1")
    monkeypatch.setenv("http_proxy", server.url.replace("//", "//name:word@"))
    try:
        assert (await world.request("POST", "/v1/messages", REQUEST)).status_code == 400
    finally:
        http._proxy.cache_clear()
    (seen,) = server.seen
    assert seen.raw_path == "http://127.0.0.2:1/v1/messages"
    assert seen.headers["proxy-authorization"] == "Basic bmFtZTp3b3Jk"


async def test_a_call_that_cannot_be_made_is_recorded_as_never_sent(new_world):
    world = await new_world(upstream_url="http://127.0.0.1:port")
    response = await world.request("POST", "/v1/messages", REQUEST)
    call = await world.get(f"/v1/calls/{response.headers['onrecord-call-id']}")
    assert (response.status_code, call["status"]) == (502, "failed")
