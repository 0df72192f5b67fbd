import io
import json
import re
import sys
from datetime import UTC, datetime

import httpx2
import pytest
from anthropic.types import TextBlock

import store.client as onrecord
from scripts import generate_client
from store.client import Client, connection
from tests.support.bundles import files_of
from tests.support.commands import execute
from tests.support.messages import SETTINGS, assistant, text, user


async def test_a_write_whose_answer_is_lost_takes_effect_once(client, relay, world):
    relay.cuts = [0, 30]
    conversation = (await client.create_conversation(settings=SETTINGS))["id"]
    keys = re.findall(rb"idempotency-key: (\w+)", relay.received)
    assert (len(keys), len(set(keys))) == (3, 1)

    relay.cuts = [0]
    world.sim.script("Once.")
    assert onrecord.text_of(await client.run(conversation, "Hi")) == "Once."
    for _ in range(2):
        await client.append_messages(conversation, messages=[user("A")], idempotency_key="mine")

    assert [each["id"] async for each in client.list_conversations()] == [conversation]
    assert (len(await world.messages(conversation)), len(world.sent)) == (3, 1)
    relay.cuts = [0] * 7
    with pytest.raises(onrecord.ConnectionFailed, match=relay.url):
        await client.get_conversation(conversation)


async def test_lists_page_by_themselves_and_values_arrive_as_given(client, relay, world):
    history = [(user, assistant)[n % 2](f"{n} 한글") for n in range(5)]
    history.append(assistant([TextBlock(type="text", text="From the SDK")]))
    made = await client.create_conversation(settings=SETTINGS, messages=history, user="a&b=c /é")
    listed = [each["content"] async for each in client.list_messages(made["id"], limit=2)]
    assert listed == [*(each["content"] for each in history[:5]), [text("From the SDK")]]
    assert relay.received.count(b"GET ") == 3

    since = datetime(2020, 1, 1, tzinfo=UTC)
    found = client.list_conversations(user="a&b=c /é", since=since, page=None)
    assert [each["id"] async for each in found] == [made["id"]]
    (call,) = (await client.run(made["id"], [text("Blocks")]))["call_ids"]
    assert await client.get_request(call) == world.sent[0].body
    assert (await client.get_view(call, pass_=0))["pass"] == 0
    page = await client.request("GET", f"/v1/conversations/{made['id']}/messages", limit=1)
    assert page["next_page"]


async def test_files_go_in_and_bundles_and_paged_reports_come_out(client, world):
    lines = "\n".join(json.dumps(each) for each in (user("Hi"), assistant("Hello")))
    (imported,) = (await client.import_file(lines.encode(), user="ada"))["conversation_ids"]
    assert (await client.get_conversation(imported))["user"] == "ada"
    for name in ("ada", "bob"):
        await world.run(await world.create(user=name), "Hi")
    rows = [row async for row in client.iter_get_usage(group_by="user", limit=1)]
    assert len(rows) == 2
    bundle = io.BytesIO()
    await client.export(bundle, user="bob")
    assert b"bob" in files_of(bundle)["records.jsonl"]


async def test_errors_are_typed_and_a_refusal_is_not_retried(client, relay, world):
    conversation = await world.create(messages=[user("Hi")])
    with pytest.raises(onrecord.Conflict) as conflict:
        await client.run(conversation, "Late", expected_head="root")
    assert (conflict.value.status, conflict.value.type) == (409, "conflict_error")
    assert conflict.value.code == "stale_head"
    assert relay.received.count(b"POST ") == 1
    for odd in ("..", f"{conversation}?x", f"{conversation}#"):
        with pytest.raises(onrecord.NotFound):
            await client.get_conversation(odd)
    with pytest.raises(onrecord.InvalidRequest, match="titel"):
        await client.update_conversation(conversation, titel="Typo")


@pytest.mark.parametrize(
    ("status", "headers", "is_ours", "waits"),
    [
        (503, {}, True, [0]),
        (502, {}, False, [0]),
        (429, {"retry-after": "3"}, True, [3]),
        (429, {"retry-after": "3600"}, True, []),
        (429, {}, True, []),
        (502, {}, True, []),
        (500, {}, True, []),
        (301, {}, False, []),
    ],
)
def test_only_what_may_succeed_soon_is_retried(monkeypatch, status, headers, is_ours, waits):
    waited = []
    monkeypatch.setattr("time.sleep", waited.append)
    body = b'{"error": {"type": "some_error", "message": "No."}}' if is_ours else b"<html>\xff"
    transport = httpx2.MockTransport(
        lambda _: httpx2.Response(status, headers=headers, content=body)
    )
    with Client(api_key="key", transport=transport, max_retries=1) as client:
        with pytest.raises(onrecord.ApiError) as raised:
            client.get_usage()
        assert raised.value.status == status
    assert [int(seconds) for seconds in waited] == waits


def test_the_url_and_key_come_from_arguments_then_the_environment(monkeypatch):
    def asked(**given):
        echo = httpx2.MockTransport(
            lambda sent: httpx2.Response(200, json=[str(sent.url), sent.headers["authorization"]])
        )
        with Client(transport=echo, **given) as client:
            return client.request("GET", "/x")

    with pytest.raises(onrecord.OnRecordError, match="ONRECORD_API_KEY"):
        asked()
    monkeypatch.setenv("ONRECORD_API_KEY", "saved\r\n")
    assert asked() == [f"{connection.DEFAULT_URL}/x", "Bearer saved"]
    monkeypatch.setenv("ONRECORD_URL", "http://127.0.0.1:1/under/")
    assert asked(api_key="given") == ["http://127.0.0.1:1/under/x", "Bearer given"]
    with pytest.raises(onrecord.OnRecordError, match="http://"):
        asked(base_url="localhost:8787")


async def test_importing_the_client_loads_nothing_of_the_service():
    code = "import sys, store.client; print(*sys.modules)"
    loaded, _ = await execute(sys.executable, "-c", code)
    heavy = r"\b(store\.(?!client)\w+|workers|anthropic|pydantic|sqlalchemy|starlette)\b"
    assert "store.client.api" in loaded
    assert re.findall(heavy, loaded) == []


def test_the_clients_methods_and_types_are_those_of_the_openapi_document(tmp_path):
    generate_client.write(tmp_path)
    expected, found = (
        {path.name: path.read_text() for path in folder.glob("*.py")}
        for folder in (tmp_path, generate_client.FOLDER)
    )
    assert found == expected, "Run `python -m scripts.generate_client`."
    names = [
        each["operationId"]
        for *_, each in generate_client.operations(generate_client.openapi.document())
    ]
    assert len(names) == len(set(names))
    assert not set(names) & {"run", "run_tools", "request", "stream", "follow", "close"}


async def test_the_blocking_client_works_inside_a_running_loop_as_in_a_notebook():
    page = httpx2.MockTransport(lambda _: httpx2.Response(200, json={"data": [1, 2]}))
    with Client(api_key="key", transport=page) as client:
        assert list(client.list_conversations()) == [1, 2]
        assert next(client.list_conversations()) == 1
