"""Cancelling never takes a trial out of the score's denominator once it has started."""

import pytest
from django.utils import timezone

from tests.factories import FAIL, OUTAGE, PASS, make_job, make_worker, play
from trials.core.outcomes import Phase, Reason
from trials.core.records import Verdict
from trials.jobs import lifecycle
from trials.jobs.status.second_chances import CANCELLED_ONCE
from trials.models import COUNTED, Attempt, Worker

pytestmark = pytest.mark.django_db
NO_REWARD = Verdict(Reason.REWARD_MISSING, Phase.VERIFIER, "no reward")
LOST = Verdict(Reason.WORKER_LOST, Phase.AGENT, "It was asked to stop.")


@pytest.fixture(autouse=True)
def _no_backoff(settings):
    settings.BACKOFF_SEC = 0


def start(*phases):
    attempt, now = lifecycle.claim(make_worker()), timezone.now().isoformat()
    attempt.phases = [{"phase": phase, "step": "", "started_at": now, "finished_at": None} for phase in phases]
    attempt.save()
    return attempt


def ending(job):
    return job.trials.values_list("outcome", "reason").get(), job.trials.filter(COUNTED).exists()


def state(job):
    job.refresh_from_db()
    return job.state


@pytest.mark.parametrize("worker_lives", [True, False])
@pytest.mark.parametrize(
    ("phases", "counts"),
    [
        ("environment", False),
        ("environment agent_setup", False),
        ("environment agent_setup agent", True),
        ("environment agent_setup agent verifier", True),
        ("environment agent_setup agent verifier agent", True),
    ],
)
def test_a_cancelled_trial_counts_once_its_agent_has_started(tmp_path, phases, counts, worker_lives):
    job = make_job(tmp_path)
    attempt = start(*phases.split())
    if not worker_lives:
        Worker.objects.update(stopped_at=timezone.now())
    lifecycle.cancel_job(job)
    lifecycle.finish_cancelled(attempt.pk)
    assert ending(job) == (("cancelled", ""), counts)


def test_a_resume_and_a_second_cancel_do_not_take_it_out(tmp_path):
    job = make_job(tmp_path)
    lifecycle.finish_cancelled(start("agent").pk)
    lifecycle.resume(job)
    lifecycle.cancel_job(job)
    assert ending(job) == (("cancelled", ""), True)
    lifecycle.resume(job)
    lifecycle.finish_cancelled(start("environment").pk)
    assert ending(job) == (("cancelled", ""), True)

    lifecycle.resume(job)
    play(PASS)
    assert job.trials.filter(CANCELLED_ONCE).get().outcome == "passed"


@pytest.mark.parametrize("is_running", [True, False])
@pytest.mark.parametrize("first", [NO_REWARD, LOST, FAIL], ids=["no reward", "lost", "voided"])
def test_a_cancelled_rerun_keeps_its_error(tmp_path, first, is_running):
    job = make_job(tmp_path, retries=0)
    play(first)
    if first is FAIL:
        lifecycle.void(job.trials.get(), "why", "owner")
    before = ending(job)
    for _ in range(2):
        assert lifecycle.rerun(job.trials.all()).count == 1
        attempt = start("environment") if is_running else None
        lifecycle.cancel_trial(job.trials.get())
        if attempt:
            lifecycle.finish_cancelled(attempt.pk)
        assert ending(job) == before == (("error", first.reason or "voided"), True)


def test_a_cancelled_retry_keeps_its_error_and_its_cost(tmp_path):
    job = make_job(tmp_path)
    lifecycle.finish(start("agent").pk, OUTAGE, cost_usd=1)
    lifecycle.finish_cancelled(start("agent").pk, cost_usd=2)
    assert (ending(job), job.trials.get().cost_usd) == ((("error", "server_error"), True), 3)


@pytest.mark.parametrize("moment", ["not noticed yet", "stopping", "pending", "running again"])
def test_an_interrupted_trial_ends_the_same_whenever_it_is_cancelled(tmp_path, moment):
    job = make_job(tmp_path)
    attempt = start("environment", "agent")
    if moment == "not noticed yet":
        Worker.objects.update(stopped_at=timezone.now())
    elif moment != "stopping":
        lifecycle.finish(attempt.pk, LOST, free_retry=True)
    if moment == "running again":
        attempt = start("environment")
    lifecycle.cancel_job(job)
    lifecycle.finish(attempt.pk, LOST if moment == "stopping" else Verdict(cancelled=True))
    assert ending(job) == (("cancelled", ""), True)
    assert lifecycle.resume(job).cancelled == 1


def test_a_cancelled_job_is_still_cancelled_after_a_rerun_of_its_error(tmp_path):
    job = make_job(tmp_path, tasks="abcdef")
    play(PASS, NO_REWARD)
    lifecycle.cancel_job(job)
    lifecycle.rerun(job.trials.all())
    lifecycle.pause(job, "Asked.")
    assert state(job) == "paused"
    assert lifecycle.resume(job).left_cancelled == 4
    play(PASS)
    assert (state(job), Attempt.objects.count()) == ("cancelled", 3)

    lifecycle.resume(job)
    play(PASS, PASS, PASS, PASS)
    assert state(job) == "finished"
