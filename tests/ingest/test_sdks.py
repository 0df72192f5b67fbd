"""The official SDKs, with nothing changed but the base URL and the key."""

import json
import shutil
from pathlib import Path

import anthropic
import pytest

from tests.support.commands import execute
from tests.support.messages import MODEL, SETTINGS, assistant, text_of, tool_use, user
from tests.support.world import sqlite_only

pytestmark = sqlite_only

SCRIPT = ("One.", "Two.", [tool_use("t1", word="a")], [tool_use("t2", word="b")], "Done.")


@anthropic.beta_async_tool
async def lookup(word: str) -> str:
    """Look up."""
    return f"found {word}"


@pytest.fixture
async def client(world):
    async with anthropic.AsyncAnthropic(base_url=world.url, api_key=world.key) as client:
        yield client


@pytest.fixture(scope="session")
async def typescript(tmp_path_factory):
    if not (shutil.which("node") and shutil.which("npm")):
        pytest.skip("the TypeScript SDK needs node and npm")
    folder = tmp_path_factory.mktemp("sdk") / "typescript"
    shutil.copytree(Path(__file__).with_name("typescript"), folder)
    options = ["--no-package-lock", "--no-audit", "--ignore-scripts", "--prefer-offline"]
    await execute("npm", "install", *options, cwd=folder)
    return folder


async def assert_is_one_conversation(world):
    (conversation,) = await world.all("/v1/conversations")
    transcript = await world.messages(conversation["id"])
    assert [message["id"].rpartition("_")[2] for message in transcript] == [
        str(number) for number in range(1, 11)
    ]
    assert text_of(transcript[-1]) == "Done."
    calls = await world.calls(conversation["id"])
    assert [await world.rebuilt(call["id"]) for call in calls] == [s.body for s in world.sent]
    view = await world.get(f"/v1/calls/{calls[-1]['id']}/view")
    assert view["message_ids"] == [message["id"] for message in transcript[:-1]]
    assert [tool["name"] for tool in view["tools"]] == ["lookup"]
    for call in calls:  # Those in a thread too, whose history is all on record.
        asked = await world.get(f"/v1/calls/{call['id']}/ask", phrase="never said")
        assert asked["answer"] == "not_in_readable_text"


async def test_the_python_sdks_calls_streams_and_tools_are_one_conversation(world, client):
    world.sim.script(*SCRIPT)
    messages = [user("The first question.")]
    plain = await client.messages.create(**SETTINGS, messages=messages)
    messages += [assistant(plain.content), user("Two?")]
    async with client.messages.stream(**SETTINGS, messages=messages) as stream:
        assert "".join([piece async for piece in stream.text_stream]) == "Two."
        messages += [assistant((await stream.get_final_message()).content), user("Look.")]
    runner = client.beta.messages.tool_runner(**SETTINGS, messages=messages, tools=[lookup])
    assert (await runner.until_done()).content[-1].text == "Done."

    assert world.sent[-1].json["thread"]["type"] == "continue"
    await assert_is_one_conversation(world)
    assert (await client.messages.count_tokens(model=MODEL, messages=messages)).input_tokens
    assert (await client.models.retrieve(MODEL)).id == MODEL


async def test_the_tool_runner_resends_everything_when_its_thread_is_not_on_record(world, client):
    world.sim.script([tool_use("t1", word="a")], "Done.")
    runner = client.beta.messages.tool_runner(**SETTINGS, messages=[user("Look.")], tools=[lookup])
    async for message in runner:
        if message.stop_reason == "tool_use":
            (first,) = await world.all("/v1/conversations")
            await world.erase(first["id"])
    assert message.content[-1].text == "Done."
    assert [sent.json["thread"]["type"] for sent in world.sent] == ["create", "create"]
    assert len(world.sent[1].json["messages"]) == 3


async def test_the_typescript_sdks_calls_streams_and_tools_are_one_conversation(world, typescript):
    world.sim.script(*SCRIPT)
    printed, _ = await execute("node", "chat.js", world.url, world.key, MODEL, cwd=typescript)
    assert json.loads(printed) == ["One.", "Two.", "Done."]
    await assert_is_one_conversation(world)
