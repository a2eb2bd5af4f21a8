"""Which trials a leaderboard covers, and how tasks fall into clusters."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from trials.models import Dataset, DatasetVersion, Job

LABELS = ("category", "difficulty", "tag", "suite")
CLUSTERINGS = ("dataset", *LABELS, "task")
UNLABELLED = "(none)"
_DIFFICULTIES = {"easy": 0, "medium": 1, "hard": 2}


class TaskInfo(NamedTuple):
    id: int
    name: str
    digest: str
    dataset: str
    dataset_id: int
    category: str
    difficulty: str
    suite: str
    tags: list[str]
    refusal: str
    checksum: str

    def clusters(self, by: str) -> list[str]:
        if by == "tag":
            return list(dict.fromkeys(self.tags)) or [UNLABELLED]
        return [self.name if by == "task" else getattr(self, by) or UNLABELLED]


@dataclass(frozen=True)
class Scope:
    """With jobs, their own tasks, narrowed by a dataset or version. Without, a version over all visible jobs."""

    version: DatasetVersion | None = None
    dataset: Dataset | None = None
    jobs: Sequence[Job] = ()
    agents: Sequence[str] = ()
    models: Sequence[str] = ()
    entries: Sequence[int] = ()
    tasks: Sequence[int] = ()
    labels: dict[str, str] = field(default_factory=dict)  # such as {"category": "games"}

    def __str__(self) -> str:
        parts = [self.version or self.dataset, *(f"job {job}" for job in self.jobs), *self.agents, *self.models]
        labels = [f"{kind} {label}" for kind, label in self.labels.items()]
        return ", ".join([str(part) for part in parts if part] + labels)

    def has_labels(self, task: TaskInfo) -> bool:
        return all(label in task.clusters(kind) for kind, label in self.labels.items())


def dataset_names(tasks: Iterable[TaskInfo]) -> list[str]:
    return sorted({task.dataset for task in tasks})


def clusters(tasks: Sequence[TaskInfo], by: str) -> dict[str, list[int]]:
    """The positions of each cluster's tasks: largest first, difficulties from easy to hard, the unlabelled last."""
    members: dict[str, list[int]] = defaultdict(list)
    names = ([name] for name in _distinct_names(tasks)) if by == "task" else (task.clusters(by) for task in tasks)
    for position, own in enumerate(names):
        for name in own:
            members[name].append(position)

    def order(name: str) -> tuple[bool, int, int, str]:
        level = _DIFFICULTIES.get(name.lower(), len(_DIFFICULTIES)) if by == "difficulty" else 0
        return name == UNLABELLED, level, -len(members[name]), name

    return {name: members[name] for name in sorted(members, key=order)}


def _distinct_names(tasks: Sequence[TaskInfo]) -> list[str]:
    """Tasks share a name across datasets, and within one where their contents differ."""
    several_datasets = len(dataset_names(tasks)) > 1
    names = [f"{task.dataset}/{task.name}" if several_datasets else task.name for task in tasks]
    uses = Counter(names)
    return [
        f"{name} ({(task.digest or task.checksum)[:8] or 'content unknown'})" if uses[name] > 1 else name
        for name, task in zip(names, tasks, strict=True)
    ]
