"""Checks a request for a job and works out what it would run, without changing anything."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from django.conf import settings

from trials.agents import catalog, endpoints
from trials.core import providers, variables
from trials.core.errors import InputError
from trials.core.names import checked_name
from trials.datasets import selection
from trials.formats.tasks.limits import OVERRIDES, effective
from trials.formats.tasks.spec import TaskSpec, trust_refusal
from trials.models import DatasetVersion, Job, Task

MAX_TRIALS = 1_000_000
MAX_ENTRIES = 100
MAX_REPEATS = 1_000
MAX_CONCURRENCY = 10_000
MAX_RETRIES = 100

_CALLING_THROUGH_LITELLM = ("shell", "terminus-2")


@dataclass(frozen=True)
class EntryRequest:
    agent: str
    model: str = ""
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class JobRequest:
    versions: Sequence[DatasetVersion]
    entries: Sequence[EntryRequest]
    include: Sequence[str] = ()  # globs on task names; none is every task
    exclude: Sequence[str] = ()
    labels: Sequence[str] = ()  # see `trials.datasets.selection`
    task_count: int | None = None  # only the first so many that can run, by name
    repeats: int = 1
    concurrency: int = 4
    retries: int = 2
    snapshots: bool = False
    max_cost_usd: float | None = None
    name: str = ""
    overrides: Mapping[str, float] = field(default_factory=dict)  # see `trials.formats.tasks.limits.OVERRIDES`
    variables: Mapping[str, str] = field(default_factory=dict)  # for the agent; keys only as "${NAME}"


@dataclass(frozen=True)
class PlannedEntry:
    agent: str
    model: str
    options: dict[str, Any]
    needs: list[list[str]]  # a worker must have one variable of each list
    tasks: list[Task]


@dataclass(frozen=True)
class Plan:
    request: JobRequest
    tasks: list[Task]
    entries: list[PlannedEntry]
    left_out: dict[str, str]  # task name: why
    notes: list[str] = field(default_factory=list)  # on what was asked for and has no effect

    @property
    def trial_count(self) -> int:
        return sum(len(entry.tasks) for entry in self.entries) * self.request.repeats

    @property
    def needs(self) -> list[list[str]]:
        return [list(choices) for choices in sorted({tuple(need) for entry in self.entries for need in entry.needs})]

    @property
    def changed_limits(self) -> dict[str, float]:
        """Judged on whole datasets, so that a dataset that is run in parts still makes one row."""
        if not self.request.overrides:
            return {}
        tasks = (task for version in self.request.versions for task in version.tasks.exclude(digest=""))
        return effective(self.request.overrides, [TaskSpec.model_validate(task.spec) for task in tasks])

    @property
    def variables_read(self) -> list[str]:
        """All that the job may take from a worker's environment, even where there is a default."""
        of_tasks = (text for task in self.tasks for text in _templates(task))
        return variables.names_read([*self.request.variables.values(), *of_tasks])


def plan(request: JobRequest) -> Plan:
    _check_settings(request)
    offered = list(dict.fromkeys(task for version in request.versions for task in version.tasks.all()))
    selected = _select(offered, request)
    idle = [glob for glob in request.exclude if not any(matches(task, [glob]) for task in offered)]
    notes = [f"No task matches {glob!r}, so it leaves nothing out." for glob in idle]
    left_out = {task.name: why for task in selected if (why := refusal(task))}
    tasks = [task for task in selected if not refusal(task)][: request.task_count]
    entries: list[PlannedEntry] = []
    for wanted in request.entries:
        if (entry := _plan_entry(wanted, tasks, request.variables)) not in entries:
            entries.append(entry)
    if any(entry.agent == "oracle" for entry in entries):
        left_out |= {
            task.name: "It has no solution, so the oracle skips it." for task in tasks if not task.spec["has_solution"]
        }
    planned = Plan(request, tasks, [entry for entry in entries if entry.tasks], left_out, notes)
    if not planned.entries:
        causes = "".join(f"\n  {name}: {why}" for name, why in list(left_out.items())[:20])
        raise InputError(f"None of the tasks can run.{causes}")
    if planned.trial_count > MAX_TRIALS:
        raise InputError(f"That is {planned.trial_count:,} trials; a job may have {MAX_TRIALS:,}.")
    _check_readable(planned)
    if request.max_cost_usd is not None:
        check_priced(entry.model for entry in planned.entries)
    return planned


def refusal(task: Task) -> str:
    """Why this task cannot run here, or an empty string."""
    if not task.digest:
        return "Only its results were imported. Add its dataset to run it."
    if task.refusal:
        return task.refusal
    if (needs := task.spec.get("needs_trust")) and not task.dataset.trusted:
        return trust_refusal(needs)
    if hidden := [name for name in _task_variables(task) if name not in settings.ALLOWED_TASK_VARIABLES]:
        return f"It reads {', '.join(hidden)} from the worker. Allow that with EVALSITE_ALLOWED_ENV={','.join(hidden)}."
    return ""


def entry_needs(
    agent: str, model: str, options: Mapping[str, Any], tasks: Sequence[Task], job_variables: Mapping[str, str]
) -> list[list[str]]:
    names = {*variables.required_names(job_variables.values()), *(n for task in tasks for n in _task_variables(task))}
    return [[name] for name in sorted(names)] + catalog.needs(agent, model, options, job_variables)


def _task_variables(task: Task) -> list[str]:
    return variables.required_names(_templates(task))


def _templates(task: Task) -> list[str]:
    return TaskSpec.model_validate(task.spec).variable_templates


def _check_readable(planned: Plan) -> None:
    allowed = settings.ALLOWED_TASK_VARIABLES
    for task in planned.tasks:
        if unread := variables.withheld(_templates(task), os.environ, allowed):
            raise InputError(variables.withheld_message(f"The task {task.name}", unread))
    given = planned.request.variables.values()
    with_default = set(variables.names_read(given)) - set(variables.required_names(given))
    unread = variables.withheld(given, os.environ, variables.offered(os.environ, allowed))
    if unread := [name for name in unread if name in with_default]:
        raise InputError(variables.withheld_message("A variable of the agent", unread))


def _check_settings(request: JobRequest) -> None:
    if not request.versions or not request.entries:
        raise InputError("A job needs a dataset and at least one agent.")
    if len(request.entries) > MAX_ENTRIES:
        raise InputError(f"That is {len(request.entries):,} entries; a job may have {MAX_ENTRIES}.")
    check_count("Repeats", request.repeats, 1, MAX_REPEATS)
    check_count("Concurrency", request.concurrency, 1, MAX_CONCURRENCY)
    check_count("Retries", request.retries, 0, MAX_RETRIES)
    check_cost_cap(request.max_cost_usd)
    if request.task_count is not None:
        check_count("The number of tasks", request.task_count, 1, MAX_TRIALS)
    for name, value in request.overrides.items():
        if name not in OVERRIDES:
            raise InputError(f"{name} cannot be overridden. These can: {', '.join(OVERRIDES)}.")
        if not 0 < value <= OVERRIDES[name]:
            raise InputError(f"{name} must be above 0 and at most {OVERRIDES[name]:,}.")
    if request.name and Job.objects.filter(name=checked_name(request.name, "A job")).exists():
        raise InputError(f"A job named {request.name!r} exists. Choose another name, or resume that job.")
    if keys := list(variables.split_secrets(request.variables)[1]):
        raise InputError(
            f"{keys[0]} holds a key, and keys are never stored. "
            f"Set it where the worker starts, and write {keys[0]}=${{{keys[0]}}} here."
        )


def check_count(what: str, value: int, least: int, most: int) -> None:
    if not least <= value <= most:
        raise InputError(f"{what} must be from {least} to {most:,}, not {value}.")


def check_cost_cap(cap: float | None) -> None:
    if cap is not None and not 0 < cap < math.inf:
        raise InputError("The cost cap must be a number of dollars above 0.")


def check_priced(models: Iterable[str]) -> None:
    """A cost cap adds up known costs, so it would never stop a model that has no price."""
    if unpriced := next((model for model in models if model and not endpoints.has_price(model)), None):
        raise InputError(
            f"{unpriced} has no known price, so the cost cap could not hold. Save one on the page Models, or with "
            f"`evalsite model price {unpriced} --input USD --output USD`."
        )


def _select(tasks: list[Task], request: JobRequest) -> list[Task]:
    for glob in request.include:
        if not any(matches(task, [glob]) for task in tasks):
            raise InputError(f"No task matches {glob!r}. Tasks include: {', '.join(t.name for t in tasks[:8])}.")
    tasks = selection.with_labels(tasks, request.labels)
    return [task for task in tasks if matches(task, request.include or ["*"]) and not matches(task, request.exclude)]


def matches(task: Task, globs: Sequence[str]) -> bool:
    """`org/name` also answers to `name`."""
    return any(fnmatchcase(name, glob) for glob in globs for name in (task.name, task.name.rpartition("/")[2]))


def _plan_entry(wanted: EntryRequest, tasks: list[Task], job_variables: Mapping[str, str]) -> PlannedEntry:
    kind = catalog.find(wanted.agent)
    if kind.model == "required" and not wanted.model:
        raise InputError(f"{kind.name} needs a model, such as openai/gpt-4o.")
    if kind.model == "none" and wanted.model:
        raise InputError(f"{kind.name} takes no model.")
    model = providers.model_name(wanted.model) if wanted.model else ""
    if kind.name in _CALLING_THROUGH_LITELLM:
        endpoints.check_provider(model)
    options = kind.parse_options(wanted.options)
    if kind.name == "oracle":
        tasks = [task for task in tasks if task.spec["has_solution"]]
    return PlannedEntry(kind.name, model, options, entry_needs(kind.name, model, options, tasks, job_variables), tasks)
