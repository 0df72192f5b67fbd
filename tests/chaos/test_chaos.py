import pytest

from tests.chaos.trial import trial


@pytest.mark.timeout(300)
async def test_a_short_chaos_run_loses_nothing(tmp_path, postgres, redis_server):
    counts, faults = await trial(tmp_path, runs=100, seed=1)
    assert faults == []
    assert counts["runs completed"] > 50
    assert counts["upstream faults"] > 0
    assert counts["turns lost in failovers"] > 0
