"""Files imported trials under another job, task or entry, and updates their job's totals afterwards.

The caller holds `mutex.changing_state`.
"""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from django.db.models import F, Max, Min, QuerySet, Sum

from trials.core.outcomes import UNFINISHED
from trials.jobs import lifecycle, removal
from trials.models import Entry, Job, Lane, Task, Trial


def refile(trials: QuerySet[Trial], job: Job, *, task: Task | None = None, entry: Entry | None = None) -> None:
    """All the trials must belong to `job`. Their repeats are numbered after those that they join."""
    revision = lifecycle.next_revision(job.pk)
    columns: dict[str, Any] = {"task": task} if task else {}
    if entry:
        columns |= {"entry": entry.counts_as, "merged_from": entry if entry.merged_into else None}
        Lane.objects.get_or_create(job=job, entry=entry.counts_as)
    for task_id, entry_id, first in list(trials.values_list("task", "entry").annotate(Min("repeat")).order_by()):
        slot = {"task": task.pk if task else task_id, "entry": entry.counts_as.pk if entry else entry_id}
        if slot != {"task": task_id, "entry": entry_id}:
            last = job.trials.filter(**slot).aggregate(last=Max("repeat", default=0))["last"]
            moving = trials.filter(task=task_id, entry=entry_id)
            moving.update(**columns, repeat=F("repeat") - first + 1 + last, revision=revision)


def drop_unused(job: Job) -> None:
    """Remove the lanes, tasks and datasets that the job's trials have left."""
    datasets = list(job.versions.values_list("dataset", flat=True))
    empty_lanes = job.lanes.exclude(entry__in=job.trials.values("entry"))
    entries = list(empty_lanes.values_list("entry", flat=True))
    empty_lanes.delete()
    job.versions.remove(*job.versions.exclude(dataset__in=job.trials.values("task__dataset")))
    removal.forget_unused(datasets, entries)


def update_totals(job: Job, own_times: Iterable[datetime | None] = ()) -> None:
    """Updates the job's cost, repeats and dates. `own_times` date it if its trials have no times."""
    totals = job.trials.aggregate(cost_usd=Sum("cost_usd"), repeats=Max("repeat", default=1))
    ends = job.trials.aggregate(Min("started_at"), Min("finished_at"), Max("started_at"), Max("finished_at"))
    if times := list(filter(None, ends.values())) or list(filter(None, own_times)):
        totals |= {"created_at": min(times), "undated": False}
        # While some of its errors are being re-run here, the job is not finished.
        if not job.trials.filter(outcome__in=UNFINISHED).exists():
            totals["finished_at"] = max(times)
    Job.objects.filter(pk=job.pk).update(**totals)


def dataset_names(job: Job) -> list[str]:
    return sorted(set(job.versions.values_list("dataset__name", flat=True)))
