"""Which files of a task's tests or solution go into the container."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from pathspec import GitIgnoreSpec

from trials.formats import folders
from trials.formats.tasks.spec import BrokenTask

IGNORE_FILE = ".harborignore"


@dataclass(frozen=True)
class _Folder:
    name: PurePosixPath  # It is relative to the folder that is copied.
    path: Path
    rules: tuple[tuple[PurePosixPath, GitIgnoreSpec], ...] = ()  # The outermost ignore rules come first.
    links: tuple[Path, ...] = ()  # Links led to these folders on the way here.


def select(root: Path, folder: str) -> Iterator[tuple[PurePosixPath, Path]]:
    """The name and the source of each file, link and folder that no .harborignore names.

    The rest of the task is not in the container, so a link to there is replaced by what it points to.
    """
    root = root.resolve()
    waiting, count, size = [_Folder(PurePosixPath(), folders.inside(root, folder))], 0, 0
    while waiting:
        here = _with_its_rules(waiting.pop(), root)
        for path in sorted(here.path.iterdir()):
            name = here.name / path.name
            if path.name == IGNORE_FILE or _is_ignored(here, name, path.is_dir()):
                continue
            source = _followed(here, path, root) if path.is_symlink() else path
            folders.check_size(count := count + 1, size := size + source.lstat().st_size)
            yield name, source
            if source.is_dir() and not source.is_symlink():
                links = here.links if source == path else (*here.links, source)
                waiting.append(_Folder(name, source, here.rules, links))


def _with_its_rules(folder: _Folder, root: Path) -> _Folder:
    if not os.path.lexists(folder.path / IGNORE_FILE):
        return folder
    file = str(folder.path.relative_to(root) / IGNORE_FILE)
    try:
        rules = GitIgnoreSpec.from_lines(folders.read_text(root, file).splitlines())
    except (ValueError, re.error) as error:
        raise BrokenTask(file, f"has a pattern that git would not take: {str(error)[:200]}") from error
    return replace(folder, rules=(*folder.rules, (folder.name, rules)))


def _is_ignored(folder: _Folder, name: PurePosixPath, is_folder: bool) -> bool:
    """As in git, the innermost file that has a matching pattern decides."""
    ending = "/" if is_folder else ""
    for base, rules in reversed(folder.rules):
        if (ignored := rules.check_file(f"{name.relative_to(base)}{ending}").include) is not None:
            return ignored
    return False


def _followed(folder: _Folder, link: Path, root: Path) -> Path:
    """What the link points to, or the link itself if it is to stay one."""
    target = Path(os.path.realpath(link))
    in_the_copy = PurePosixPath(os.path.normpath(folder.name / link.readlink()))
    still_works = not folder.links and ".." not in in_the_copy.parts
    has_no_end = link.is_relative_to(target) or target in folder.links
    if still_works or has_no_end or not target.is_relative_to(root) or not target.exists():
        return link
    return target
