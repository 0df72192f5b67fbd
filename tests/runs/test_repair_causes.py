"""One repair mends every place with a fault, and takes nobody's words to do it."""

import json
import os
import random

import pytest

from store.simulator import Fault, Reply, Simulator
from tests.runs.test_repair import IMAGE, diagnose, repair
from tests.support.api import code_of
from tests.support.gateway import Chat
from tests.support.messages import SETTINGS, TOOLS, assistant, text, tool_result, tool_use, user
from tests.support.verified import findings
from tests.support.world import sqlite_only

pytestmark = sqlite_only

FOREIGN = {"type": "thinking", "thinking": "Hm", "signature": "gAAAAABo"}
SUMMARY = {"type": "compaction", "content": "The cat is Zorro."}
MOVED = "(From system messages in this conversation:)"
OLD_MODEL = "claude-sonnet-4-5"


def system(content):
    return {"role": "system", "content": content}


def reference(name):
    return {"type": "tool_reference", "tool_name": name}


def chat(turns, asked=user, replied=assistant):
    return [m for n in range(turns) for m in (asked(f"Question {n}"), replied(f"Reply {n}"))]


def loops(ids, content="found"):
    turns = [
        (
            user(f"Question {n}"),
            assistant([tool_use(call)]),
            user([tool_result(call, content)]),
            assistant(f"Reply {n}"),
        )
        for n, call in enumerate(ids)
    ]
    return [message for turn in turns for message in turn]


async def refused(world, history, **settings):
    """A conversation that came through the gateway, and that the API refused."""
    client = Chat(world, **settings)
    await client.send([*history, user("Next")], status=400)
    return client.conversation


async def mended(world, conversation):
    """What the model is sent after one repair."""
    before = await world.messages(conversation)
    assert (await repair(world, conversation))["problem"] is None
    run = await world.run(conversation)
    assert (run["status"], len(run["call_ids"])) == ("completed", 1), run["error"]
    assert await world.messages(conversation, head=before[-1]["id"]) == before
    await world.assert_requests_rebuild(conversation)
    return world.sent[-1].json["messages"]


async def test_foreign_thinking_is_left_out_everywhere_with_nothing_in_its_place(world):
    history = chat(12, replied=lambda words: assistant([FOREIGN, text(words)]))
    conversation = await world.create(messages=history)
    assert "signature" in (await world.run(conversation, "Next"))["error"]["message"]
    expected = chat(12, replied=lambda words: assistant([text(words)]))
    assert await mended(world, conversation) == [*expected, user("Next")]
    assert await findings(world.store) == []


async def test_thinking_that_the_api_took_stays(world):
    conversation = await world.create({"thinking": {"type": "adaptive"}})
    await world.run(conversation, "Hi")
    await world.append(conversation, user("And?"), assistant([FOREIGN]))
    await world.run(conversation, "Next")
    sent = await mended(world, conversation)
    assert [each["role"] for each in sent] == ["user", "assistant", "user", "user"]
    assert sent[1]["content"][0]["type"] == "thinking"


async def test_bad_and_repeated_ids_are_rewritten_in_calls_and_results(world):
    given = ["functions.Bash:0", "functions.Bash:0", "functions_Bash_0", "a", "a", "é"]
    conversation = await refused(world, loops(given), tools=TOOLS)
    ids = ["functions_Bash_0_2", "functions_Bash_0_3", "functions_Bash_0", "a", "a_2", "_"]
    assert await mended(world, conversation) == [*loops(ids), user("Next")]


async def test_a_mended_message_keeps_its_numbers_as_they_were_written(world):
    body = {"settings": SETTINGS, "messages": loops(["a.b"])}
    raw = json.dumps(body).replace('"input": {}', '"input": {"n": 1.10000000000000000001}')
    conversation = (await world.post("/v1/conversations", raw.encode()))["id"]
    await world.run(conversation, "Next")
    await mended(world, conversation)
    assert b"1.10000000000000000001" in world.sent[-1].body


@pytest.mark.parametrize("model", [OLD_MODEL, "claude-sonnet-5"])
async def test_an_opening_system_message_joins_the_system_prompt(world, model):
    history = [system("Be brief."), *chat(3)]
    conversation = await refused(world, history, model=model, system="Be kind.")
    await world.request("POST", f"/v1/conversations/{conversation}/runs", {"messages": []})
    assert await mended(world, conversation) == [*chat(3), user("Next")]
    assert system_texts(world) == ["Be kind.", MOVED, "Be brief."]


async def test_system_text_that_a_repair_moved_outlasts_the_settings_of_a_token(world):
    history = [system("No refunds."), *chat(2)]
    conversation = await refused(
        world, history, model=OLD_MODEL, system="Old.", metadata={"user_id": "ann"}
    )
    await repair(world, conversation)
    ann = await world.mint("ann", {"model": OLD_MODEL, "system": "New."})
    versions = set()
    for _ in range(2):
        await ann.run(conversation, "Hi")
        assert system_texts(world) == ["New.", MOVED, "No refunds."]
        versions.add((await world.get(f"/v1/conversations/{conversation}"))["settings_version"])
    assert len(versions) == 1


def system_texts(world):
    return [each["text"] for each in world.sent[-1].json["system"]]


@pytest.mark.parametrize("error", ["Something is wrong.", "messages.2.content.0: Wrong."])
@pytest.mark.parametrize(
    "block",
    [
        {"type": "document", "source": {"type": "text", "data": "My words"}},
        {"type": "document", "source": {"type": "content", "content": [text("My words"), IMAGE]}},
        {"type": "search_result", "source": "a", "title": "A", "content": [text("My words")]},
    ],
)
async def test_a_refused_block_keeps_its_words(world, error, block):
    conversation = await world.create()
    await world.run(conversation, "Hi")
    await world.post(f"/v1/conversations/{conversation}/messages", {"messages": [user([block])]})
    world.sim.script(Fault("400", message=error))
    await world.run(conversation)
    sent = (await mended(world, conversation))[-1]
    assert {each["type"] for each in sent["content"]} == {"text"}
    assert text("My words") in sent["content"]


async def test_a_refusal_without_a_place_spares_a_text_document_beside_an_image(world):
    document = {"type": "document", "source": {"type": "text", "data": "My words"}}
    conversation = await world.create()
    await world.run(conversation, "Hi")
    world.sim.script(Fault("400", message="Something is wrong."))
    await world.run(conversation, [document, IMAGE])
    kept, stand_in = (await mended(world, conversation))[-1]["content"]
    assert (kept, stand_in["type"]) == (document, "text")


@pytest.mark.parametrize(
    ("error", "left"),
    [
        ("image.source.base64.media_type: Input should be 'image/png'", [3]),
        ("image.source.base64.media_type: The image does not match it", [1, 2, 3]),
        ("image.source.base64.data: Not valid", [1, 2, 3]),
        ("image.source.unheard_of: Not valid", [1, 2, 3]),
    ],
)
async def test_images_that_share_the_refused_value_go_in_one_repair(world, error, left):
    images = [
        {"type": "image", "source": {"type": "base64", "media_type": kind, "data": f"AAA{n}"}}
        for n, kind in enumerate(["image/gif"] * 3 + ["image/png"])
    ]
    history = [each for image in images for each in (user([image]), assistant("Seen"))]
    conversation = await world.create(messages=history)
    world.sim.script(Fault("400", message=f"messages.0.content.0.{error}"))
    await world.run(conversation, "Next")
    sent = await mended(world, conversation)
    assert [n for n, image in enumerate(images) if user([image]) in sent] == left


async def test_no_repair_is_promised_that_would_bring_a_withdrawn_tool_back(world):
    removal = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "lookup"}}
    history = [user("Hi"), system([removal]), assistant("Hello")]
    conversation = await refused(world, history, model=OLD_MODEL, tools=TOOLS)
    assert (await diagnose(world, conversation))["repair"] is None
    assert "repair" not in (await world.run(conversation, status=400))["error"]["message"]


async def test_removing_a_tool_that_is_referred_to_is_warned_of_and_repaired(world):
    tools = [*TOOLS, *(TOOLS[0] | {"name": name, "defer_loading": True} for name in ("a", "file"))]
    found = [reference("a"), reference("file"), reference("lookup")]
    history = loops(["t1", "t2"], found)
    conversation = await world.create({"tools": tools}, messages=history)
    assert await diagnose(world, conversation) is None
    change = {"settings": SETTINGS | {"tools": TOOLS}}
    (warning,) = (await world.patch(f"/v1/conversations/{conversation}", change))["warnings"]
    assert (warning["code"], "a, file" in warning["message"]) == ("tool_still_referred_to", True)
    assert (await diagnose(world, conversation))["repair"]
    assert (await world.run(conversation, "Next"))["status"] == "failed"
    assert await mended(world, conversation) == [*loops(["t1", "t2"], found[2:]), user("Next")]


async def test_unknown_fields_leave_every_message(world):
    history = chat(6, lambda w: user(w) | {"x-name": "Ann"}, lambda w: assistant(w) | {"id": "m"})
    assert await mended(world, await refused(world, history)) == [*chat(6), user("Next")]


async def test_a_refused_field_of_a_text_leaves_every_text_and_the_words_stay(world):
    conversation = await world.create(messages=chat(3, lambda w: user([text(w) | {"notes": []}])))
    error = "messages.0.content.0.text.notes: Extra inputs are not permitted"
    world.sim.script(Fault("400", message=error))
    await world.run(conversation, "Next")
    assert await mended(world, conversation) == [*chat(3, lambda w: user([text(w)])), user("Next")]


async def test_a_refused_image_goes_wherever_it_is_and_the_words_beside_it_stay(world):
    conversation = await world.create(messages=loops(["a", "b"], [text("Caption"), IMAGE]))
    error = "messages.2.content.0.tool_result.content.1.image.source: The file has expired"
    world.sim.script(Fault("400", message=error))
    await world.run(conversation, "Next")
    sent = str(await mended(world, conversation))
    assert (sent.count("Caption"), sent.count("image")) == (2, 0)


async def test_a_refusal_that_names_nothing_takes_no_words(world):
    conversation = await world.create()
    await world.run(conversation, "Hi")
    world.sim.script(Fault("400"), Fault("400"))
    await world.run(conversation, [text("Look"), IMAGE])
    await repair(world, conversation)
    await world.run(conversation)
    assert world.sent[-1].json["messages"][-1]["content"][0] == text("Look")
    assert b"image" not in world.sent[-1].body
    assert (await diagnose(world, conversation))["repair"] is None
    answer = await world.post(f"/v1/conversations/{conversation}/repair", status=409)
    assert code_of(answer) == "no_repair"


async def test_a_fault_in_a_turn_that_was_kept_leaves_the_summary_in_force(world):
    conversation = await world.create(messages=chat(2), options={"keep_last_turns": 1})
    await world.run(conversation, [text("Look"), IMAGE])
    await world.post(f"/v1/conversations/{conversation}/compact", {"keep_last_turns": 1})
    world.sim.script(Fault("400", message="messages.1.content.1.image.source: expired"))
    await world.run(conversation, "Next")
    before = world.sent[-1].json["messages"]
    after = await mended(world, conversation)
    assert (after[0], after[1]["content"][0], after[2:]) == (before[0], text("Look"), before[2:])


async def test_a_long_history_with_a_threshold_summary_is_summarised_not_cut_short(new_world):
    world = await new_world(Simulator(context_tokens=100_000))
    long = chat(12, lambda words: user(words + " word" * 8_000))
    history = [user("Forgotten"), assistant([SUMMARY, text("Noted.")]), *long]
    conversation = await world.create(messages=history, options={"auto_compact": False})
    assert "too long" in (await world.run(conversation, "Next"))["error"]["message"]
    sent = await mended(world, conversation)
    summariser = next(each for each in world.sent if "compaction" in each.json)
    assert (b"Zorro" in summariser.body, b"Forgotten" in summariser.body) == (True, False)
    assert summariser.json["messages"][1:] + sent[1:] == [*long, user("Next")]
    for call in await world.calls(conversation):
        await world.get(f"/v1/calls/{call['id']}/view")
    assert await findings(world.store) == []


async def test_one_repair_shortens_a_history_of_several_contexts(new_world):
    world = await new_world(Simulator(context_tokens=50_000))
    long = chat(16, lambda words: user(words + " word" * 8_000))
    conversation = await world.create(messages=long, options={"auto_compact": False})
    await world.run(conversation, "Next")
    await mended(world, conversation)
    read = [each for call in world.sent if call.status == 200 for each in call.json["messages"]]
    assert [each for each in long if each not in read] == []


async def test_a_model_that_cannot_summarise_loses_old_results_and_never_words(new_world):
    world = await new_world(Simulator(context_tokens=50_000))
    conversation = await world.create(
        {"model": OLD_MODEL}, messages=loops("abcdef", "word " * 8_000)
    )
    await world.run(conversation, "Next")
    sent = await mended(world, conversation)
    assert sent[::4] == [*chat(6)[::2], user("Next")]
    assert sent[-3]["content"] == [tool_result("f", "word " * 8_000)]

    wordy = chat(6, lambda words: user(words + " word" * 8_000))
    conversation = await world.create({"model": OLD_MODEL}, messages=wordy)
    await world.run(conversation, "Next")
    assert (await diagnose(world, conversation))["repair"] is None


def jumble(rng):
    """Messages of any role with blocks of any kind, and the words that must survive."""
    history, words = [], []

    def said():
        words.append(f"<{len(words)}>")
        return words[-1]

    def call():
        return rng.choice(["a", "b", "c.d", ""])

    makers = [
        *[lambda: text(said())] * 3,
        *[lambda: tool_use(call()), lambda: tool_result(call(), said())] * 2,
        lambda: text(" "),
        lambda: FOREIGN,
        lambda: tool_result(call(), [reference("gone"), text(said())]),
        lambda: tool_use(f"srv{call()}") | {"type": "server_tool_use"},
        lambda: tool_result(f"srv{call()}", []) | {"type": "web_search_tool_result"},
        lambda: text(said()) | {"citations": [{"type": "char_location"}]},
        lambda: {"type": "document", "source": {"type": "text", "data": said()}},
    ]
    for _ in range(rng.randint(1, 8)):
        role = rng.choice(["user", "user", "assistant", "assistant", "system"])
        count = rng.randint(0, 3)
        blocks = (
            [text(said())] if role == "system" else [rng.choice(makers)() for _ in range(count)]
        )
        history.append({"role": role, "content": blocks})
    return history, words


async def test_whenever_a_repair_is_promised_one_is_enough_and_keeps_every_word(world):
    world.sim.responder, promised = lambda _: Reply([text("Fine")]), 0
    for seed in range(int(os.environ.get("JUMBLES", "40"))):
        rng = random.Random(seed)
        history, words = jumble(rng)
        body = SETTINGS | {"model": rng.choice([OLD_MODEL, SETTINGS["model"]])}
        body["messages"] = [user(f"Seed {seed}")] * rng.randint(0, 1) + history + [user("Next")]
        headers = {"anthropic-version": "2026-10-21", "onrecord-conversation": str(seed)}
        answer = await world.request("POST", "/v1/messages", body, headers=headers)
        conversation = answer.headers["onrecord-conversation-id"]
        path = f"/v1/conversations/{conversation}/runs"
        answer = await world.request("POST", path, {"messages": [user("Again")]})
        if answer.status_code == 200 and answer.json()["status"] == "completed":
            continue
        promised += "offers a repair" in answer.text
        assert (await repair(world, conversation))["problem"] is None, seed
        run = await world.run(conversation, "Once more")
        if run["error"] and "`signature`" in run["error"]["message"]:
            await repair(world, conversation)  # A second fault, which only the API can see.
            run = await world.run(conversation)
        assert run["status"] == "completed", (seed, run["error"])
        assert [each for each in words if each.encode() not in world.sent[-1].body] == [], seed
    assert promised > 10
