"""What a resume and a re-run take up."""

import pytest

from tests.factories import PASS, make_job, make_worker, play, write_task
from trials.core.errors import InputError
from trials.core.outcomes import Phase, Reason
from trials.core.records import Verdict
from trials.datasets import versions
from trials.jobs import lifecycle
from trials.jobs.launch import dataset_checks

pytestmark = pytest.mark.django_db
NO_BUILD = Verdict(Reason.BUILD_FAILED, Phase.ENVIRONMENT, "no such package")
NO_KEY = Verdict(Reason.PROVIDER_REFUSED, Phase.AGENT, "HTTP 401", status=401)


def outcomes(job):
    return list(job.trials.order_by("pk").values_list("outcome", flat=True))


def mend(job, name):
    dataset = job.versions.get().dataset
    write_task(dataset.current_version.source, name, dockerfile="RUN true")
    return versions.sync(dataset).version


@pytest.mark.parametrize(("cancelled", "outcome"), [(None, "cancelled"), (False, "cancelled"), (True, "pending")])
def test_ending_a_pause_runs_a_cancelled_trial_only_if_asked(tmp_path, cancelled, outcome):
    job = make_job(tmp_path, tasks="ab")
    lifecycle.cancel_trial(job.trials.earliest("pk"))
    lifecycle.pause(job, "Asked.")
    lifecycle.resume(job, cancelled=cancelled)
    assert (outcomes(job), job.state) == ([outcome, "pending"], "running")


@pytest.mark.parametrize("tasks", ["ab", "abc"])
def test_after_a_refused_key_a_resume_gets_every_trial_judged(tmp_path, tasks):
    job = make_job(tmp_path, tasks=tasks)
    for attempt in [lifecycle.claim(make_worker()) for _ in range(2)]:
        lifecycle.finish(attempt.pk, NO_KEY)
    assert lifecycle.resume(job).refused == 2
    play(*[PASS] * len(tasks))
    job.refresh_from_db()
    assert (set(outcomes(job)), job.state) == ({"passed"}, "finished")


def test_a_resume_that_the_cap_refuses_changes_nothing(tmp_path):
    job = make_job(tmp_path, tasks="ab", max_cost_usd=1)
    lifecycle.finish(lifecycle.claim(make_worker()).pk, PASS, cost_usd=1)
    lifecycle.cancel_job(job)
    with pytest.raises(InputError, match="Raise the cap"):
        lifecycle.resume(job, concurrency=9)
    job.refresh_from_db()
    assert (outcomes(job), job.state, job.concurrency) == (["passed", "cancelled"], "cancelled", 4)
    lifecycle.resume(job, no_cost_cap=True)
    assert (job.max_cost_usd, job.state) == (None, "running")


def test_a_rerun_takes_the_mended_task(tmp_path):
    job = make_job(tmp_path, tasks="ab", repeats=2)
    play(NO_BUILD, PASS, NO_BUILD, PASS)
    old, version = job.trials.earliest("pk").task, mend(job, "a")
    new = version.tasks.get(name="a")

    requeued = lifecycle.rerun(job.trials.filter(task=old))
    assert (requeued.count, requeued.notes) == (2, [f"a runs with its changed files, from {version}."])
    assert [attempt.config["task_digest"] for attempt in play(PASS, PASS)] == [new.digest] * 2
    job.refresh_from_db()
    assert (list(job.versions.all()), job.lock["tasks"][0]["digest"]) == ([version], new.digest)


def test_a_job_with_verdicts_on_a_task_keeps_its_files_and_says_why(tmp_path):
    job = make_job(tmp_path, repeats=2)
    play(NO_BUILD, PASS)
    old = job.trials.earliest("pk").task
    mend(job, "one")
    [note] = lifecycle.rerun(job.trials.all()).notes
    assert "runs with its old files. The job has verdicts" in note
    assert play(PASS)[0].config["task_digest"] == old.digest


def test_a_check_goes_on_with_the_mended_task(tmp_path):
    version = versions.add(str(write_task(tmp_path / "set", "one").parent)).version
    job = dataset_checks.start(dataset_checks.plan(version), "owner")
    play(NO_BUILD, NO_BUILD)
    mended = mend(job, "one")
    lifecycle.rerun(job.trials.all())
    play(PASS, Verdict(reward=0.8))
    mended.refresh_from_db()
    [finding] = dataset_checks.findings(mended)
    assert (finding.state, finding.why) == ("lenient", "Doing nothing earns a reward of 0.8, where 1 passes.")
