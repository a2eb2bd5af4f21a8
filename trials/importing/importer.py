"""Imports result files: find each job, stage its new attempts, publish them."""

import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from django.conf import settings

from trials.core.errors import InputError
from trials.datasets import labels
from trials.events import activity
from trials.formats import archives
from trials.formats.results import discovery, goose, harbor
from trials.formats.results.folders import Folder
from trials.formats.results.found import FoundJob
from trials.importing import goose_runs, moving
from trials.importing.publishing import publish
from trials.importing.report import JobReport, Report, Reporter, counted
from trials.importing.staging import Choices, Staged, Stager
from trials.jobs.removal import remove_held
from trials.models import Dataset, Job
from trials.storage.mutex import Busy, holding

Progress = Callable[[str, int, int], None]  # what is going on, and how much of it is done, out of how much

_ARCHIVE_ENDING = re.compile(r"\.(?:zip|tgz|tar(?:\.\w{2,3})?)$", re.IGNORECASE)


@dataclass(frozen=True)
class Source:
    path: Path
    name: str  # what the person calls it


def scratch_folder() -> Path:
    # Not the system's temporary folder, which is often in memory.
    folder = Path(settings.HOME) / "importing"
    folder.mkdir(exist_ok=True)
    return folder


def run(sources: Sequence[Source], choices: Choices, progress: Progress, report: Report | None = None) -> Report:
    """Each job is imported whole or not at all. `report` fills up as they are, for a caller that is interrupted."""
    report = report or Report()
    for source in sources:
        if not source.path.exists():
            raise InputError(f"There is no file or folder {source.name}.")
    progress("Waiting for another import", 0, 0)
    with holding("import"):
        _clear_leftovers()
        keys: set[str] = set()
        for source in sources:
            progress(f"Opening {source.name}", 0, 0)
            try:
                with _opened(source) as root:
                    notes = Reporter(report, root, source.name)
                    for job in discovery.find(root, notes):
                        keys |= _import_job(job, choices, notes, progress)
                        report.masked_keys = len(keys)
            except _Unopened as error:
                report.not_read.add(str(error))
        if not choices.dataset:
            moving.place_unnamed_runs(report)
        _borrow_labels(report)
        remove_held()
    if not report.jobs:
        causes = "".join(f"\n  {line}" for line in (report.not_read.shown + report.left_out.shown)[:20])
        names = ", ".join(source.name for source in sources)
        raise InputError(f"No results of Harbor, Terminal-Bench or Goose could be read from {names}.{causes}")
    return report


class _Unopened(Exception):
    pass


def tidy() -> None:
    """Remove what deleted jobs left. If an import is running, it does so when it ends."""
    with suppress(Busy), holding("import", wait=False):
        remove_held()


def _clear_leftovers() -> None:
    """Of an import that was killed."""
    remove_held()
    for folder in scratch_folder().glob("unpacked-*"):
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _opened(source: Source) -> Iterator[Path]:
    path = source.path.resolve()
    if not path.is_file() or not (_ARCHIVE_ENDING.search(path.name) or archives.is_archive(path)):
        yield path
        return
    with TemporaryDirectory(prefix="unpacked-", dir=scratch_folder()) as scratch:
        # An archive with no top folder takes its own name as one, for folders name jobs and entries.
        stem = _ARCHIVE_ENDING.sub("", path.name)
        root = Path(scratch).resolve() / "in" / "this" / (stem.strip(".") or "results")
        root.mkdir(parents=True)
        try:
            archives.unpack(path, root, source.name)
        except InputError as error:
            raise _Unopened(error) from error
        top = Folder(root)
        yield root / root.name if top.listing.folders == {root.name} and not top.listing.files else root


def _import_job(job: FoundJob, choices: Choices, notes: Reporter, progress: Progress) -> set[str]:
    """Returns the keys that it masked."""
    if job.format == goose.FORMAT:
        job = replace(job, attempts=goose_runs.recognised(job.attempts))
    staged, done = Staged(job), 0

    def advance(count: int) -> None:
        nonlocal done
        done += count
        progress(f"Reading {job.name}", done, max(job.size, done))

    try:
        advance(0)
        Stager(staged, choices, notes, advance).stage()
        if imported := publish(staged, choices, notes):
            if imported.known and any(earlier.id == imported.id for earlier in notes.report.jobs):
                notes.skipped(job.path, f"it repeats {counted(imported.known, 'trial')} of {imported.name}")
            if imported.known and choices != Choices():
                notes.guessed("Trials that were here already keep their dataset, agent and model.")
            if imported.change != "unchanged":
                activity.record("imported", f"job {imported.name}", f"{imported.format}, {imported.change}")
            notes.report.add_job(imported)
            _drop_folded_jobs(notes.report, imported)
        else:
            notes.skipped(job.path, "it holds no finished trial that could be read")
    finally:
        remove_held(staged.holder)
    return staged.known_keys if staged.count else set()


def _drop_folded_jobs(report: Report, latest: JobReport) -> None:
    """A regrade that was read before its original has become attempts of the original's trials."""
    if latest.format == harbor.FORMAT:
        present = set(Job.objects.filter(pk__in=[line.id for line in report.jobs]).values_list("pk", flat=True))
        latest.new_attempts += sum(line.new_trials for line in report.jobs if line.id not in present)
        report.jobs = [line for line in report.jobs if line.id in present]


def _borrow_labels(report: Report) -> None:
    names = {name for job in report.jobs if job.new_trials for name in job.datasets}
    for dataset in Dataset.objects.filter(name__in=names):
        if lender := labels.likely_lender(dataset):
            copied = labels.copy(dataset, lender)
            report.guesses.add(f"Labels for {counted(copied.labelled, 'task')} of {dataset} are taken from {lender}.")
