"""Tokens, cost, dates and planned trials are what the files say."""

import pytest

from tests.trials.importing.files import (
    goose_eval,
    goose_folder,
    harbor_job,
    harbor_trial,
    raised,
    tb_row,
    tb_run,
    trajectory,
    write,
)
from trials.core.records import Usage
from trials.models import Job, Trial


def spending(cost, *, subagent=None, total=None):
    document = trajectory("Done.")
    if cost:
        document["steps"][1]["metrics"] = {"prompt_tokens": 10, "completion_tokens": 1, "cost_usd": cost}
    if subagent:
        document["steps"][1]["observation"] = {
            "results": [{"subagent_trajectory_ref": [{"trajectory_path": subagent}]}]
        }
    return document | {"final_metrics": {"total_cost_usd": total}}


@pytest.mark.parametrize(
    ("recorded", "usage"),
    [
        ({"n_input_tokens": 63_367, "n_cache_tokens": 943_018}, Usage(1_006_385, 943_018)),
        ({"n_input_tokens": 100, "n_cache_tokens": 40}, Usage(100, 40)),
        ({"n_input_tokens": 500_000, "cost_usd": 0.0}, Usage(500_000)),
        ({"n_input_tokens": 0, "cost_usd": 0.0}, Usage(0, cost_usd=0)),
    ],
)
def test_recorded_usage(load, tmp_path, recorded, usage):
    load(harbor_trial(tmp_path, "sort__a", agent_result=recorded))
    assert Trial.objects.get().usage == usage


@pytest.mark.parametrize(
    ("recorded", "main", "cost"),
    [
        (None, spending(0.5), 0.5),
        (None, spending(None, total=0.5), 0.5),
        (0.5, spending(0.5, subagent="sub/helper.json"), 2.5),
        (None, spending(None, subagent="/logs/agent/sub/helper.json", total=0.5), 2.5),
        (2.5, spending(0.5, subagent="sub/helper.json", total=2.5), 2.5),
        (0.5, spending(0.5) | {"subagent_trajectories": [spending(2)]}, 2.5),
        (0.5, spending(0.5, subagent="../outside.json"), 0.5),
    ],
)
def test_usage_in_trajectories(load, tmp_path, recorded, main, cost):
    helper = spending(2, subagent="trajectory.json")
    files = {"agent/trajectory.json": main, "agent/sub/helper.json": helper, "outside.json": spending(7)}
    load(harbor_trial(tmp_path, "sort__a", agent_result={"cost_usd": recorded}, files=files))
    assert (Trial.objects.get().cost_usd, Job.objects.get().cost_usd) == (cost, cost)


def test_tokens_that_stand_only_in_the_trajectory(load, tmp_path):
    load(harbor_trial(tmp_path, "sort__a", agent_result=None, files={"agent/trajectory.json": spending(0.5)}))
    assert Trial.objects.get().usage == Usage(10, None, 1, 0.5)


def test_a_date_that_the_files_lack_is_unknown(load, tmp_path):
    rows = [{"task_id": "sort", "is_resolved": True}]
    load(
        write(tmp_path / "bare.json", {"results": rows}),
        tb_run(tmp_path / "dated", rows, start_time="2026-03-01T10:00"),
    )
    bare, dated = Job.objects.order_by("pk")
    assert (bare.launched_at, bare.ended_at, dated.launched_at.month) == (None, None, 3)


def test_a_job_is_unfinished_until_its_planned_trials_are_there(load, tmp_path):
    job = harbor_job(tmp_path / "nightly", planned=4, agents=[{}, {}])
    for name, model in (("sort__a", "acme/one"), ("count__a", "acme/one"), ("sort__b", "acme/two")):
        harbor_trial(job, name, model=model)
    assert "1 of its 4 planned trials" in load(job).left_out.shown[0]
    assert (Job.objects.get().state, Job.objects.get().missing_trials) == ("unfinished", 1)
    assert dict(Job.objects.get().lanes.values_list("entry__model", "missing_trials")) == {"acme/one": 0, "acme/two": 1}
    harbor_trial(job, "count__b", model="acme/two")
    load(job)
    assert (Job.objects.get().state, Job.objects.get().lanes.exclude(missing_trials=0).count()) == ("finished", 0)


def test_a_terminal_bench_run_that_was_cut_off(load, tmp_path):
    load(tb_run(tmp_path / "run", [tb_row("sort")], task_ids=["sort", "count"], n_attempts=2))
    assert Job.objects.get().missing_trials == 3


@pytest.mark.parametrize("step", [1, -1])
def test_a_cancelled_second_try_keeps_its_error(load, tmp_path, step):
    states = [harbor_job(tmp_path / state / "nightly") for state in ("before", "after")]
    harbor_trial(states[0], "sort__a", None, exception_info=raised("HealthcheckError", ""))
    harbor_trial(states[1], "sort__b", None, minute=5, exception_info=raised("CancelledError", ""))
    load(*states[::step])
    assert list(Trial.objects.values_list("outcome", "attempt_count")) == [("error", 2)]


def test_a_damaged_config_does_not_hide_that_a_job_is_unfinished(load, tmp_path):
    job = harbor_job(tmp_path / "nightly", planned=2)
    harbor_trial(job, "sort__a")
    write(job / "config.json", "{")
    load(job)
    assert Job.objects.get().missing_trials == 1


def test_a_terminal_bench_run_without_metadata_that_lacks_a_repeat(load, tmp_path):
    names = ["sort.1-of-2.run", "sort.2-of-2.run", "count.1-of-2.run"]
    rows = [tb_row(name.partition(".")[0], id=name, trial_name=name) for name in names]
    load(write(tmp_path / "results.json", {"results": rows}))
    assert Job.objects.get().missing_trials == 1


def test_a_goose_benchmark_that_was_cut_off(load, tmp_path):
    models = [{"provider": "acme", "name": name} for name in ("one", "two")]
    write(tmp_path / "config.cfg", {"models": models, "repeat": 2})
    for seconds, run in enumerate(("acme-one/run-0", "acme-one/run-1", "acme-two/run-0")):
        goose_folder(tmp_path / run, goose_eval(score=1, prompt_execution_time_seconds=seconds))
    load(tmp_path)
    assert dict(Job.objects.get().lanes.values_list("entry__model", "missing_trials")) == {"acme/one": 0, "acme/two": 1}
