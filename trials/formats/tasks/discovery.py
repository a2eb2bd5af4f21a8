"""Finds the tasks in a folder and reads each, so that a broken one does not stop the rest."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict

from trials.core.errors import InputError
from trials.formats import folders
from trials.formats.tasks import absent_files, harbor_task, terminal_bench_task
from trials.formats.tasks.spec import BrokenTask, TaskSpec

MAX_DEPTH = 8
MAX_FOLDERS = 200_000

# The file that marks a folder as a task, and the reader of that format.
READERS: dict[str, Callable[[Path, str], TaskSpec]] = {
    harbor_task.MARKER: harbor_task.read,
    terminal_bench_task.MARKER: terminal_bench_task.read,
}


class Problem(TypedDict):
    task: str
    file: str
    cause: str


@dataclass(frozen=True)
class FoundTask:
    folder: Path
    spec: TaskSpec
    digest: str


@dataclass
class Scan:
    tasks: dict[str, FoundTask] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)


def read_task(folder: Path, folder_name: str, dataset: Path | None = None) -> TaskSpec:
    """`dataset` is the folder that the task was found in, if it still lies there."""
    for marker, read in READERS.items():
        if os.path.lexists(folder / marker):
            spec = read(folder, folder_name)
            absent_files.check(folder, spec, dataset or folder)
            return spec
    raise BrokenTask(harbor_task.MARKER, "is missing")


def scan(root: Path, root_name: str, links_within: Path | None = None) -> Scan:
    """A link to a task's folder is followed if it stays below `links_within`, which is `root` unless it is given."""
    found = Scan()
    for folder in _task_folders(root):
        folder_name = root_name if folder == root else folder.name
        place = root_name if folder == root else str(folder.relative_to(root))
        try:
            real = folder.resolve()
            if not real.is_relative_to((links_within or root).resolve()):
                raise BrokenTask(
                    ".", "is a link to a folder that was not included. Put a copy of the task in its place"
                )
            spec = read_task(real, folder_name, real.parent if folder.is_symlink() else root)
            if twin := found.tasks.get(spec.name):
                raise BrokenTask(".", f"has the same name, {spec.name!r}, as {twin.folder.relative_to(root)}")
            found.tasks[spec.name] = FoundTask(folder, spec, folders.digest(folder))
        except BrokenTask as broken:
            found.problems.append(Problem(task=place, file=broken.file, cause=broken.cause))
        except OSError as error:
            file = os.path.relpath(error.filename or folder, folder)
            found.problems.append(Problem(task=place, file=file, cause=f"cannot be read: {error.strerror}"))
    return found


def _task_folders(root: Path) -> Iterator[Path]:
    for count, (path, subfolders, _) in enumerate(os.walk(root), 1):
        if count > MAX_FOLDERS:
            raise InputError(f"{root.name} holds more than {MAX_FOLDERS:,} folders. Name the one with the tasks.")
        folder = Path(path)
        if _is_task(folder):
            yield folder
            subfolders.clear()
        elif len(folder.relative_to(root).parts) >= MAX_DEPTH:
            subfolders.clear()
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        # People select tasks with a folder of links. A task within the root is found under its own name.
        links = (link for name in subfolders if (link := folder / name).is_symlink())
        yield from (link for link in links if _is_task(link) and not link.resolve().is_relative_to(root.resolve()))


def _is_task(folder: Path) -> bool:
    """A Harbor task that lacks its task.toml counts too, so that it is reported and not just missing."""
    signs = [*([marker] for marker in READERS), ["instruction.md", "environment"]]
    return any(all(os.path.lexists(folder / name) for name in names) for names in signs)
