import pytest

from tests.chaos.trial import trial

EXERCISED = (
    "upstream faults",
    "turns lost in failovers",
    "streams resumed",
    "calls on Bedrock",
    "gateway turns",
    "files uploaded",
    "session entries",
    "webhook events delivered",
)


@pytest.mark.timeout(300)
async def test_a_short_chaos_run_loses_nothing(tmp_path, postgres, redis_server):
    counts, faults = await trial(tmp_path, runs=100, seed=1)
    assert faults == []
    assert counts["runs completed"] > 50
    assert [each for each in EXERCISED if not counts[each]] == []
