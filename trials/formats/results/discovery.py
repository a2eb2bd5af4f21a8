"""Finds the jobs in a file or a tree, and tells their formats apart by what the files hold."""

import stat
from collections.abc import Iterator
from pathlib import Path

from trials.formats.results import goose, harbor, terminal_bench
from trials.formats.results.folders import MAX_DEPTH, Folder, Unreadable, read_object
from trials.formats.results.found import FoundJob, Notes

_NOT_RESULTS = "it holds no results of Harbor (task_name), Terminal-Bench (results) or Goose (suites)"
_NEVER_RESULTS = ("node_modules", "__MACOSX")


def find(path: Path, notes: Notes) -> Iterator[FoundJob]:
    """Jobs, read one at a time. `path` is resolved, and nothing below it is reached through a link."""
    try:
        if path.is_dir():
            yield from _in_folder(Folder(path), notes, MAX_DEPTH)
        elif stat.S_ISREG(path.stat().st_mode):
            yield from _in_file(path, Folder(path.parent), notes)
    except Unreadable as error:
        notes.unreadable(error.path, error.cause)


def _in_folder(folder: Folder, notes: Notes, depth: int) -> Iterator[FoundJob]:
    if harbor.holds_trial(folder):
        yield harbor.read_trial(folder.path / "result.json", notes)
        return
    taken: set[str] = set()
    if harbor.is_job(folder):
        yield harbor.read_job(folder, notes)
        return
    if runs := goose.runs_in(folder):
        yield goose.read_benchmark(folder, runs, notes)
        if runs == [folder]:
            return
        taken = {run.path.relative_to(folder.path).parts[0] for run in runs}

    for name in sorted(folder.listing.others):
        notes.skipped(folder.path / name, "links are not followed")
    tasks: set[str] = set()
    for path in folder.files(".json", ".JSON"):
        if path.name in terminal_bench.COMPANIONS or path.name.startswith("."):
            continue
        try:
            for job in _in_file(path, folder, notes):
                if job.format == terminal_bench.FORMAT:
                    tasks |= terminal_bench.task_folders(folder)
                yield job
        except Unreadable as error:
            notes.unreadable(error.path, error.cause)
    if not tasks and folder.named(*terminal_bench.COMPANIONS):
        tasks = terminal_bench.task_folders(folder)
        if cut_off := terminal_bench.read_trial_files(folder, notes):
            yield cut_off

    for child in folder.folders():
        if child.name in taken or child.name in tasks or child.name in _NEVER_RESULTS or child.name.startswith("."):
            continue
        try:
            if not depth:
                raise Unreadable(child.path, f"it is nested more than {MAX_DEPTH} folders deep")
            yield from _in_folder(child, notes, depth - 1)
        except Unreadable as error:
            notes.unreadable(error.path, error.cause)


def _in_file(path: Path, folder: Folder, notes: Notes) -> Iterator[FoundJob]:
    document = read_object(path)
    if terminal_bench.is_run(document):
        yield terminal_bench.read_run(path, document, folder, notes)
    elif terminal_bench.is_trial(document):
        yield terminal_bench.read_trial(path, document, notes)
    elif harbor.is_trial(document):
        yield harbor.read_trial(path, notes)
    elif harbor.is_summary(document) and path.name in ("result.json", "config.json"):
        yield harbor.read_job(folder, notes)
    elif goose.is_summary(document) or goose.is_eval(document):
        yield goose.read_file(path, document, folder, notes)
    else:
        notes.skipped(path, _NOT_RESULTS)
