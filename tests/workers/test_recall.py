import re
import tracemalloc

from store.records import ids
from store.records.callers import WORKER
from tests.support.messages import TOOLS, assistant, text, tool_result, tool_use, user
from tests.support.world import sqlite_only
from tests.workers.calling import call, results
from workers.tools import recall

RECALL = {"options": {"recall": True}}


async def test_what_was_compacted_can_be_found_and_read_again_in_parts(world):
    report = "filler " * 1500 + "The 열쇠 is CODE-7731." + " filler" * 500
    history = [user("Look."), assistant([tool_use("t1")]), user([tool_result("t1", report)])]
    conversation = await world.create(
        {"tools": TOOLS}, messages=[*history, assistant("Seen.")], **RECALL
    )
    await world.post(f"/v1/conversations/{conversation}/compact")

    found, start, none = await results(
        world,
        conversation,
        call("recall", query="which code-7731 열쇠"),
        call("recall", tool_use_id="t1"),
        call("recall", query="zebra"),
    )

    assert "CODE-7731" not in world.sent[-2].passes[-1].text
    assert "CODE-7731" in found
    assert none == "Nothing matches."
    assert len(start) < recall.MAX_READ + 100
    assert start.endswith(f"Go on at `offset` {recall.MAX_READ}.]")
    message, offset = re.match(r"message_id (\S+), offset (\d+)", found).groups()
    there, rest, again = await results(
        world,
        conversation,
        call("recall", message_id=message, offset=int(offset)),
        call("recall", tool_use_id="t1", offset=recall.MAX_READ),
        call("recall", query="CODE-7731"),
    )
    assert "CODE-7731" in there[:200]
    assert report in start[: recall.MAX_READ] + rest
    assert again.count("message_id") == 1, "its own results are not found again"


@sqlite_only
async def test_recall_reaches_no_thinking_no_other_branch_and_no_other_conversation(world):
    elsewhere = await world.create(messages=[user("secret elsewhere")])
    thinking = {"type": "thinking", "thinking": "secret thought", "signature": "x"}
    expiring = {"role": "system", "content": "secret hint", "clear_at": "next_user_message"}
    history = [user("Hi"), expiring, assistant([thinking, text("Hello")])]
    history += [user("secret branch"), assistant("Noted")]
    conversation = await world.create(messages=history, **RECALL)
    known = [message["id"] for message in await world.messages(conversation)]
    foreign = (await world.messages(elsewhere))[0]["id"]

    search, reply, *refused = await results(
        world,
        conversation,
        call("recall", query="secret"),
        call("recall", message_id=known[2]),
        *(call("recall", message_id=each) for each in (known[1], known[3], foreign)),
        call("recall", message_id=known[0], offset=10**6),
        call("recall", query=["a"]),
        call("recall", query=" "),
        *[call("recall", query="Hello")] * 2,
        parent_id=known[2],
    )

    assert (search, reply) == ("Nothing matches.", "[assistant text]\nHello\n")
    assert [answer.startswith("Error") for answer in refused] == [True] * 6 + [False, True]


@sqlite_only
async def test_searching_twenty_thousand_messages_holds_few_of_them(world):
    roles, filler = (user, assistant), "common " * 100
    history = [roles[n % 2](f"entry{n}. {filler}") for n in range(20_000)]
    conversation = await world.create(messages=history, **RECALL)
    snapshot = await world.store.read(WORKER, ids.parse_conversation(conversation))
    tool = recall.Recall(snapshot, await snapshot.window())
    snapshot.cached.bodies = {}

    tracemalloc.start()
    found = await tool.answer({"query": "common entry17."})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert peak < 20_000 * len(filler) / 4
    assert "\nentry17. " in found.split("\n\n")[0]
    assert found.count("message_id") == recall.HITS_AT_ONCE
    assert found.endswith("`offset` 10.]")


@sqlite_only
async def test_a_cleared_result_is_read_again_but_not_one_that_went_to_code(world):
    edit = {
        "type": "clear_tool_uses_20250919",
        "trigger": {"type": "input_tokens", "value": 1},
        "keep": {"type": "tool_uses", "value": 1},
    }
    code = {"type": "server_tool_use", "id": "srv", "name": "code_execution", "input": {}}
    from_code = tool_use("coded") | {
        "caller": {"type": "code_execution_20250825", "tool_id": "srv"}
    }
    output = {"type": "code_execution_tool_result", "tool_use_id": "srv", "content": {}}
    history = [user("Look."), assistant([code, from_code]), user([tool_result("coded", "CODE-1")])]
    history.append(assistant([output, text("Ran.")]))
    for name in ("old", "new"):
        history += [user("More."), assistant([tool_use(name)])]
        history += [user([tool_result(name, f"CODE-{name} " * 50)]), assistant("Seen.")]
    settings = {"tools": TOOLS, "context_management": {"edits": [edit]}}
    conversation = await world.create(settings, messages=history, **RECALL)

    cleared, coded = await results(
        world, conversation, *(call("recall", tool_use_id=name) for name in ("old", "coded"))
    )

    assert "CODE-old" not in world.sent[-2].passes[-1].text
    assert "CODE-old" in cleared
    assert coded.startswith("Error")


@sqlite_only
async def test_reading_by_id_goes_back_no_further_than_the_call(world, monkeypatch):
    history = [(user, assistant)[n % 2](f"entry{n}") for n in range(1001)]
    history += [assistant([tool_use("t"), tool_use("own", "recall")])]
    history += [user([tool_result("t", "CODE-1"), tool_result("own", "An earlier answer")])]
    conversation = await world.create({"tools": TOOLS}, messages=history, **RECALL)
    snapshot = await world.store.read(WORKER, ids.parse_conversation(conversation))
    tool, read, bodies = recall.Recall(snapshot, await snapshot.window()), set(), snapshot.bodies
    monkeypatch.setattr(
        snapshot, "bodies", lambda numbers, keep: read.update(numbers) or bodies(numbers, keep=keep)
    )

    result = "[user tool_result t]\nCODE-1\n"
    assert await tool.answer({"message_id": snapshot.message_id(1003)}) == result
    assert (
        await tool.answer({"tool_use_id": "t"}) == f"[assistant tool_use t]\nlookup {{}}\n{result}"
    )
    assert min(read) > 800
