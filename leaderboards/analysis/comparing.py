"""Two entries, or two jobs, on the tasks that both were scored on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leaderboards.analysis import wording
from leaderboards.analysis.results import Positions, Results
from leaderboards.analysis.scope import TaskInfo
from trials.core.figures import counted
from trials.core.statistics import paired, stats, undecided
from trials.core.statistics.stats import Floats
from trials.core.statistics.undecided import Prospects
from trials.models import Entry, Job


@dataclass(frozen=True)
class Side:
    results: Results
    entry: Entry
    job: Job | None  # when the two sides differ in their jobs
    within: Sequence[int] | slice | None = None  # the positions of a cluster's tasks

    def __str__(self) -> str:
        return f"{self.entry} in {self.job}" if self.job else str(self.entry)

    @cached_property
    def tasks(self) -> list[TaskInfo]:
        return [self.results.tasks[at] for at in self._positions]

    @cached_property
    def _positions(self) -> Positions:
        return np.arange(len(self.results.tasks))[slice(None) if self.within is None else self.within]

    def __getitem__(self, column: str) -> Floats:
        counts: Floats = self.results[column][self.results.entries.index(self.entry), self._positions]
        return counts


@dataclass(frozen=True)
class Counts:
    passed: int
    counted: int
    errors: int

    @property
    def rate(self) -> float:
        return self.passed / self.counted


@dataclass(frozen=True)
class TaskPair:
    task: TaskInfo
    a: Counts
    b: Counts

    @property
    def gap(self) -> float:
        return self.a.rate - self.b.rate


class Comparison:
    def __init__(self, a: Side, b: Side, exclude_errors: bool) -> None:
        self.a, self.b = a, b
        _, *self._common = np.intersect1d(*([task.id for task in side.tasks] for side in (a, b)), return_indices=True)
        passed, failed, errors, unfinished = map(self._grid, ("passed", "failed", "errors", "unfinished"))
        self._prospects = Prospects(passed, errors + unfinished, passed + failed + errors + unfinished)
        scored = passed + failed + (0 if exclude_errors else errors)
        both = (scored > 0).all(axis=0)
        self._passed, self._counted, self._errors = passed[:, both], scored[:, both], errors[:, both]
        self._tasks = [a.tasks[at] for at in self._common[0][both]]
        rates = self._passed / self._counted
        self.difference = paired.difference(*rates)
        self.scores = [float(side.mean()) if side.size else None for side in rates]
        self.errors = [int(total) for total in errors[:, (self._prospects.trials > 0).all(axis=0)].sum(axis=1)]
        tried = {side.tasks[at].id for side in (a, b) for at in np.flatnonzero(side["planned"])}
        self.left_out = len(tried) - len(self._tasks)

    def _grid(self, column: str) -> Floats:
        """Sides by the tasks that both could have."""
        return np.stack([self.a[column][self._common[0]], self.b[column][self._common[1]]])

    @cached_property
    def holds(self) -> bool:
        """Whether the gap is significant as scored, and however the trials without a verdict turn out."""
        ahead_first = self._prospects if self.difference.mean > 0 else self._prospects[::-1]
        return self.difference.significant and undecided.must_lead(ahead_first)

    @property
    def sentence(self) -> str:
        if not self.difference.tasks:
            return f"{self.a} and {self.b} have no scored task in common."
        tasks, gap = wording.these_tasks(self.difference.tasks), wording.gap(self.difference)
        if not self.difference.significant:
            return f"{self.a} and {self.b} are too close to call on {tasks} ({gap})."
        stands = f"{self.a} is {'ahead of' if self.difference.mean > 0 else 'behind'} {self.b} on {tasks}"
        return f"{stands} ({gap})." if self.holds else f"As scored, {stands}, but {wording.MAY_NOT_HOLD} ({gap})."

    @cached_property
    def to_settle(self) -> str:
        """The re-runs, if they could change whether the gap is real."""
        if self.holds or not self._prospects.undecided.any():
            return ""
        could_lead = map(undecided.could_lead, (self._prospects, self._prospects[::-1]))
        return self.reruns if self.difference.significant or any(could_lead) else ""

    @property
    def reruns(self) -> str:
        """What it takes to give every trial of the common tasks a verdict."""
        shared, stopped = (self._prospects.trials > 0).all(axis=0), self._grid("stopped")
        kinds = [
            ("re-run", "error", self._grid("errors") - stopped),
            ("resume", "cancelled trial", stopped),
            ("wait for", "trial", self._grid("unfinished")),
        ]
        steps = []
        for verb, noun, grid in kinds:
            totals = zip((self.a, self.b), grid[:, shared].sum(axis=1).astype(int).tolist(), strict=True)
            if whose := [f"{counted(total, noun)} of {side}" for side, total in totals if total]:
                steps.append(f"{verb} {' and '.join(whose)}")
        names = [self.a.tasks[at].name for at in self._common[0][shared & self._prospects.undecided.any(axis=0)]]
        return f"To settle it, {', and '.join(steps)}, on {wording.some(sorted(names))}." if steps else ""

    @cached_property
    def pairs(self) -> list[TaskPair]:
        """Largest gap first."""
        counts = np.stack([self._passed, self._counted, self._errors]).T.astype(int).tolist()
        pairs = [TaskPair(task, Counts(*a), Counts(*b)) for task, (a, b) in zip(self._tasks, counts, strict=True)]
        return sorted(pairs, key=lambda pair: (-round(abs(pair.gap), 9), pair.task.name))

    @property
    def outlook(self) -> str:
        """Whether more repeats could settle a close call, or only more tasks."""
        gap = self.difference
        if gap.significant or not gap.tasks or self.to_settle:
            return ""
        if gap.tasks < 2:
            return "One task cannot settle it: only more tasks can."
        noise = float(stats.rerun_variance(self._passed, self._counted).sum(axis=0).mean())
        repeats = float(1 / np.mean(1 / self._counted))
        remedy = paired.remedy(gap, noise, repeats)
        if remedy is None:
            return "Their scores are level, so there is no gap for more repeats or tasks to confirm."
        tasks = f"about {remedy.tasks:,} tasks like these"
        if np.isnan(noise):
            return (
                f"If the gap is real, {tasks} would show it. Whether more repeats could is unknown until "
                "every task has at least two."
            )
        if remedy.repeats is None:
            return (
                "More repeats cannot settle it: the gap changes too much from task to task. "
                f"Only more tasks can: if the gap is real, {tasks} would show it."
            )
        return (
            f"More repeats could settle it: if the gap is real, about {remedy.repeats:,} trials of each task "
            f"(now {repeats:.3g}) would show it, as would {tasks}."
        )
