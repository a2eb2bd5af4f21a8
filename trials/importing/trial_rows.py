"""Writes the rows of imported trials from those of their attempts."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from django.db import connection
from django.db.models import F, Max, Min, Sum

from trials.core.outcomes import Outcome
from trials.models import Attempt, Job, Trial

USAGE = ("input_tokens", "cached_tokens", "output_tokens", "cost_usd")
_VERDICT = ("outcome", "reason", "phase", "suspect", "reward", "finished_at")
_ROWS_AT_ONCE = 1_000


class NewTrial(NamedTuple):
    task_id: int
    entry_id: int
    repeat: int
    agent_started: bool
    attempt: int


def start(job: Job, new: list[NewTrial], holder: int, revision: int) -> None:
    """Plain SQL, because this holds the write lock, and the ORM takes ten times as long over it."""
    quote, trials, attempts = connection.ops.quote_name, Trial._meta.db_table, Attempt._meta.db_table
    copied = ["started_at", *_VERDICT, *USAGE]
    own = [*NewTrial._fields[:-1], "seconds"]
    blank = Trial(job=job, attempt_count=1, revision=revision)
    shared = {
        field.attname: field.get_db_prep_save(getattr(blank, field.attname), connection)
        for field in Trial._meta.concrete_fields
        if field.attname not in ("id", *copied, *own) and getattr(blank, field.attname) is not None
    }
    insert = (
        f"INSERT INTO {trials} ({', '.join(map(quote, [*copied, *shared, *own]))})"
        f" SELECT {', '.join([*map(quote, copied), *['%s'] * (len(shared) + len(own))])} FROM {attempts} WHERE id = %s"
    )
    attach = (
        f"UPDATE {attempts} SET number = 1, trial_id = (SELECT id FROM {trials}"
        f" WHERE job_id = %s AND task_id = %s AND entry_id = %s AND {quote('repeat')} = %s) WHERE id = %s"
    )
    held = Attempt.objects.filter(trial_id=holder).values("pk", "started_at", "finished_at")
    seconds = {attempt["pk"]: _seconds(attempt) for attempt in held.iterator()}
    with connection.cursor() as cursor:
        for first in range(0, len(new), _ROWS_AT_ONCE):
            rows = new[first : first + _ROWS_AT_ONCE]
            cursor.executemany(insert, [(*shared.values(), *values, seconds[pk], pk) for *values, pk in rows])
            cursor.executemany(attach, [(job.pk, row.task_id, row.entry_id, row.repeat, row.attempt) for row in rows])


def add_attempt(trial_id: int, attempt_id: int, revision: int, *, earlier: bool, agent_started: bool) -> None:
    ids = list(Attempt.objects.filter(trial_id=trial_id).order_by("number").values_list("pk", flat=True))
    order_attempts(trial_id, [attempt_id, *ids] if earlier else [*ids, attempt_id])
    cancelled = Trial.objects.filter(pk=trial_id, outcome=Outcome.CANCELLED).exists()
    follow_attempts(trial_id, revision, keep_verdict=earlier and not cancelled)
    if agent_started:
        Trial.objects.filter(pk=trial_id).update(agent_started=True)


def order_attempts(trial_id: int, ids: list[int]) -> None:
    """Give the trial these attempts, in this order."""
    present = Attempt.objects.filter(trial_id=trial_id)
    # No two may share a number at any moment, so all are first moved out of the way.
    present.update(number=F("number") + present.aggregate(last=Max("number"))["last"] + len(ids))
    for number, pk in enumerate(ids, 1):
        Attempt.objects.filter(pk=pk).update(trial_id=trial_id, number=number)


def follow_attempts(trial_id: int, revision: int, *, keep_verdict: bool = False, timed: int | None = None) -> None:
    """`timed` is the attempt whose duration is the trial's, if that is not the latest."""
    attempts = Attempt.objects.filter(trial_id=trial_id)
    columns = attempts.aggregate(started_at=Min("started_at"), **{column: Sum(column) for column in USAGE})
    if not keep_verdict:
        rows = attempts.values("started_at", *_VERDICT)
        latest = rows.latest("number")
        if latest["outcome"] == Outcome.CANCELLED:  # a cancelled second try keeps its error
            latest = rows.filter(outcome=Outcome.ERROR).order_by("number").last() or latest
        columns = {**latest, **columns, "seconds": _seconds(rows.get(pk=timed) if timed else latest)}
    Trial.objects.filter(pk=trial_id).update(attempt_count=attempts.count(), revision=revision, **columns)


def _seconds(attempt: Mapping[str, Any]) -> float | None:
    start, end = attempt["started_at"], attempt["finished_at"]
    return (end - start).total_seconds() if start and end and start <= end else None
