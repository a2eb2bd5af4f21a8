"""Entries, hiding, deleting and re-running, after an import."""

import pytest
from django.urls import reverse

from tests.factories import PASS, make_job, play, write_task
from tests.trials.importing.files import harbor_job, harbor_trial, raised
from tests.trials.importing.results import everything, leaderboard
from trials.core.errors import InputError
from trials.datasets import versions
from trials.importing import importer
from trials.jobs import lifecycle, removal
from trials.jobs.entries import merging
from trials.models import Dataset, Entry, Job, Task, Trial

OUTAGE = raised("RuntimeError", "the model answered HTTP 503")


@pytest.fixture
def spelled_twice(load, tmp_path):
    job = harbor_job(tmp_path / "nightly", repeats=2)
    harbor_trial(job, "sort__a", 1, model="acme/one")
    harbor_trial(job, "sort__b", 0, model="acme/one-latest")
    harbor_trial(job, "count__b", 0, model="acme/one-latest")
    load(job)
    return job, Entry.objects.get(model="acme/one"), Entry.objects.get(model="acme/one-latest")


def test_a_merge_outlasts_further_imports(load, spelled_twice):
    job, kept, merged = spelled_twice
    assert len(leaderboard()) == 2
    assert merging.merge([kept, merged], kept) == 2
    assert [(row["model"], row["trials"], row["score"]) for row in leaderboard()] == [("acme/one", "3", "0.25")]
    harbor_trial(job, "sort__c", 1, model="acme/one-latest", minute=3)
    load(job)
    assert sorted(kept.trials.filter(task__name="sort").values_list("repeat", flat=True)) == [1, 2, 3]
    assert Job.objects.get().lanes.get().entry == kept


def test_a_merge_goes_with_the_last_job_of_its_entries(load, spelled_twice):
    job, kept, merged = spelled_twice
    merging.merge([merged], kept)
    removal.delete_job(Job.objects.get())
    load(job)
    assert len(leaderboard()) == 2


def test_merges_chain_and_never_loop(spelled_twice):
    _, kept, merged = spelled_twice
    merging.merge([merged], kept)
    with pytest.raises(InputError, match="has been merged"):
        merging.merge([kept], merged)
    merging.merge([kept], third := Entry.of("other"))
    assert set(third.aliases.all()) == {kept, merged}


def test_renaming(load, spelled_twice):
    job, first, second = spelled_twice
    merging.rename(first, " Baseline ")
    load(job)
    assert str(Entry.objects.get(pk=first.pk)) == "Baseline"
    with pytest.raises(InputError, match="merge them"):
        merging.rename(second, "Baseline")
    merging.rename(first, "")
    assert str(first) == "scout · acme/one"


def test_a_running_job_is_left_alone(db, tmp_path):
    job = make_job(tmp_path)
    with pytest.raises(InputError, match="Cancel it first"):
        removal.delete_job(job)
    with pytest.raises(InputError, match="has trials to run"):
        merging.merge([job.lanes.get().entry], Entry.of("other"))


def test_hiding(user_client, spelled_twice):
    job = Job.objects.get()
    for hidden in (True, False):
        user_client.post(reverse("job-hide", args=[job.pk]))
        assert Job.objects.get().hidden is hidden
    assert user_client.get(reverse("job-hide", args=[job.pk])).status_code == 405


def test_deleting_leaves_no_trace_and_spares_other_jobs(load, tmp_path, storage):
    load(harbor_trial(tmp_path / "kept", "sort__a", files={"agent/log.txt": "kept"}))
    before = everything(), set(storage.rglob("*"))
    mistake = harbor_trial(tmp_path / "mistake", "other__a", agent="odd", source="odd", files={"agent/log.txt": "x"})
    load(mistake)
    removal.delete_job(Job.objects.get(name="mistake"))
    importer.tidy()
    assert (everything(), set(storage.rglob("*"))) == before
    assert load(mistake).new_trials == 1


def test_deleting_a_job_of_our_own_keeps_its_dataset(db, tmp_path):
    job = make_job(tmp_path)
    play(PASS)
    removal.delete_job(job)
    importer.tidy()
    assert (Job.objects.count(), Trial.objects.count(), Task.objects.count()) == (0, 0, 1)


@pytest.mark.parametrize("tasks_first", [True, False])
def test_errors_are_rerun_here_or_listed(load, user_client, tmp_path, tasks_first):
    write_task(tmp_path / "chores", "sort", toml='[metadata]\ncategory = "files"')
    job = harbor_job(tmp_path / "nightly")
    harbor_trial(job, "sort__a", None, agent="oracle", model=None, exception_info=raised("HealthcheckError", "down"))
    for name in ("sort__b", "sort__c"):
        harbor_trial(job, name, 0, exception_info=OUTAGE)
    harbor_trial(job, "sort__d", 0)
    steps = [lambda: load(job), lambda: versions.add(str(tmp_path / "chores"))]
    for step in reversed(steps) if tasks_first else steps:
        step()
    assert Task.objects.get().category == "files"

    requeued = lifecycle.rerun(Trial.objects.filter(outcome="error"))
    assert (requeued.count, requeued.skipped.total()) == (1, 2)
    harbor_trial(job, "sort__e", 1, model="acme/two")
    load(job)
    assert Job.objects.get().state == "running"
    [attempt] = play(PASS)
    assert (attempt.number, attempt.trial.outcome, Job.objects.get().state) == (2, "passed", "finished")

    listed = b"".join(user_client.get(reverse("rerun-list"), {"job": attempt.trial.job_id})).decode("utf-8-sig")
    assert listed.splitlines()[1:] == ["chores,sort,scout,acme/one,2,server_error,nightly"]
    assert user_client.get(reverse("rerun-list"), {"job": "x"}).status_code == 400


def test_results_that_fit_a_dataset_in_part_or_not_at_all(load, tmp_path):
    write_task(tmp_path / "chores", "sort")
    version = versions.add(str(tmp_path / "chores")).version
    harbor_trial(tmp_path / "part", "sort__a", task_name="acme/sort")
    harbor_trial(tmp_path / "part", "count__a")
    assert "lacks 1 task (count)" in load(tmp_path / "part").guesses.shown[-1]
    assert version.tasks.get().trials.count() == 1
    load(harbor_trial(tmp_path / "none", "other__a"))
    assert Dataset.objects.get(name="chores-imported").tasks.get().name == "other"
