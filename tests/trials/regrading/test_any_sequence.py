"""Random sequences of all that people and workers can do to a job. None may earn a point or lose a trial."""

import random
from contextlib import suppress

import pytest
from django.utils import timezone

from tests.factories import FAIL, OUTAGE, PASS, make_job, make_worker, write_task
from trials.core.errors import InputError
from trials.core.outcomes import JUDGED, UNFINISHED, Phase, Reason
from trials.core.records import Verdict
from trials.datasets import versions
from trials.jobs import lifecycle
from trials.jobs.entries import merging
from trials.jobs.status.second_chances import CANCELLED_ONCE, VOIDED_ONCE
from trials.models import COUNTED, Attempt, RegradedAttempt, Snapshot
from trials.regrading import lifecycle as regrading
from trials.regrading import planning as regrade_planning

NO_REWARD = Verdict(Reason.REWARD_MISSING, Phase.VERIFIER, "no reward")
NO_BUILD = Verdict(Reason.BUILD_FAILED, Phase.ENVIRONMENT, "no such package")
NO_START = Verdict(Reason.ENVIRONMENT_FAILED, Phase.ENVIRONMENT, "no engine")
NO_KEY = Verdict(Reason.PROVIDER_REFUSED, Phase.AGENT, "HTTP 401", status=401)
STOPPED = Verdict(Reason.WORKER_LOST, Phase.ENVIRONMENT, "It was asked to stop.")


class Walk:
    """Plays the people and the worker, and keeps its own account of what happened to each trial."""

    PEOPLE = ("cancel_trial", "cancel_job", "pause", "resume", "rerun", "void", "restart", "kill", "merge")
    REGRADES = ("change_tests", "regrade", "cancel_regrade")
    WORKER = ("claim", "start_agent", "finish")

    def __init__(self, seed, folder):
        self.random, self.worker = random.Random(seed), make_worker(engine="here")
        self.job = make_job(folder, tasks="ab", entries=("oracle", "nop"), retries=seed % 3, snapshots=True)
        self.entries = [lane.entry for lane in self.job.lanes.all()]
        self.held = []  # what the worker believes that it runs
        self.must_count, self.second_chances = set(), set()

    def some_trial(self, **filters):
        return self.random.choice(list(self.job.trials.filter(**filters).order_by("pk")) or [self.job.trials.first()])

    def cancel_trial(self):
        lifecycle.cancel_trial(self.some_trial(outcome__in=UNFINISHED))

    def cancel_job(self):
        lifecycle.cancel_job(self.job)

    def pause(self):
        lifecycle.pause(self.job, "Asked.")

    def resume(self):
        lifecycle.resume(self.job, as_locked=True, cancelled=self.random.choice([None, True, False]))

    def rerun(self):
        lifecycle.rerun(self.random.choice([self.job.trials.all(), self.job.trials.filter(pk=self.some_trial().pk)]))

    def void(self):
        lifecycle.void(trial := self.some_trial(outcome__in=JUDGED), "Why not.", "me")
        self.second_chances.add(trial.pk)

    def merge(self):
        oracle, nop = self.entries
        nop.refresh_from_db()
        if nop.merged_into:
            merging.unmerge(nop)
        else:
            merging.merge([nop], oracle)

    def restart(self):
        while self.held:
            self.end(self.held.pop(), STOPPED, free_retry=True)

    def kill(self):
        """The worker is presumed dead, and may still send its verdicts later."""
        lifecycle.retire(self.worker)
        if self.random.random() < 0.3:
            self.cancel_job()
        for attempt in Attempt.objects.filter(outcome="running"):
            lifecycle.lose(attempt, "No heartbeat.")
        for regraded in RegradedAttempt.objects.filter(state="running"):
            regrading.lose(regraded)
        self.worker = make_worker(engine="here")

    def change_tests(self):
        dataset = self.job.versions.first().dataset
        write_task(dataset.current_version.source, self.random.choice("ab"), test=f"echo {self.random.random()}")
        versions.sync(dataset)

    def regrade(self):
        regrading.start(regrade_planning.plan(self.job, everything=self.random.random() < 0.5), "me")

    def cancel_regrade(self):
        for regrade in self.job.regrades.all():
            regrading.cancel(regrade, "me")

    def claim(self):
        if claimed := lifecycle.claim(self.worker):
            self.held.append(claimed)
        return claimed

    def start_agent(self, attempts=None):
        for attempt in attempts or self.held[:1]:
            phases = [{"phase": "agent", "step": "", "started_at": timezone.now().isoformat(), "finished_at": None}]
            running = Attempt.objects.filter(pk=attempt.pk, outcome="running")
            if isinstance(attempt, Attempt) and running.update(phases=phases):
                attempt.phases = phases
                self.must_count.add(attempt.trial_id)

    def finish(self):
        if self.held:
            work = self.held.pop(self.random.randrange(len(self.held)))
            self.end(work, self.random.choice([PASS, FAIL, FAIL, OUTAGE, NO_REWARD, NO_BUILD, NO_START, NO_KEY]))

    def end(self, work, verdict, **options):
        if isinstance(work, RegradedAttempt):
            regrading.finish(work, verdict)
        elif Attempt.objects.get(pk=work.pk).cancel_requested and self.random.random() < 0.7:
            if lifecycle.finish_cancelled(work.pk) and work.phases:
                self.second_chances.add(work.trial_id)
        elif lifecycle.finish(work.pk, verdict, **options) and verdict is not STOPPED:
            self.must_count.add(work.trial_id)
            Snapshot.objects.create(attempt=work, image=f"image:{work.pk}", engine="here")

    def rows(self):
        return {
            row["pk"]: row for row in self.job.trials.values("pk", "outcome", "reason", "task", "entry", "revision")
        }

    def step(self):
        action = self.random.choice([*self.PEOPLE, *self.REGRADES, "resume", "rerun", *self.WORKER * 5])
        before = self.rows()
        with suppress(InputError):
            getattr(self, action)()
        self.job.refresh_from_db()
        for pk, now in self.rows().items():
            self.check_change(action, before[pk], now)
        self.check_state()

    def check_change(self, action, was, now):
        assert now == was or now["revision"] > was["revision"], "A leaderboard would miss this change."
        if was["outcome"] != now["outcome"] and not self.job.regrades.exists():
            assert now["outcome"] not in JUDGED or action == "finish"
            assert was["outcome"] not in JUDGED or action == "void"
        assert was["outcome"] not in JUDGED or now["outcome"] in (*JUDGED, "error")
        if action in ("cancel_trial", "cancel_job", "pause", "resume", "rerun", "merge", "cancel_regrade"):
            assert now["outcome"] == was["outcome"] or not {now["outcome"], was["outcome"]} & set(JUDGED)

    def check_state(self):
        def ids(trials):
            return set(trials.values_list("pk", flat=True))

        trials = self.job.trials
        unfinished = ids(trials.filter(outcome__in=UNFINISHED))
        assert self.must_count <= ids(trials.filter(COUNTED)) | unfinished
        assert self.second_chances <= ids(trials.filter(CANCELLED_ONCE | VOIDED_ONCE))
        assert bool(self.job.finished_at) != bool(unfinished)
        assert not (self.job.cancelled_at and trials.filter(outcome="pending").exists())
        running = sorted(Attempt.objects.filter(outcome="running").values_list("trial", flat=True))
        assert running == sorted(ids(trials.filter(outcome="running")))
        locked = {(task["name"], task["digest"]) for task in self.job.lock["tasks"]}
        assert set(trials.values_list("task__name", "task__digest")) == locked
        assert set(trials.values_list("entry")) == set(self.job.lanes.values_list("entry"))

    def run_to_the_end(self):
        self.cancel_regrade()
        self.restart()
        lifecycle.resume(self.job, as_locked=True, cancelled=True)
        lifecycle.rerun(self.job.trials.all())
        while attempt := self.claim():
            lifecycle.finish(attempt.pk, FAIL)
        self.job.refresh_from_db()


@pytest.mark.django_db
@pytest.mark.parametrize("seed", range(6))
def test_no_sequence_earns_a_point_or_strands_a_trial(seed, tmp_path, settings):
    settings.BACKOFF_SEC = 0
    walk = Walk(seed, tmp_path)
    for _ in range(150):
        walk.step()
    walk.run_to_the_end()
    assert (walk.job.state, walk.job.trials.exclude(outcome__in=JUDGED).count()) == ("finished", 0)
