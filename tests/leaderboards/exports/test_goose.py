import pytest

from tests.leaderboards.results import export, job_of, make_version, read_csv, record
from trials.models import Attempt, Entry, Step

pytestmark = pytest.mark.django_db


@pytest.fixture
def goose_job():
    job = record(make_version(2, suite=["core:dev", "vibes"]), {Entry.of("goose", "openai/gpt-4o"): "PF E"})
    recorded = [
        ([["prompt_execution_time_seconds", 4.0], ["total_tokens", 100], ["is correct", True], ["tidy", True]], []),
        ([["total_tokens", 300], ["is correct", True], ["tidy", False], ["prompt_error", "odd reply"]], []),
        ([], [{"level": "ERROR", "message": "crashed"}]),
    ]
    job.trials.update(attempt_count=1)
    for trial, (metrics, errors) in zip(job.trials.order_by("pk"), recorded, strict=True):
        goose = {"suite": trial.task.suite, "eval": trial.task.name, "metrics": metrics, "errors": errors}
        Attempt.objects.create(trial=trial, number=1, config={"goose": goose})


def test_gooses_leaderboard_is_the_mean_of_per_eval_means_and_keeps_a_crashed_eval(goose_job):
    assert export("leaderboard", "--format", "goose").splitlines() == [
        "provider,model_name,total_tool_calls_mean,prompt_execution_time_mean,total_tokens_mean,score_mean,"
        "prompt_error_mean,server_error_mean",
        "openai,gpt-4o,,4.0,200.0,0.25,0.25,0.5",
    ]


def test_gooses_per_eval_layouts(goose_job):
    rows = read_csv(export("leaderboard", "--format", "goose", "--layout", "all_metrics"))
    assert [(row["eval_suite"], row["eval_name"], row["score_mean"]) for row in rows] == [
        ("core:dev", "t0", "0.5"),
        ("vibes", "t1", "0.0"),
    ]
    assert (
        read_csv(export("leaderboard", "--format", "goose", "--layout", "aggregate_metrics"))[0]["tidy_mean"] == "0.5"
    )


@pytest.mark.parametrize(("rule", "evals", "metrics"), [("any", "111", "314"), ("named", "201", "206")])
def test_gooses_pass_rules(goose_job, rule, evals, metrics):
    [row] = read_csv(export("leaderboard", "--format", "goose", "--pass-rule", rule))
    assert row["evals_passed"] + row["evals_failed"] + row["evals_not_judged"] == evals
    assert row["passed_metrics"] + row["failed_metrics"] + row["other_metrics"] == metrics
    assert row["total_metrics"] == "8"


def test_gooses_layout_for_a_job_of_our_own():
    job = job_of(
        {Entry.of("shell", "local/org/model"): "P"}, each={"input_tokens": 7, "output_tokens": 3, "attempt_count": 1}
    )
    phase = {"phase": "agent", "started_at": "2026-01-01T00:00:00+00:00", "finished_at": "2026-01-01T00:00:09+00:00"}
    attempt = Attempt.objects.create(trial=job.trials.get(), number=1, phases=[phase])
    Step.objects.create(attempt=attempt, number=1, data={"tool_calls": [{}, {}]})
    assert export("leaderboard", "--format", "goose").splitlines()[1] == "local,org/model,2.0,9.0,10.0,1.0,0.0,0.0"
