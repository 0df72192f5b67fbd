"""Transcripts, views and answers in a terminal."""

import json

import pytest
from rich.cells import cell_len

from store.cli import answers, transcripts
from tests.audit.scenes import part
from tests.support.messages import TOOLS, assistant, tool_result, tool_use, user


@pytest.fixture
def backend():
    return "sqlite"


async def test_a_transcript_of_many_pages_is_printed_whole_with_nothing_hidden(world, capfd):
    messages = [(user, assistant)[n % 2](f"line {n}") for n in range(1002)]
    conversation = await world.create(messages=[*messages, user("Safe\U000e0041.")])
    await transcripts.print_transcript(world.store, conversation, None, as_json=False)
    printed = capfd.readouterr().out
    assert printed.startswith(f"user  {part('msg', conversation, 1)}\nline 0\n\nassistant  ")
    assert printed.count("\nline ") == len(messages)
    assert "Safe\\U000e0041." in printed
    await transcripts.print_transcript(world.store, conversation, None, as_json=True)
    assert json.loads(capfd.readouterr().out)["data"] == await world.messages(conversation)


async def test_a_view_shortens_the_transcript_and_never_the_state(world, capfd, monkeypatch):
    history = [user("환불 " * 50), assistant([tool_use("t")]), user([tool_result("t", "x" * 200)])]
    conversation = await world.create({"tools": TOOLS}, messages=history)
    await world.run(conversation)
    monkeypatch.setenv("COLUMNS", "61")
    await transcripts.print_view(world.store, conversation, None, as_json=False)
    rows = [line for line in capfd.readouterr().out.splitlines() if line.endswith("(derived)")]
    assert [cell_len(row) for row in rows] == [61] * 3
    assert ["…" in row for row in rows] == [True, False, True]
    assert "[tool_result] xx" in rows[2]


def test_content_outside_the_transcript_is_not_given_a_message_number():
    assert answers._block("msg_00000000000000ab_7", 1) == "message 7.1"
    assert answers._block("call_00000000000000ab_7", 1) == ""
