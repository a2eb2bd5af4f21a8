"""Counts and sums for each job, task and entry, kept in step with the trials by `Job.revision`.

Only a job that changed is read again, and then only where it changed. A large tally is also kept on disk, so that a
new process need not count a million trials.
"""

import operator
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any

import numpy as np
from django.conf import settings
from django.core.cache.backends.filebased import FileBasedCache
from django.db.models import Aggregate, Count, Q, Sum
from numpy.typing import NDArray

from trials.core.outcomes import JUDGED, RULES, UNFINISHED, Outcome, Reason
from trials.core.statistics.stats import Floats
from trials.jobs.status.second_chances import CANCELLED_ONCE, VOIDED_ONCE
from trials.models import COST_UNKNOWN, COUNTED, UNJUDGED, Job, Trial

ERROR_REASONS = [reason for reason, rule in RULES.items() if rule.outcome == Outcome.ERROR]
FAILURE_REASONS = [reason for reason in RULES if reason and reason not in ERROR_REASONS]

_AGGREGATES: dict[str, Aggregate] = {
    "planned": Count("id"),
    "passed": Count("id", filter=Q(outcome=Outcome.PASSED)),
    "failed": Count("id", filter=Q(outcome=Outcome.FAILED)),
    "errors": Count("id", filter=UNJUDGED),
    "stopped": Count("id", filter=UNJUDGED & Q(outcome=Outcome.CANCELLED)),  # among the errors
    "voided_once": Count("id", filter=VOIDED_ONCE),
    "cancelled_once": Count("id", filter=CANCELLED_ONCE),
    "unfinished": Count("id", filter=Q(outcome__in=UNFINISHED)),
    "suspects": Count("id", filter=Q(outcome=Outcome.FAILED) & ~Q(suspect="")),
    "rewards": Sum("reward", filter=Q(outcome__in=JUDGED) & ~Q(reason=Reason.TAMPERING), default=0),
    "cost": Sum("cost_usd", default=0),
    "cost_known": Count("cost_usd"),
    "cost_unknown": Count("id", filter=COST_UNKNOWN & COUNTED),
    "tokens_in": Sum("input_tokens", default=0),
    "tokens_out": Sum("output_tokens", default=0),
    "tokens_known": Count("id", filter=Q(input_tokens__isnull=False) | Q(output_tokens__isnull=False)),
    "tokens_unknown": Count("id", filter=(Q(input_tokens=None) | Q(output_tokens=None)) & COUNTED),
    "time": Sum("seconds", filter=COUNTED, default=0),
    "time_known": Count("seconds", filter=COUNTED),
    **{str(reason): Count("id", filter=Q(reason=reason) & Q(outcome=Outcome.ERROR)) for reason in ERROR_REASONS},
    **{str(reason): Count("id", filter=Q(reason=reason) & Q(outcome=Outcome.FAILED)) for reason in FAILURE_REASONS},
}
COLUMNS = {name: index for index, name in enumerate(_AGGREGATES)}

_MOST_PATCHED_JOBS = 50  # each adds two subqueries
_FEWEST_STORED_TRIALS = 2000  # fewer are counted about as fast as a file is read
_MOST_CELLS_IN_MEMORY = 500_000  # about 140 MB


@dataclass(frozen=True)
class Tally:
    """One cell for each task and entry that has trials in a job, in the order of their ids."""

    revision: int
    tasks: NDArray[np.int64]
    entries: NDArray[np.int64]
    values: Sequence[Floats]  # an array for each of COLUMNS

    @property
    def trials(self) -> int:
        return int(self.values[COLUMNS["planned"]].sum())

    def patched(self, fresh: "Tally") -> "Tally | None":
        """With these cells replaced. None if trials came or moved, as they leave no mark where they were."""
        cells, changed = self.tasks << 32 | self.entries, fresh.tasks << 32 | fresh.entries
        at = np.searchsorted(cells, changed)
        if not len(at) or at[-1] == len(cells) or (cells[at] != changed).any():
            return None
        if (self.values[COLUMNS["planned"]][at] != fresh.values[COLUMNS["planned"]]).any():
            return None
        values = [_replaced(old, at, new) for old, new in zip(self.values, fresh.values, strict=True)]
        return Tally(fresh.revision, self.tasks, self.entries, values)


def _replaced(column: Floats, at: NDArray[np.intp], values: Floats) -> Floats:
    if (column[at] != values).any():
        column = column.copy()  # another request may be reading it
        column[at] = values
    return column


_memory: dict[str, Tally] = {}
_lock = threading.Lock()


def tallies(jobs: Sequence[Job]) -> list[Tally]:
    """A tally for each job, at least as new as its `revision`, in at most two queries."""
    with _lock:
        known = {job: tally for job in jobs if (tally := _recall(job))}
        current = {job: tally for job, tally in known.items() if tally.revision == job.revision}
        behind = [job for job, tally in known.items() if tally.revision < job.revision][:_MOST_PATCHED_JOBS]
        changes = [_changed_since(job, known[job].revision) for job in behind]
        for job, fresh in _count(behind, reduce(operator.or_, changes, Q())).items():
            if patched := known[job].patched(fresh):
                current[job] = patched
                if job.finished_at:
                    _store(job, patched)
        missing = [job for job in jobs if job not in current]
        for job, tally in _count(missing, Q(job__in=missing)).items():
            current[job] = tally
            _store(job, tally)
        if sum(len(tally.tasks) for tally in _memory.values()) > _MOST_CELLS_IN_MEMORY:
            _memory.clear()
        _memory.update({_key(job): tally for job, tally in current.items()})
        return [current[job] for job in jobs]


def _changed_since(job: Job, revision: int) -> Q:
    changed = Trial.objects.filter(job=job, revision__gt=revision)
    return Q(job=job, task__in=changed.values("task"), entry__in=changed.values("entry"))


def _count(jobs: Sequence[Job], which: Q) -> dict[Job, Tally]:
    if not jobs:
        return {}
    cells = (
        Trial.objects.filter(which)
        .values_list("job", "task", "entry")
        .annotate(**_AGGREGATES)
        .order_by("job", "task_id", "entry_id")
    )
    table: NDArray[Any] = np.fromiter(cells.iterator(), dtype=np.dtype((float, 3 + len(COLUMNS)))).T
    job_ids, tasks, entries = table[:3].astype(np.int64)
    spans = {job: slice(*np.searchsorted(job_ids, [job.pk, job.pk + 1])) for job in jobs}
    return {
        job: Tally(job.revision, tasks[at], entries[at], [column.copy() for column in table[3:, at]])
        for job, at in spans.items()
    }


def _key(job: Job) -> str:
    # An id alone could name another job in a database that was replaced.
    return f"{job.pk}-{job.created_at.timestamp()}"


def _recall(job: Job) -> Tally | None:
    if tally := _memory.get(_key(job)):
        return tally
    columns, tally = _disk().get(_key(job), (None, None))
    return tally if columns == COLUMNS else None


def _store(job: Job, tally: Tally) -> None:
    if tally.trials >= _FEWEST_STORED_TRIALS:
        with suppress(OSError):  # a full disk must not take the leaderboard down
            _disk().set(_key(job), (COLUMNS, tally))


@cache
def _disk() -> FileBasedCache:
    return FileBasedCache(str(settings.HOME / "tallies"), {"TIMEOUT": None, "OPTIONS": {"MAX_ENTRIES": 2000}})
