import pytest

from benchmarks import chaos

pytestmark = pytest.mark.slow


def test_a_job_in_chaos_gets_the_scores_that_its_models_earn(tmp_path):
    result = chaos.run(tmp_path, tasks=4, repeats=2, rounds=1, seed=1)
    assert len(result["disturbances"]) == 4
    assert "worker_lost" in result["other attempts"]
    assert result["odd"] == result["left in the engine"] == []
    assert result["judged attempts per trial"] == {1: 16}
    assert result["scores"] == {"openai/strong": 0.75, "openai/weak": 0.25}
