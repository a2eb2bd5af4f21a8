"""Finds the jobs in a file or a tree of folders, by offering each folder and file to every result format.

To add a format, put a module in this package that defines `FORMAT = ResultFormat(...)`. Nothing else has to change.
"""

from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from pkgutil import walk_packages

from trials.formats import results
from trials.formats.results.files import ARCHIVE_ENDING, MAX_DEPTH, Folder, ResultFile, Unreadable
from trials.formats.results.found import FoundJob, ResultFormat
from trials.formats.results.notes import Notes

_NEVER_RESULTS = ("node_modules", "__MACOSX")


def formats() -> list[ResultFormat]:
    modules = (import_module(module.name) for module in walk_packages(results.__path__, f"{results.__name__}."))
    return [module.FORMAT for module in modules if hasattr(module, "FORMAT")]


def format_names() -> str:
    *others, last = sorted(known.name for known in formats())
    return f"{', '.join(others)} or {last}"


def find(path: Path, notes: Notes) -> Iterator[FoundJob]:
    """Yields the jobs one at a time. `path` must be resolved, and nothing below it is reached through a link."""
    with notes.reading():
        if path.is_dir():
            yield from _in_folder(Folder(path), formats(), notes, MAX_DEPTH)
        elif path.is_file():
            readers = _readers_of(path.suffix, formats()) or _readers_of(".json", formats())
            if job := _in_file(ResultFile(path, Folder(path.parent)), readers, notes):
                yield job
            else:
                notes.skipped(path, f"it holds no results of {format_names()}")


def _in_folder(folder: Folder, known: list[ResultFormat], notes: Notes, depth: int) -> Iterator[FoundJob]:
    if depth < 0:
        raise Unreadable(folder.path, f"it is nested more than {MAX_DEPTH} folders deep")
    claimed = {name for name in folder.listing.names if name.startswith(".") or name in _NEVER_RESULTS}
    for reader in known:
        if reader.read_folder and (job := reader.read_folder(folder, notes)):
            claimed.update(job.claims)
            yield replace(job, format=reader.name)

    unused = dict.fromkeys(folder.listing.others, "links are not followed")
    for path in folder.files():
        if path.name in claimed:
            continue
        with notes.reading():
            readers = _readers_of(path.suffix, known)
            if job := _in_file(ResultFile(path, folder), readers, notes):
                claimed.update(job.claims)
                yield job
            elif readers:
                unused[path.name] = "it holds no results in a known format"
            elif ARCHIVE_ENDING.search(path.name):
                unused[path.name] = "an archive inside a folder is not opened; import it by itself"
    for name in sorted(unused.keys() - claimed):
        notes.skipped(folder.path / name, unused[name])

    for name in sorted(folder.listing.folders - claimed):
        with notes.reading():
            yield from _in_folder(folder / name, known, notes, depth - 1)


def _readers_of(suffix: str, known: list[ResultFormat]) -> list[ResultFormat]:
    return [reader for reader in known if reader.suffix == suffix.lower()]


def _in_file(file: ResultFile, readers: list[ResultFormat], notes: Notes) -> FoundJob | None:
    for reader in readers:
        if job := reader.read_file(file, notes):
            return replace(job, format=reader.name)
    return None
