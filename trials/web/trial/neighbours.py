"""Walks a job's trials in the order of its grid: by task, then entry, then repeat."""

from typing import Literal

from django.db.models import Exists, OuterRef, Q, QuerySet

from trials.core.outcomes import Outcome
from trials.models import Task, Trial

Side = Literal["lt", "gt"]


def failures(trials: QuerySet[Trial]) -> QuerySet[Trial]:
    """Those worth a look: failed, or not judged."""
    return trials.filter(outcome__in=[Outcome.FAILED, Outcome.ERROR])


def first(trials: QuerySet[Trial]) -> int | None:
    return _first_of(trials, Task.objects.all(), "gt")


def beside(trial: Trial, among: QuerySet[Trial], side: Side) -> int | None:
    """The trial before (`lt`) or after (`gt`) this one."""
    in_its_row = Q(**{f"entry__{side}": trial.entry_id}) | Q(entry=trial.entry_id, **{f"repeat__{side}": trial.repeat})
    if found := _first_in_row(among.filter(in_its_row), trial.task_id, side):
        return found
    beyond = Q(**{f"name__{side}": trial.task.name}) | Q(name=trial.task.name, **{f"pk__{side}": trial.task_id})
    return _first_of(among, Task.objects.filter(beyond), side)


def _first_of(trials: QuerySet[Trial], tasks: QuerySet[Task], side: Side) -> int | None:
    having = tasks.filter(Exists(trials.filter(task=OuterRef("pk"))))
    task_id = having.order_by(*_order(side, "name", "pk")).values_list("pk", flat=True).first()
    return _first_in_row(trials, task_id, side) if task_id else None


def _first_in_row(trials: QuerySet[Trial], task_id: int, side: Side) -> int | None:
    row = trials.filter(task=task_id).order_by(*_order(side, "entry_id", "repeat"))
    return row.values_list("pk", flat=True).first()


def _order(side: Side, *columns: str) -> list[str]:
    return [f"-{column}" if side == "lt" else column for column in columns]
