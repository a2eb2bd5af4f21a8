"""Reads a scope's results from the database, as grids of entries by tasks. Standings read nothing else."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from django.db.models import Exists, Max, OuterRef, QuerySet
from numpy.typing import NDArray

from leaderboards.analysis import coverage
from leaderboards.analysis.scope import Scope, TaskInfo, dataset_names
from leaderboards.analysis.tallies import COLUMNS, Tally, tallies
from trials.core.statistics.stats import Flags, Floats, ratio
from trials.core.statistics.undecided import Prospects
from trials.models import DatasetVersion, Entry, Job, Lane, Task, Trial

Positions = NDArray[np.intp]
Ids = NDArray[np.int64]


@dataclass
class Results:
    scope: Scope
    tasks: list[TaskInfo]
    entries: list[Entry]
    jobs: list[Job]
    left_out: list[TaskInfo]  # have trials, but are not among the tasks that `coverage` expects
    missing: Floats  # jobs by entries: the trials that an imported job planned and lacks
    # One item for each cell of a job's tally. A cell's job, entry and task are positions in the lists above.
    cell_job: Positions
    cell_entry: Positions
    cell_task: Positions
    tallies: list[Tally]
    kept: Flags | slice  # which of the tallies' cells those are
    _grids: dict[str, Floats] = field(default_factory=dict)

    def __getitem__(self, column: str) -> Floats:
        """One column of the tallies, pooled over jobs."""
        if column not in self._grids:
            shape = len(self.entries), len(self.tasks)
            values = self._cell_values(column)
            # Most reasons never occur.
            sums = np.bincount(self._places, values, shape[0] * shape[1]) if values.any() else np.zeros(shape)
            self._grids[column] = sums.astype(float, copy=False).reshape(shape)
        return self._grids[column]

    def _cell_values(self, column: str) -> Floats:
        parts = [tally.values[COLUMNS[column]] for tally in self.tallies]
        return (np.concatenate(parts) if len(parts) > 1 else parts[0])[self.kept]

    @cached_property
    def _places(self) -> Positions:
        return self.cell_entry * len(self.tasks) + self.cell_task

    def counted(self, exclude_errors: bool) -> Floats:
        """Each task's denominator."""
        judged = self["passed"] + self["failed"]
        return judged if exclude_errors else judged + self["errors"]

    @cached_property
    def prospects(self) -> Prospects:
        undecided = self["errors"] + self["unfinished"]
        return Prospects(self["passed"], undecided, self["passed"] + self["failed"] + undecided)

    @cached_property
    def done(self) -> Flags:
        """Whether an entry has a finished trial of a task, in a job that lacks none of its planned trials."""
        if not self.missing.any():
            return self.counted(False) > 0
        finished = self._cell_values("passed") + self._cell_values("failed") + self._cell_values("errors")
        cells = (finished > 0) & (self.missing[self.cell_job, self.cell_entry] == 0)
        done = np.zeros((len(self.entries), len(self.tasks)), dtype=bool)
        done[self.cell_entry[cells], self.cell_task[cells]] = True
        return done

    @cached_property
    def entry_names(self) -> list[str]:
        return [str(entry) for entry in self.entries]

    @cached_property
    def spans_datasets(self) -> bool:
        return len(dataset_names(self.tasks)) > 1

    def trials(self) -> QuerySet[Trial]:
        tasks = [task.id for task in self.tasks]
        return Trial.objects.filter(job__in=self.jobs, entry__in=self.entries, task__in=tasks)

    def runs(self) -> list[tuple[int, Job]]:
        """Each entry's position with each job that it has trials in, oldest job first."""
        pairs = np.flatnonzero(np.bincount(self._cell_runs)).tolist()
        return [(pair % len(self.entries), self.jobs[pair // len(self.entries)]) for pair in pairs]

    @cached_property
    def _cell_runs(self) -> Positions:
        return self.cell_job * len(self.entries) + self.cell_entry

    def scores_by_run(self, exclude_errors: bool) -> tuple[Floats, Floats]:
        """The score and the number of scored tasks of each of `runs`."""
        run, exists = self._cell_runs, np.bincount(self._cell_runs) > 0
        passed, failed, errors = map(self._cell_values, ("passed", "failed", "errors"))
        rates = ratio(passed, passed + failed + (0 if exclude_errors else errors))
        tasks = np.bincount(run, ~np.isnan(rates)).astype(float)[exists]
        return ratio(np.bincount(run, np.nan_to_num(rates)).astype(float)[exists], tasks), tasks


def load(scope: Scope) -> Results:
    columns = "name", "revision", "created_at", "finished_at", "undated", "missing_trials"
    jobs = list(_jobs(scope).only(*columns).order_by("created_at"))
    counts = tallies(jobs) or [Tally(0, np.empty(0, np.int64), np.empty(0, np.int64), [np.empty(0)] * len(COLUMNS))]
    task_ids = np.concatenate([tally.tasks for tally in counts])
    entry_ids = np.concatenate([tally.entries for tally in counts])
    cell_job = np.repeat(np.arange(len(counts)), [len(tally.tasks) for tally in counts])
    short_lanes = Lane.objects.filter(job__in=jobs, missing_trials__gt=0).values_list("job", "entry", "missing_trials")
    job_positions = {job.pk: at for at, job in enumerate(jobs)}
    short = {(job_positions[job], entry): count for job, entry, count in short_lanes}

    tasks, left_out = _tasks(scope, task_ids, entry_ids, cell_job, set(short))
    cell_task = _positions(task_ids, [task.id for task in tasks])
    entries = list(_entries(scope).filter(pk__in=np.flatnonzero(np.bincount(entry_ids[cell_task >= 0])).tolist()))
    cell_entry = _positions(entry_ids, [entry.pk for entry in entries])
    entry_positions = {entry.pk: at for at, entry in enumerate(entries)}
    missing = np.zeros((len(counts), len(entries)))
    for (job, entry), count in short.items():
        if entry in entry_positions:
            missing[job, entry_positions[entry]] = count

    wanted = (cell_task >= 0) & (cell_entry >= 0)
    kept = slice(None) if wanted.all() else wanted
    cells = cell_job[kept], cell_entry[kept], cell_task[kept]
    return Results(scope, tasks, entries, jobs, left_out, missing, *cells, counts, kept)


def _tasks(
    scope: Scope, task_ids: Ids, entry_ids: Ids, cell_job: Positions, short: set[tuple[int, int]]
) -> tuple[list[TaskInfo], list[TaskInfo]]:
    """The tasks that are covered, and those that are left out although they have trials."""
    tried = set(np.flatnonzero(np.bincount(task_ids)).tolist())
    # No entry is partial for lack of a task that cannot run here, or that its job did not ask for.
    tasks = [task for task in _candidates(scope) if task.id in tried or not (task.refusal or scope.jobs)]
    covered = [True] * len(tasks)
    # Filters come afterwards, so that they do not change what is covered. A task that is asked for is always shown.
    if not scope.tasks and not all(task.digest for task in tasks):
        cell_task = _positions(task_ids, [task.id for task in tasks])
        jobs_tried = np.zeros((cell_job.max(initial=0) + 1, len(tasks)), dtype=bool)
        jobs_tried[cell_job[cell_task >= 0], cell_task[cell_task >= 0]] = True
        run_jobs, run_entries = np.divmod(np.unique(cell_job << 32 | entry_ids), 1 << 32)
        whole = np.array([run not in short for run in zip(run_jobs.tolist(), run_entries.tolist(), strict=True)], bool)
        covered = coverage.covered(tasks, jobs_tried[run_jobs], run_entries, whole).tolist()
    chosen = [(task, kept) for task, kept in zip(tasks, covered, strict=True) if scope.has_labels(task)]
    return [task for task, kept in chosen if kept], [task for task, kept in chosen if not kept and task.id in tried]


def listed_tasks(scope: Scope) -> list[TaskInfo]:
    """Those that the scope's leaderboard covers and, for a whole version, those that cannot run here."""
    refused = [task for task in _candidates(scope) if task.refusal and scope.has_labels(task)]
    return load(scope).tasks + ([] if scope.jobs else refused)


def versions_with_results() -> QuerySet[DatasetVersion]:
    """Each dataset's versions that some visible trial counts for, newest first."""
    trials = Trial.objects.filter(task__versions=OuterRef("pk"), job__hidden=False)
    return DatasetVersion.objects.filter(Exists(trials)).select_related("dataset").order_by("dataset__name", "-number")


def default_versions() -> list[DatasetVersion]:
    """For each dataset with results, its current version, or the newest that has any. The last to run is first."""
    newest: dict[int, DatasetVersion] = {}
    for version in versions_with_results():
        newest.setdefault(version.dataset_id, version)
    last_job = dict(Job.objects.filter(hidden=False).order_by().values_list("versions__dataset").annotate(Max("pk")))
    return sorted(newest.values(), key=lambda version: -last_job.get(version.dataset_id, 0))


def _jobs(scope: Scope) -> QuerySet[Job]:
    if scope.jobs:
        return Job.objects.filter(pk__in=[job.pk for job in scope.jobs])
    if scope.version is None:
        return Job.objects.none()
    return Job.objects.filter(hidden=False, versions__dataset=scope.version.dataset_id).distinct()


def _candidates(scope: Scope) -> list[TaskInfo]:
    if scope.version:
        tasks = Task.objects.filter(versions=scope.version)
    elif scope.dataset:
        tasks = Task.objects.filter(dataset=scope.dataset)
    else:
        tasks = Task.objects.filter(Exists(Trial.objects.filter(job__in=scope.jobs, task=OuterRef("pk"))))
    if scope.tasks:
        tasks = tasks.filter(pk__in=scope.tasks)
    columns = "id", "name", "digest", "dataset__name", "dataset", "category", "difficulty", "suite", "tags", "refusal"
    return list(map(TaskInfo._make, tasks.values_list(*columns, "checksum")))


def _entries(scope: Scope) -> QuerySet[Entry]:
    wanted = {"agent__in": scope.agents, "model__in": scope.models, "pk__in": scope.entries}
    return Entry.objects.filter(**{lookup: values for lookup, values in wanted.items() if values}).order_by("pk")


def _positions(ids: Ids, listed: Sequence[int]) -> Positions:
    """Where each id stands in the list, or -1."""
    places = np.full(max(int(ids.max(initial=0)), *listed, 0) + 1, -1)
    places[list(listed)] = np.arange(len(listed))
    return places[ids]
