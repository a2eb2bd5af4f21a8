"""A Harbor regrade and its original."""

from itertools import permutations

import pytest

from tests.trials.importing.files import harbor_job, harbor_trial, raised
from tests.trials.importing.results import everything, leaderboard
from trials.models import Dataset, Job, Task, Trial


def regraded(job, name, source, reward, minute, **fields):
    config = {"source_trial": {"action": "regrade", "type": "hub", "trial_id": f"id-of-{source}"}}
    fields = {"task_checksum": job.name, "source": "mended", "agent_execution": None, "finished_at": None} | fields
    return harbor_trial(job, name, reward, minute=minute, config=config, **fields)


@pytest.fixture
def jobs(tmp_path):
    original, second, third = (harbor_job(tmp_path / name, planned=2) for name in ("original", "second", "third"))
    for task in ("sort", "count"):
        harbor_trial(original, f"{task}__a", 1, task_checksum="first")
        regraded(second, f"{task}__b", f"{task}__a", 1, 10)
        regraded(third, f"{task}__c", f"{task}__b", int(task == "sort"), 20)
    return original, second, third


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_regrades_count_once_in_any_order(load, jobs, order):
    for position in order:
        load(jobs[position])
    job = Job.objects.get()
    assert (job.name, job.state, job.cost_usd, Dataset.objects.get().name) == ("original", "finished", 0.5, "chores")
    assert list(Trial.objects.values_list("attempt_count", "seconds", "input_tokens")) == [(3, 40, 100)] * 2
    assert list(Task.objects.values_list("checksum", flat=True)) == ["third"] * 2
    assert [(row["trials"], row["score"]) for row in leaderboard()] == [("2", "0.5")]
    settled = everything()
    assert load(*jobs).summary.startswith("Nothing is new.")
    assert everything() == settled


@pytest.mark.parametrize("step", [1, -1])
def test_the_report_names_the_one_job(load, jobs, step):
    report = load(*jobs[:2][::step])
    assert [line.name for line in report.jobs] == ["original"]
    assert report.summary == "Imported 2 trials and 2 further attempts at earlier trials in 1 job."


def test_two_regrades_count_once_without_their_original(load, tmp_path):
    load(
        regraded(tmp_path / "late", "sort__c", "sort__a", 0, 20),
        regraded(tmp_path / "early", "sort__b", "sort__a", 1, 9),
    )
    assert list(Trial.objects.values_list("outcome", "cost_usd")) == [("failed", 0.25)]


@pytest.mark.parametrize("kind", ["RegradeError", "CancelledError"])
def test_a_regrade_without_a_verdict_takes_none_away(load, tmp_path, kind):
    load(harbor_trial(tmp_path / "original", "sort__a", 0, task_checksum="first"))
    load(regraded(tmp_path / "again", "sort__b", "sort__a", None, 10, exception_info=raised(kind, "")))
    assert list(Trial.objects.values_list("outcome", "attempt_count", "task__checksum")) == [("failed", 2, "first")]


@pytest.mark.parametrize("step", [1, -1])
def test_a_regrade_that_harbor_wrote(load, samples, step):
    load(*[samples / "harbor-0.26/jobs" / name for name in ("sep-oracle", "sep-oracle-regraded")][::step])
    assert list(Trial.objects.values_list("job__name", "outcome", "attempt_count")) == [("sep-oracle", "failed", 2)]
