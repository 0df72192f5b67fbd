"""The demo's story is true by the simulator's own log, and the README tells the same one."""

from pathlib import Path

from store.cli.demo import story
from tests.support.commands import onrecord
from tests.support.webhooks import receiving
from tests.support.world import sqlite_only


@sqlite_only
async def test_the_allergy_is_lost_a_replay_restores_it_and_a_pin_keeps_it(world):
    api = await world.connect(world.url)
    api.headers["x-api-key"] = world.key

    async def followed(conversation):
        """Whether each answer had the allergy, and the message in which a dish was chosen."""
        passes = {each.request_id: each.passes for each in world.sent}
        calls = await world.calls(conversation)
        read = [seen for call in calls for seen in passes[call["request_id"]]]
        assert any(seen.kind == "compaction" for seen in read)
        messages = await world.messages(conversation)
        (choice,) = [each for each in messages if story.CHOICE in str(each["content"])]
        return [story.FACT in seen.text for seen in read if seen.kind == "message"], choice

    had_it, mistake = await followed(await story.tell(api, world.sim))
    assert (any(had_it), had_it[-1]) == (True, False)
    assert "peanut sauce" in mistake["content"][0]["text"]

    report = await world.post(f"/v1/calls/{mistake['call_id']}/replay", {"restore": "all"})
    (other,) = {each["content"][0]["text"] for each in report["restored"]}
    assert [each["content"] for each in report["as_was"]] == [mistake["content"]] * 3
    assert "orzo" in other
    assert all(each["simulated"] for each in report["restored"])

    had_it, choice = await followed(await story.retell_with_pin(api, world.sim))
    assert all(had_it[1:])
    assert choice["content"][0]["text"] == other
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    assert mistake["content"][0]["text"] in readme
    assert other in readme


async def test_its_simulated_calls_are_not_exported_as_spans():
    async with receiving() as collector:
        await onrecord({"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}, "demo")
        assert not collector.requests
