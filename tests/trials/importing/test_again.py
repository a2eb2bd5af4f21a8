"""Importing what is partly here already, and being interrupted."""

import shutil
import signal

import pytest

from tests.harness import wait_for
from tests.trials.importing.files import harbor_job, harbor_trial, raised, tb_row, tb_run, trajectory
from tests.trials.importing.results import everything
from trials.jobs import lifecycle
from trials.models import Attempt, Job, Trial

OUTAGE = raised("RuntimeError", "the model answered HTTP 503")


def test_importing_again_changes_nothing_wherever_the_files_are(load, tmp_path):
    harbor_trial(harbor_job(tmp_path / "all" / "nightly"), "sort__a", files={"agent/log.txt": "hi"})
    tb_run(tmp_path / "all" / "run", [tb_row("sort")])
    load(tmp_path / "all")
    before = everything()
    packed = tmp_path / shutil.make_archive(tmp_path / "packed", "gztar", tmp_path / "all")
    for path in (tmp_path / "all", packed, tmp_path / "all/nightly/sort__a", tmp_path / "all/run/results.json"):
        assert load(path).summary.startswith("Nothing is new.")
    assert everything() == before


def test_a_grown_job(load, tmp_path):
    job = harbor_job(tmp_path / "nightly", repeats=2)
    harbor_trial(job, "sort__z", 0, exception_info=OUTAGE)
    load(job)
    harbor_trial(job, "sort__a", minute=1)
    harbor_trial(job, "count__a", minute=2)
    assert load(job).jobs[0].change == "2 new trials"
    rows = Trial.objects.order_by("pk").values_list("task__name", "repeat", "outcome", "revision")
    assert sorted(rows) == [("count", 1, "passed", 2), ("sort", 1, "error", 1), ("sort", 2, "passed", 2)]
    assert (Job.objects.get().cost_usd, Job.objects.get().versions.get().tasks.count()) == (0.75, 2)


def states(tmp_path, **first):
    before, after = (harbor_job(tmp_path / state / "nightly", repeats=2) for state in ("before", "after"))
    for job in (before, after):
        harbor_trial(job, "sort__kept", 0)
    harbor_trial(before, "sort__old", 0, minute=1, **first)
    harbor_trial(after, "sort__new", 1, minute=9)
    return before, after


@pytest.mark.parametrize("step", [1, -1])
def test_a_resumed_job_in_either_order(load, tmp_path, step):
    before, after = states(tmp_path, exception_info=OUTAGE)
    load(*[before, after][::step])
    trial = Trial.objects.get(attempt_count=2)
    assert (Trial.objects.count(), trial.outcome, trial.reason, trial.cost_usd) == (2, "passed", "", 0.5)
    assert list(trial.attempts.values_list("number", "outcome")) == [(1, "error"), (2, "passed")]
    assert (trial.revision, trial.job.cost_usd) == (trial.job.revision, 0.75)
    settled = everything()
    load(before, after)
    assert everything() == settled


def test_a_verdict_is_replaced_only_after_it_is_voided(load, tmp_path):
    before, after = states(tmp_path)
    assert "would replace a verdict" in load(before, after).left_out.shown[0]
    assert list(Attempt.objects.values_list("outcome", flat=True)) == ["failed", "failed"]
    lifecycle.void(Trial.objects.get(repeat=2), "The disk was full.", "owner")
    assert load(after).new_attempts == 1
    assert Trial.objects.get(repeat=2).outcome == "passed"


@pytest.mark.parametrize("earlier", [[], ["before"], ["after"], ["before", "after"]])
@pytest.mark.parametrize(("first", "outcome"), [({"exception_info": OUTAGE}, "passed"), ({}, "failed")])
def test_a_resumed_job_that_was_copied_over_its_earlier_state(load, tmp_path, earlier, first, outcome):
    for state in states(tmp_path, **first):
        copy = shutil.copytree(harbor_job(state, repeats=2, planned=2), tmp_path / "copy/nightly", dirs_exist_ok=True)
    for name in earlier:
        load(tmp_path / name)
    load(copy)
    # The verdict that was imported first stays.
    assert sorted(Trial.objects.values_list("outcome", flat=True)) == [
        "failed",
        "passed" if earlier == ["after"] else outcome,
    ]
    assert load(copy).summary.startswith("Nothing is new.")


def test_a_trial_that_was_resumed_twice_in_one_folder(load, tmp_path):
    job = harbor_job(tmp_path / "nightly", planned=1)
    for minute, name in enumerate(["sort__z", "sort__b"]):
        harbor_trial(job, name, 0, minute=minute, exception_info=OUTAGE)
    harbor_trial(job, "sort__k", minute=5)
    load(job)
    assert list(Trial.objects.values_list("outcome", "attempt_count")) == [("passed", 3)]


@pytest.mark.parametrize(("planned", "config"), [(1, {"job_id": "another"}), (2, {})])
def test_trials_of_another_job_or_a_second_agent_replace_nothing(load, tmp_path, planned, config):
    job = harbor_job(tmp_path / "nightly", planned=planned)
    harbor_trial(job, "sort__a", 0, exception_info=OUTAGE)
    harbor_trial(job, "sort__b", minute=1, config=config)
    load(job)
    assert sorted(Trial.objects.values_list("outcome", flat=True)) == ["error", "passed"]


def test_trials_imported_one_at_a_time_replace_nothing(load, tmp_path):
    load(harbor_trial(tmp_path, "sort__a", 0, exception_info=OUTAGE))
    load(harbor_trial(tmp_path, "sort__b", minute=1))
    assert Job.objects.get().trials.count() == 2


def test_another_job_of_the_same_name(load, tmp_path):
    for place in "ab":
        load(tb_run(tmp_path / place / "run", [tb_row("sort", run=place)], uuid=place))
    assert sorted(Job.objects.values_list("name", flat=True)) == ["run", "run-2"]


def test_ctrl_c_leaves_nothing(load, tmp_path, storage):
    harbor_trial(tmp_path, "sort__a", files={"agent/trajectory.json": trajectory("Hi."), "agent/log.txt": "hi"})

    def interrupt(doing, done, total):
        if done:
            assert Attempt.objects.exists()
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        load(tmp_path, progress=interrupt)
    assert not any(everything().values())
    assert [path for path in storage.rglob("*") if path.is_file()] == []


def test_a_killed_import_shows_nothing_and_the_next_one_cleans_up(site, tmp_path):
    run = tb_run(tmp_path / "run", [tb_row(f"task-{number}") for number in range(3000)])
    process = site.start("import", run)
    wait_for(lambda: site.query("SELECT 1 FROM trials_attempt LIMIT 1"))
    process.send_signal(signal.SIGKILL)
    process.wait()
    assert site.query("SELECT name FROM trials_job UNION SELECT name FROM trials_dataset") == []
    assert site.export("attempts") == []
    assert "Imported 1 trial in 1 job." in site.run("import", tb_run(tmp_path / "next", [tb_row("sort")])).stdout
    assert site.query("SELECT count(*) attempts FROM trials_attempt") == [{"attempts": 1}]
