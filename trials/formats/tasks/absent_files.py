"""Refuses a task whose files would not all reach its container, since right solutions would then fail."""

import os
import posixpath
from pathlib import Path

from trials.formats import folders
from trials.formats.tasks import task_inputs
from trials.formats.tasks.spec import BrokenTask, TaskSpec

_LFS_START = b"version https://git-lfs.github.com/spec/v1"
_LFS_MAX_BYTES = 1024


def check(root: Path, spec: TaskSpec, dataset: Path) -> None:
    root, dataset = root.resolve(), dataset.resolve()
    solutions = [step.solution for step in spec.steps] or [spec.solution]
    inputs = {folder for verifier in spec.verifiers for folder in verifier.tests}
    inputs |= set(filter(None, map(posixpath.dirname, solutions)))
    copied = {folder: dict(task_inputs.select(root, folder)) for folder in sorted(inputs)}
    for folder, sources in copied.items():
        _check_script(root, folder, {str(name) for name in sources})
    used = {source for sources in copied.values() for source in sources.values()}
    for path in folders.entries(root):
        relative = path.relative_to(root)
        if path not in used and any(relative.is_relative_to(folder) for folder in inputs):
            continue
        if path.is_symlink():
            _check_link(path, root, dataset, is_input=path in used)
        elif _is_lfs_pointer(path):
            raise BrokenTask(
                str(relative),
                "is a Git LFS pointer, not the file itself. Install git-lfs; in a clone, also run `git lfs pull`",
            )


def _check_script(root: Path, folder: str, copied: set[str]) -> None:
    script = "solve.sh" if posixpath.basename(folder) == "solution" else "test.sh"
    if script not in copied and (root / folder / script).is_file():
        raise BrokenTask(f"{folder}/{script}", f"is left out by {task_inputs.IGNORE_FILE}")


def _check_link(link: Path, root: Path, dataset: Path, is_input: bool) -> None:
    """Any other link is allowed, since it may mean a path in the container, such as /usr/share/zoneinfo/UTC."""
    target, is_absolute = Path(os.path.realpath(link)), link.readlink().is_absolute()
    is_shared = target.is_relative_to(dataset) and os.path.lexists(target)
    if is_absolute and is_shared and target.is_relative_to(root):
        raise BrokenTask(str(link.relative_to(root)), "is a link to a path of this machine. Make it a relative link")
    if not target.is_relative_to(root) and (is_shared or (is_input and not is_absolute)):
        raise BrokenTask(
            str(link.relative_to(root)), "is a link that points outside the task. Put a copy of the file in its place"
        )


def _is_lfs_pointer(path: Path) -> bool:
    if not path.is_file() or path.stat().st_size > _LFS_MAX_BYTES:
        return False
    content = path.read_bytes()
    return content.startswith(_LFS_START) and b"\noid sha256:" in content
