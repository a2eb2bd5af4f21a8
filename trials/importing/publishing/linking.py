"""Finds or makes the dataset and task rows that imported results belong to."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from trials.core.figures import counted
from trials.core.names import first_few
from trials.datasets import dataset_names, labels
from trials.formats.label_sheet import LABELS
from trials.formats.results.notes import Notes
from trials.models import Dataset, DatasetVersion, Task

_NAMES_SHOWN = 5


class TaskContent(NamedTuple):
    """A task as results name it."""

    name: str
    checksum: str  # It is empty if the results carry none.


def _version_named(name: str, *, chosen: bool) -> DatasetVersion:
    """Finds or makes the version. A name that a person has `chosen` may be `NAME@VERSION`."""
    named = dataset_names.look_up(name) if chosen else None
    if named and named.version:
        return named.version
    dataset = named.dataset if named else Dataset.objects.get_or_create(name=name)[0]
    return dataset.versions.order_by("number").last() or dataset.versions.create(number=1, source="imported results")


def link(
    name: str, suites: dict[TaskContent, str], notes: Notes, *, chosen: bool, preferred: Collection[int] = ()
) -> tuple[DatasetVersion, dict[TaskContent, Task]]:
    """Returns the version, and a task for each key of `suites`. Where several fit, the `preferred` ones win."""
    version = _version_named(name, chosen=chosen)
    rows = _Tasks(version, preferred)
    spelled = rows.spellings(content.name for content in suites)
    fits = (rows.has_files_of(spelled[task.name], task.checksum) for task in suites)
    if rows.has_files and not chosen and not any(fits):
        notes.guessed(f"The dataset {name} here has other tasks, so these results are filed under {name}-imported.")
        return link(f"{name}-imported", suites, notes, chosen=True)

    tasks = {content: rows.take(spelled[content.name], content.checksum, suite) for content, suite in suites.items()}
    rows.save()
    outside = {task for task in tasks.values() if task.pk not in rows.current}
    if changed := {task.name for task in outside if len(rows.by_name[task.name]) > 1}:
        notes.guessed(
            f"The checksums show other content than {version} has for {_some(changed)}. Its results are kept apart."
        )
    if not rows.has_files:
        version.tasks.add(*outside)
    else:
        if rows.guessed_by_name:
            notes.guessed(f"Results are linked to the tasks of {version} by name; their files may have differed.")
        if lacking := {task.name for task in outside if not task.digest}:
            notes.guessed(f"{version} lacks {_some(lacking)}: no leaderboard counts those.")
    labels.unify(version.dataset, [task.pk for task in outside])
    return version, tasks


def _some(names: Collection[str]) -> str:
    return f"{counted(len(names), 'task')} ({first_few(sorted(names), _NAMES_SHOWN)})"


class _Tasks:
    """A dataset's tasks. One name has several rows if results came with different content under it."""

    def __init__(self, version: DatasetVersion, preferred: Collection[int]) -> None:
        self._dataset = version.dataset
        self._preferred = preferred
        self.current = set(version.tasks.values_list("pk", flat=True))
        tasks = list(self._dataset.tasks.defer("spec"))
        self.has_files = any(task.digest and task.pk in self.current for task in tasks)
        self.by_name: defaultdict[str, list[Task]] = defaultdict(list)
        for task in sorted(tasks, key=lambda task: (task.pk not in preferred, task.pk not in self.current, task.pk)):
            self.by_name[task.name].append(task)
        self.guessed_by_name = False
        self._made: list[Task] = []
        self._given_checksum: list[Task] = []

    def spellings(self, names: Iterable[str]) -> dict[str, str]:
        """The dataset's spelling of each name, such as `one` for `acme/one`. Names that the results tell apart stay."""
        names = set(names)
        matched = labels.matching(names, {name: name for name in self.by_name})
        claims = Counter(matched.values())
        return {name: matched[name] if claims[matched.get(name, "")] == 1 else name for name in names}

    def has_files_of(self, name: str, checksum: str) -> bool:
        task = self._find(name, checksum)
        return bool(task and task.digest)

    def take(self, name: str, checksum: str, suite: str) -> Task:
        task = self._find(name, checksum)
        if task is None:
            task = Task(dataset=self._dataset, name=name, checksum=checksum, suite=suite)
            for namesake in self.by_name[name][:1]:
                for label in LABELS:
                    setattr(task, label, getattr(namesake, label))
            self.by_name[name].append(task)
            self._made.append(task)
        elif not checksum or checksum not in (task.checksum, task.digest):
            self.guessed_by_name |= bool(task.digest)
            if checksum:
                task.checksum = checksum
                self._given_checksum.append(task)
        return task

    def save(self) -> None:
        Task.objects.bulk_create(self._made)
        Task.objects.bulk_update(self._given_checksum, ["checksum"], batch_size=500)

    def _find(self, name: str, checksum: str) -> Task | None:
        rows = self.by_name.get(name, [])
        # A job that Evalsite exported may name a task's content by our own digest.
        exact = [task for task in rows if checksum and checksum in (task.checksum, task.digest)]
        possible = [
            task
            for task in rows
            if not (checksum and task.checksum)
            and (not task.digest or task.pk in self.current or task.pk in self._preferred)
        ]
        return next(iter(exact + possible), None)
