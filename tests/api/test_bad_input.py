"""Bad input gets a 4xx that names the cause, and nothing of it is stored."""

import asyncio
import codecs
import json

from store.api.routing import MAX_USER_BODY_BYTES
from store.context import wire
from tests.api.requests import Holdings, every_route, fields, send, uses_up
from tests.support.messages import SETTINGS, user
from tests.support.world import sqlite_only

ODD_TEXT = ("a\x00b", "%_\\'\" OR 1=1 --", "\U0001f600\u202e", "x" * 3000)


def nested(depth):
    return b"[" * depth + b"]" * depth


def saying(content):
    return b'{"messages":[{"role":"user","content":%b}]}' % content


async def announce(api, path, size):
    """The status for a request that says it has `size` bytes, before any of them is sent."""
    reader, writer = await asyncio.open_connection(api.http.base_url.host, api.http.base_url.port)
    head = f"POST {path} HTTP/1.1\r\nhost: x\r\nx-api-key: {api.key}\r\ncontent-length: {size}\r\n"
    writer.write(f"{head}\r\n".encode())
    status = int((await reader.readline()).split()[1])
    writer.close()
    await writer.wait_closed()
    return status


@sqlite_only
async def test_a_bad_body_is_refused_with_its_cause(world):
    conversation = await world.create(user="ann")
    path = f"/v1/conversations/{conversation}"
    before = await world.get(path)
    block = b'[{"type":"text","text":"Hi","extra":%b}]'
    for body, cause in (
        (b'{"messages": [', "truncated"),
        (b'{"messages": []} x', "trailing"),
        (b"[]", "Expected `object`"),
        (b'{"message": []}', "unknown field `message`"),
        (b'{"messages": {}}', "$.messages"),
        (b'{"messages": ["Hi"]}', "messages.0"),
        (b'{"messages": [{"role": "robot", "content": "Hi"}]}', "messages.0.role"),
        (saying(b"7"), "messages.0.content"),
        (saying(b'"cut \\ud83d"'), "lone surrogate"),
        (saying(b'"\xff"'), "UTF-8"),
        (json.dumps({"messages": [user("Hi")]}).encode("utf-16"), "UTF-8"),
        (saying(block % nested(wire.MAX_DEPTH)), "nested more than"),
        (saying(block % nested(100_000)), "nested more than"),
    ):
        for route in ("runs", "messages"):
            refused = await world.post(f"{path}/{route}", body, status=400)
            assert cause in refused["error"]["message"], body[:80]
    ann = await world.mint()
    assert await announce(world, f"{path}/runs", wire.MAX_BODY_BYTES + 1) == 413
    assert await announce(ann, f"{path}/runs", MAX_USER_BODY_BYTES + 1) == 413

    async def unannounced():
        for _ in range((MAX_USER_BODY_BYTES >> 20) + 1):
            yield b" " * (1 << 20)

    headers = {"x-api-key": ann.key}
    response = await world.http.post(f"{path}/runs", content=unannounced(), headers=headers)
    assert response.status_code == 413
    for query in ("limit=0", "limit=x", "page=x", "usr=ann", "user=a&user=b", "user=%00"):
        await world.get(f"/v1/conversations?{query}", status=400)
    assert (await world.get(path), world.sent) == (before, [])

    saved_on_windows = codecs.BOM_UTF8 + json.dumps({"settings": SETTINGS}).encode() + b"\r\n"
    await world.post("/v1/conversations", saved_on_windows)


async def test_odd_text_in_any_field_of_any_route_is_no_failure(world, quick_changes):
    owner = await Holdings.of(world, world)
    failures = []
    for route in sorted(every_route(), key=uses_up):
        slots = [each[:2] for each in fields(route) if each[3] and each[0] != "headers"]
        for slot in (each for each in slots if each[1] != "upstream_key"):
            for value in ODD_TEXT:
                response = await send(route, owner, {slot: value})
                if response.status_code >= 500:
                    failures.append((route.method, route.path, slot, value[:20]))
    assert failures == []


@sqlite_only
async def test_a_user_id_with_its_line_ending_is_refused_and_not_taken_for_another_user(world):
    await world.create(user="ann")
    for path, body in (
        ("/v1/holds", {"name": "Matter 1"}),
        ("/v1/users/erase", {"reason": "Request 17"}),
        ("/v1/conversations", {"settings": SETTINGS}),
    ):
        refused = await world.post(path, body | {"user": "ann\n"}, status=400)
        assert "$.user" in refused["error"]["message"]
