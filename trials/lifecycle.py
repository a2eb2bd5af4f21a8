"""Every change of state of a job, a trial or an attempt.

Each runs under one lock, and an attempt can end only while it is still `running`. So a worker that was presumed
dead, a doubled message and a cancel that races a verdict all find that there is nothing left to change.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any

from django.db import connection, transaction
from django.db.models import F, OuterRef, QuerySet, Subquery, Sum
from django.utils import timezone

from trials import activity, catalog, locks, planning, scheduling, service_health
from trials.errors import InputError
from trials.events import outbox
from trials.formats.task import TaskSpec
from trials.limits import limits_for
from trials.models import Attempt, Installation, Job, Lane, RegradedAttempt, Task, Trial, VerifierResult, Void, Worker
from trials.outcomes import JUDGED, RULES, UNFINISHED, Outcome, Phase, Reason
from trials.records import Verdict
from trials.waking import wake_workers

_USAGE = ("input_tokens", "cached_tokens", "output_tokens", "cost_usd")
_VERDICT = ("outcome", "reason", "phase", "suspect", "reward", "finished_at")
_NO_VERDICT: dict[str, Any] = {"reason": "", "phase": "", "suspect": "", "reward": None, "finished_at": None}
_FRONT_OF_THE_QUEUE = -1
_IDS_PER_QUERY = 5_000
_IDS_NAMED = 10


@contextmanager
def locked() -> Iterator[None]:
    with transaction.atomic():
        # SQLite's transaction is the lock already; PostgreSQL needs a row to wait on.
        if connection.vendor != "sqlite":
            Installation.objects.select_for_update().get_or_create(pk=1)
        yield


# Attempts


def claim(worker: Worker) -> Attempt | RegradedAttempt | None:
    """Start the next piece of work that this worker can take: an attempt at a trial, or the regrade of an attempt."""
    with locked():
        choice = scheduling.choose(worker)
        if isinstance(choice, RegradedAttempt):
            choice.state, choice.worker, choice.tries = RegradedAttempt.State.RUNNING, worker, choice.tries + 1
            choice.save(update_fields=["state", "worker", "tries"])
            return choice
        return choice and _start_attempt(choice, worker)


def _start_attempt(choice: scheduling.Choice, worker: Worker) -> Attempt:
    trial, lane, job, now = choice.trial, choice.lane, choice.lane.job, timezone.now()
    if lane.held_since:
        service_health.schedule_probe(lane, now)
        lane.save(update_fields=["next_probe_at"])
    trial.job = job
    trial.attempt_count += 1
    Trial.objects.filter(pk=trial.pk).update(
        outcome=Outcome.RUNNING,
        attempt_count=trial.attempt_count,
        started_at=trial.started_at or now,
        revision=next_revision(job.pk, last_claim_at=now),
    )
    outbox.trial_event("trial.started", trial.pk)
    return Attempt.objects.create(
        trial=trial,
        number=trial.attempt_count,
        worker=worker,
        outcome=Outcome.RUNNING,
        started_at=now,
        cost_usd=0 if catalog.is_free(trial.entry.agent) else None,
        config={
            "agent": trial.entry.agent,
            "model": trial.entry.model,
            "options": trial.entry.options,
            "variables": job.variables,
            **catalog.recorded(trial.entry.agent, trial.entry.model, trial.entry.options),
            "task_digest": trial.task.digest,
            "limits": asdict(limits_for(TaskSpec.model_validate(trial.task.spec), job.overrides)),
        },
    )


def finish(attempt_id: int, verdict: Verdict, free_retry: bool = False, **columns: Any) -> bool:
    """Record a verdict, and any further `columns` of the attempt. False if the attempt had ended already.

    A free retry is for what is no fault at all, such as a worker that was asked to stop.
    """
    with locked():
        attempt = Attempt.objects.select_related("trial__job").defer("trial__job__lock").get(pk=attempt_id)
        if attempt.outcome != Outcome.RUNNING:
            return False
        trial, now = attempt.trial, timezone.now()
        _write_verdict(attempt, verdict, now, columns)

        retried = attempt.outcome == Outcome.ERROR and RULES[verdict.reason].retried and not attempt.cancel_requested
        _follow(trial, attempt)
        if retried and (free_retry or trial.retries_used < trial.job.retries):
            _assign(trial, {**_NO_VERDICT, "outcome": Outcome.PENDING})
            if not free_retry:
                trial.not_before = now + service_health.backoff(trial.retries_used)
                trial.retries_used += 1
        _save_with_usage(trial, attempt)
        if trial.outcome == Outcome.PENDING:
            outbox.trial_event("trial.retrying", trial.pk, fault={"reason": attempt.reason, "phase": attempt.phase})
        else:
            outbox.trial_event("trial.finished", trial.pk)

        service_health.note_verdict(Lane.objects.filter(job=trial.job_id, entry=trial.entry_id), verdict, now)
        _settle(trial.job_id)
        return True


def finish_cancelled(attempt_id: int, **columns: Any) -> bool:
    return finish(attempt_id, Verdict(cancelled=True), **columns)


def lose(attempt: Attempt, evidence: str, free_retry: bool = False) -> bool:
    """End an attempt that no worker is running any more."""
    if attempt.cancel_requested:
        return finish_cancelled(attempt.pk)
    phase = Phase(attempt.phases[-1]["phase"]) if attempt.phases else Phase.ENVIRONMENT
    return finish(attempt.pk, Verdict(Reason.WORKER_LOST, phase, evidence), free_retry)


def _write_verdict(attempt: Attempt, verdict: Verdict, now: datetime, columns: dict[str, Any]) -> None:
    _assign(attempt, columns)
    attempt.outcome, attempt.reason, attempt.phase = verdict.outcome, verdict.reason, verdict.phase or ""
    attempt.reward, attempt.evidence, attempt.finished_at = verdict.reward, verdict.evidence, now
    attempt.suspect = verdict.suspect if verdict.outcome is Outcome.FAILED else ""
    for phase in attempt.phases:
        phase["finished_at"] = phase["finished_at"] or now.isoformat()
    attempt.save(update_fields={*columns, *_VERDICT, "evidence", "phases"})
    VerifierResult.objects.bulk_create(VerifierResult(attempt=attempt, **asdict(grade)) for grade in verdict.grades)


def _follow(trial: Trial, attempt: Attempt) -> None:
    """A trial's verdict is its latest attempt's."""
    _assign(trial, {column: getattr(attempt, column) for column in _VERDICT})
    if attempt.started_at and attempt.finished_at:
        trial.seconds = (attempt.finished_at - attempt.started_at).total_seconds()


def _save_with_usage(trial: Trial, attempt: Attempt) -> None:
    cost_before = trial.cost_usd or 0
    if attempt.number == 1:
        _assign(trial, {column: getattr(attempt, column) for column in _USAGE})
    else:
        _assign(trial, trial.attempts.aggregate(**{column: Sum(column) for column in _USAGE}))
    job_cost = {} if trial.cost_usd is None else {"cost_usd": (trial.job.cost_usd or 0) + trial.cost_usd - cost_before}
    trial.revision = next_revision(trial.job_id, **job_cost)
    trial.save(update_fields=[*_VERDICT, *_USAGE, "seconds", "revision", "not_before", "retries_used"])


def _assign(row: Trial | Attempt, columns: dict[str, Any]) -> None:
    for column, value in columns.items():
        setattr(row, column, value)


# Trials


@dataclass
class Requeued:
    count: int = 0
    job_ids: set[int] = field(default_factory=set)
    skipped: Counter[str] = field(default_factory=Counter)  # why: how many


def rerun(trials: QuerySet[Trial], reserved: bool = False) -> Requeued:
    """Queue the errors among these trials again, ahead of all else. Running a judged one again would raise a score."""
    result = Requeued()
    with locked():
        if judged := trials.filter(outcome__in=JUDGED).count():
            result.skipped["Judged trials cannot be re-run."] = judged
        groups: dict[tuple[int, int], dict[int, list[int]]] = {}
        errors = trials.filter(outcome=Outcome.ERROR).order_by().values_list("pk", "job", "entry", "task").distinct()
        for trial_id, job_id, entry_id, task_id in errors:
            groups.setdefault((job_id, entry_id), {}).setdefault(task_id, []).append(trial_id)
        for (job_id, entry_id), by_task in groups.items():
            _rerun_lane(Lane.objects.get(job=job_id, entry=entry_id), by_task, result)
        for job_id in result.job_ids:
            Job.objects.filter(pk=job_id).update(
                finished_at=None, cancelled_at=None, **({"reserved": True} if reserved else {})
            )
            outbox.job_event("job.resumed", job_id)
            _settle(job_id)
    wake_workers()
    return result


def _rerun_lane(lane: Lane, by_task: dict[int, list[int]], result: Requeued) -> None:
    entry, ready = lane.entry, []
    for task in Task.objects.in_bulk(by_task).values():
        if why := planning.refusal(task) or catalog.refusal(entry.agent, entry.model, entry.options):
            result.skipped[why] += len(by_task[task.pk])
        else:
            ready.append(task)
    if not ready:
        return
    ids = [trial_id for task in ready for trial_id in by_task[task.pk]]
    for start in range(0, len(ids), _IDS_PER_QUERY):
        batch = Trial.objects.filter(pk__in=ids[start : start + _IDS_PER_QUERY])
        _queue(batch, lane.job_id, position=_FRONT_OF_THE_QUEUE)
    if lane.job.imported_as:
        lane.needs = planning.entry_needs(entry.agent, entry.model, entry.options, ready, lane.job.variables)
        lane.save()
    _reopen(Lane.objects.filter(pk=lane.pk))
    activity.record("re-ran", lane.job, f"{len(ids):,} of the trials of {entry}: {_some(ids)}")
    result.count += len(ids)
    result.job_ids.add(lane.job_id)


def _some(ids: list[int]) -> str:
    return ", ".join(map(str, sorted(ids)[:_IDS_NAMED])) + ", …" * (len(ids) > _IDS_NAMED)


def void(trial: Trial, why: str, by: str) -> None:
    """Set a verdict aside, so that the trial can be re-run."""
    if not why.strip():
        raise InputError("Say why this verdict should not count.")
    with locked():
        trial.refresh_from_db()
        if trial.outcome not in JUDGED:
            raise InputError(f"Only a passed or failed trial can be voided; this one is {trial.outcome}.")
        attempt = trial.attempts.latest("number")
        record = Void.objects.create(
            attempt=attempt, why=why.strip(), by=by, former_outcome=attempt.outcome, former_reason=attempt.reason
        )
        activity.record("voided", trial, f"It had {attempt.outcome}. {record.why}")
        attempt.outcome, attempt.reason, attempt.phase = Outcome.ERROR, Reason.VOIDED, attempt.phase or Phase.VERIFIER
        attempt.evidence = "\n".join(filter(None, [str(record), attempt.suspect, attempt.evidence]))
        attempt.suspect = ""
        attempt.save()
        _follow(trial, attempt)
        trial.revision = next_revision(trial.job_id)
        trial.save()
        outbox.trial_event("trial.voided", trial.pk)


def cancel_trial(trial: Trial) -> None:
    with locked():
        if Trial.objects.filter(pk=trial.pk, outcome__in=UNFINISHED).exists():
            activity.record("cancelled", trial)
        _cancel(Trial.objects.filter(pk=trial.pk), trial.job_id)


def _cancel(trials: QuerySet[Trial], job_id: int) -> None:
    pending, revision = trials.filter(outcome=Outcome.PENDING), next_revision(job_id)
    # One that waits for a retry goes back to its error: cancelled, it would leave the score's denominator.
    latest = Attempt.objects.filter(trial=OuterRef("pk")).order_by("-number")
    pending.filter(attempt_count__gt=0).update(
        revision=revision, **{column: Subquery(latest.values(column)[:1]) for column in _VERDICT}
    )
    pending.update(outcome=Outcome.CANCELLED, finished_at=timezone.now(), revision=revision)
    running = Attempt.objects.filter(outcome=Outcome.RUNNING, trial__in=trials.filter(outcome=Outcome.RUNNING))
    running.update(cancel_requested=True)
    for attempt in running.exclude(worker__in=Worker.objects.live()):
        finish_cancelled(attempt.pk)
    _settle(job_id)


def _queue(trials: QuerySet[Trial], job_id: int, **columns: Any) -> None:
    trials.update(
        outcome=Outcome.PENDING,
        retries_used=0,
        not_before=None,
        queued_at=timezone.now(),
        revision=next_revision(job_id),
        **_NO_VERDICT,
        **columns,
    )


# Jobs


class LockChanged(InputError):
    def __init__(self, job: Job, differences: list[str]) -> None:
        super().__init__(f"{job} was launched with other tasks. {' '.join(differences[:20])}")
        self.differences = differences


def cancel_job(job: Job) -> None:
    with locked():
        if Job.objects.filter(pk=job.pk, finished_at=None).update(cancelled_at=timezone.now(), paused_because=""):
            _cancel(job.trials.all(), job.pk)
            activity.record("cancelled", job)


def pause(job: Job, because: str) -> None:
    """Start no more trials. Those that run go on to their verdict."""
    with locked():
        unpaused = Job.objects.filter(pk=job.pk, finished_at=None, cancelled_at=None, paused_because="")
        if unpaused.update(paused_because=because):
            activity.record("paused", job, because)
            outbox.job_event("job.paused", job.pk)


def resume(
    job: Job,
    concurrency: int | None = None,
    max_cost_usd: float | None = None,
    as_locked: bool = False,
    reserved: bool = False,
) -> None:
    """Go on with all that has no verdict yet, cancelled trials too. Errors stay: `rerun` is for them."""
    if concurrency is not None:
        planning.check_count("Concurrency", concurrency, 1, planning.MAX_CONCURRENCY)
    planning.check_cost_cap(max_cost_usd)
    if job.imported_as and job.finished_at:
        raise InputError(f"{job} was imported, so it cannot be resumed. Its errors may be re-run.")
    if not as_locked and (differences := locks.differences(job)):
        raise LockChanged(job, differences)
    with locked():
        job.refresh_from_db()
        job.concurrency, job.max_cost_usd = concurrency or job.concurrency, max_cost_usd or job.max_cost_usd
        if _at_cost_cap(job) and job.trials.filter(outcome__in=[Outcome.PENDING, Outcome.CANCELLED]).exists():
            raise InputError(f"{job} has spent ${job.cost_usd:.2f} of its ${job.max_cost_usd:.2f} cap. Raise the cap.")
        job.paused_because, job.cancelled_at = "", None
        job.reserved |= reserved
        job.save()
        if (cancelled := job.trials.filter(outcome=Outcome.CANCELLED)).exists() and not job.imported_as:
            _queue(cancelled, job.pk)
            Job.objects.filter(pk=job.pk).update(finished_at=None)
        _reopen(job.lanes.all())
        cap = f", cost cap ${job.max_cost_usd:.2f}" if job.max_cost_usd else ""
        activity.record("resumed", job, f"{job.concurrency} at once{cap}")
        outbox.job_event("job.resumed", job.pk)
    wake_workers()


def next_revision(job_id: int, **columns: Any) -> int:
    job = Job.objects.filter(pk=job_id)
    job.update(revision=F("revision") + 1, **columns)
    return job.values_list("revision", flat=True).get()


def _reopen(lanes: QuerySet[Lane]) -> None:
    lanes.update(paused_because="", evidence="", failures=0, held_since=None, next_probe_at=None)


def _settle(job_id: int) -> None:
    job = Job.objects.defer("lock").get(pk=job_id)
    if not job.trials.filter(outcome__in=UNFINISHED).exists():
        if Job.objects.filter(pk=job_id, finished_at=None).update(finished_at=timezone.now(), paused_because=""):
            outbox.job_event("job.finished", job_id)
    elif _at_cost_cap(job):
        with activity.acting(None):  # no person's doing
            pause(job, f"It has spent ${job.cost_usd:.2f}, which reaches its cost cap of ${job.max_cost_usd:.2f}.")


def _at_cost_cap(job: Job) -> bool:
    # Rounded, because ten times 0.1 is a little under 1.
    return job.max_cost_usd is not None and round(job.cost_usd or 0, 9) >= job.max_cost_usd


# Workers


def retire(worker: Worker, unless_seen_after: datetime | None = None) -> None:
    """Mark a worker as gone. Any attempt that it still has is then the reaper's to end."""
    row = Worker.objects.filter(pk=worker.pk)
    if unless_seen_after:
        row = row.filter(seen_at__lte=unless_seen_after)
    with locked():
        if row.update(stopped_at=timezone.now()) and worker.only_job_id:
            Job.objects.filter(pk=worker.only_job_id).exclude(own_workers__in=Worker.objects.live()).update(
                reserved=False
            )
