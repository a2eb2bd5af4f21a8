"""Walks a job's trials in the order of its grid: by task, then entry, then repeat."""

from typing import Literal

from django.db.models import Exists, OuterRef, Q, QuerySet

from trials.core.outcomes import Outcome
from trials.models import Job, Task, Trial

Direction = Literal["lt", "gt"]
_NOT_PASSED = Q(outcome__in=[Outcome.FAILED, Outcome.ERROR])


def around(trial: Trial) -> dict[str, int | None]:
    trials = trial.job.trials.all()
    return {
        "previous": _beside(trial, trials, "lt"),
        "next": _beside(trial, trials, "gt"),
        "previous_failure": _beside(trial, trials.filter(_NOT_PASSED), "lt"),
        "next_failure": _beside(trial, trials.filter(_NOT_PASSED), "gt"),
    }


def first_failure(job: Job) -> int | None:
    return _first(job.trials.filter(_NOT_PASSED), Task.objects.all(), "gt")


def _beside(trial: Trial, among: QuerySet[Trial], way: Direction) -> int | None:
    in_its_row = Q(**{f"entry__{way}": trial.entry_id}) | Q(entry=trial.entry_id, **{f"repeat__{way}": trial.repeat})
    beyond = Q(**{f"name__{way}": trial.task.name}) | Q(name=trial.task.name, **{f"pk__{way}": trial.task_id})
    found = _first_id(among.filter(in_its_row, task=trial.task_id), way, "entry_id", "repeat")
    return found or _first(among, Task.objects.filter(beyond), way)


def _first(trials: QuerySet[Trial], tasks: QuerySet[Task], way: Direction) -> int | None:
    """Finding the task first saves sorting all of the job's trials."""
    task_id = _first_id(tasks.filter(Exists(trials.filter(task=OuterRef("pk")))), way, "name", "pk")
    return task_id and _first_id(trials.filter(task=task_id), way, "entry_id", "repeat")


def _first_id(rows: QuerySet[Trial] | QuerySet[Task], way: Direction, *order: str) -> int | None:
    ids = rows.order_by(*order).values_list("pk", flat=True)
    return ids.last() if way == "lt" else ids.first()
