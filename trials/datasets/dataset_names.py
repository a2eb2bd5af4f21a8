"""What `NAME` and `NAME@VERSION` mean, to every command, API call and page."""

from dataclasses import dataclass

from trials.core.errors import InputError
from trials.models import Dataset, DatasetVersion


@dataclass(frozen=True)
class Named:
    dataset: Dataset
    version: DatasetVersion | None = None  # It is None if the text names no version.

    @property
    def version_or_newest(self) -> DatasetVersion:
        return self.version or self.dataset.current_version


def look_up(text: str) -> Named | None:
    """Find the dataset, or return None. Naming a version that a known dataset lacks is an error.

    A name may hold an `@` of its own, as the imported `terminal-bench-core@0.1.1` does, so the whole text is tried
    first. The version is a number, with or without a `v`.
    """
    text = text.strip()
    if dataset := _dataset(text):
        return Named(dataset)
    name, _, label = text.rpartition("@")
    number = label.removeprefix("v")
    if not number.isdecimal() or not (dataset := Dataset.objects.filter(name=name).first()):
        return None
    versions = {str(version.number): version for version in dataset.versions.order_by("number")}
    if number not in versions:
        raise InputError(f"{dataset} has no version {number}. Its newest is {dataset.current_version.number}.")
    return Named(dataset, versions[number])


def _dataset(name: str) -> Dataset | None:
    """Find a dataset by its name, which may leave out a suffix such as the `@0.1.1` of imported results."""
    found = list(Dataset.objects.filter(name=name))
    if not found and name:
        longer = Dataset.objects.filter(name__startswith=f"{name}@")
        found = [dataset for dataset in longer if dataset.name.startswith(name)]  # SQLite ignores letter case.
    if len(found) > 1:
        raise InputError(f"{name!r} could be any of these datasets: {', '.join(map(str, found))}.")
    return found[0] if found else None
