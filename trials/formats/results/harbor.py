"""A Harbor job: a folder of trials, perhaps with a `config.json` and a `result.json` of its own."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

from trials.formats.results import harbor_trial
from trials.formats.results.fields import Count, Record, Time, parse
from trials.formats.results.folders import NOWHERE, Folder, Unreadable, read_object
from trials.formats.results.found import FoundAttempt, FoundJob, Notes, key_of

FORMAT = "Harbor"


class DatasetConfig(Record):
    name: str | None = None
    version: str | None = None


class JobConfig(Record):
    job_name: str | None = None
    n_attempts: Count | None = None
    datasets: list[DatasetConfig] | None = None
    agents: list[Any] | None = None


class JobResult(Record):
    id: str | None = None
    n_total_trials: Count | None = None
    started_at: Time | None = None
    finished_at: Time | None = None


def is_trial(document: dict[str, Any]) -> bool:
    return "task_name" in document


def is_summary(document: dict[str, Any]) -> bool:
    return "n_total_trials" in document or "job_name" in document


def holds_trial(folder: Folder) -> bool:
    with suppress(Unreadable):
        return any(is_trial(read_object(path)) for path in folder.named("result.json"))
    return False


def is_job(folder: Folder) -> bool:
    with suppress(Unreadable):
        if any(is_summary(read_object(path)) for path in folder.named("config.json", "result.json")):
            return True
    return any(map(holds_trial, folder.folders()))


def read_job(folder: Folder, notes: Notes) -> FoundJob:
    return _job(folder, _results(folder, notes), len(folder.listing.folders), notes, whole=True)


def read_trial(path: Path, notes: Notes) -> FoundJob:
    if path.name != "result.json":
        return _job(Folder(path, exists=False), [(path, NOWHERE)], 1, notes, whole=False)
    return _job(Folder(path.parent.parent), [(path, Folder(path.parent))], 1, notes, whole=False)


def _results(job: Folder, notes: Notes) -> Iterator[tuple[Path, Folder]]:
    for name in sorted(job.listing.others):
        notes.skipped(job.path / name, "links are not followed")
    for folder in job.folders():
        try:
            if path := folder.file("result.json"):
                yield path, folder
            elif not folder.name.startswith("."):
                notes.skipped(folder.path, "it has no result.json, so the trial has not finished")
        except Unreadable as error:
            notes.unreadable(error.path, error.cause)


def _job(folder: Folder, results: Iterable[tuple[Path, Folder]], size: int, notes: Notes, *, whole: bool) -> FoundJob:
    recorded: dict[str, Any] = {}
    config, summary = JobConfig(), JobResult()
    try:
        if path := folder.file("config.json"):
            recorded = read_object(path)
            config = parse(JobConfig, recorded, path)
        if path := folder.file("result.json"):
            summary = parse(JobResult, read_object(path), path)
    except Unreadable as error:
        notes.unreadable(error.path, error.cause)
    name = config.job_name or folder.name.removesuffix(".json")

    versions = {dataset.name: dataset.version for dataset in config.datasets or [] if dataset.name and dataset.version}
    attempts = _attempts(results, versions, notes)
    first = list(islice(attempts, 1))
    job_id = summary.id or (first[0].config.get("job_id") if first else None)
    key = key_of(FORMAT, job_id) if job_id else ""
    return FoundJob(
        FORMAT,
        name,
        folder.path,
        key,
        size,
        chain(first, attempts),
        recorded,
        repeats=config.n_attempts,
        planned_trials=summary.n_total_trials or _locked_trials(folder),
        planned_entries=len(config.agents or []),
        times=(summary.started_at, summary.finished_at),
        whole=whole,
    )


def _locked_trials(job: Folder) -> int | None:
    """A job that was killed early has no `result.json`, but its lock lists what it was to run."""
    with suppress(Unreadable):
        for path in job.named("lock.json"):
            if isinstance(trials := read_object(path).get("trials"), list):
                return len(trials)
    return None


def _attempts(results: Iterable[tuple[Path, Folder]], versions: dict[str, str], notes: Notes) -> Iterator[FoundAttempt]:
    for path, folder in results:
        try:
            if attempt := harbor_trial.read(path, folder, versions, notes):
                yield attempt
        except Unreadable as error:
            notes.unreadable(error.path, error.cause)
