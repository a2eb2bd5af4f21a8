"""Lists, digests, packs and reads the files of a task, and never follows a link out of it."""

import hashlib
import os
import re
import stat
import tarfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path, PurePath
from typing import IO

from trials.formats.tasks.spec import BrokenTask

MAX_TASK_BYTES = 10 << 30
MAX_TASK_FILES = 200_000
MAX_TEXT_BYTES = 4 << 20

# Authors run and edit scripts in these folders. An environment is kept whole, as a cache in it may be the puzzle.
_SCRIPT_FOLDERS = re.compile(r"\.|(steps/[^/]+/)?(tests|solution)(/.*)?", re.DOTALL)
_TOOL_FOLDERS = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".ipynb_checkpoints"}
_EDITORS_FILE = re.compile(r"(.+)~|\.(.+)\.sw[op]|\.#(.+)|#(.+)#")
# Many systems give the group the right to write by default, and git does not record it.
_SAME_MODE = {0o664: 0o644, 0o775: 0o755}


def entries(root: Path, folder: str = "") -> list[Path]:
    """Every file, link and folder of the task at `root`, or of one of its folders, in a fixed order."""
    return _listed(root / folder, lambda parent, name: _is_left_out(root, parent, name))


def _is_left_out(root: Path, parent: Path, name: str) -> bool:
    """Whether this is a file that tools leave behind. Such a file must not make a task count as changed."""
    if name == ".DS_Store" or (name == ".git" and parent == root and (parent / name).is_dir()):
        return True
    edited = _EDITORS_FILE.fullmatch(name)
    is_litter = name in _TOOL_FOLDERS or (edited is not None and os.path.lexists(parent / max(edited.groups(""))))
    return is_litter and bool(_SCRIPT_FOLDERS.fullmatch(str(parent.relative_to(root))))


def _listed(top: Path, is_left_out: Callable[[Path, str], bool]) -> list[Path]:
    found, total, waiting = [], 0, [top]
    while waiting:
        for path in (folder := waiting.pop()).iterdir():
            if is_left_out(folder, path.name):
                continue
            status = path.lstat()
            found.append(path)
            check_size(len(found), total := total + status.st_size)
            if stat.S_ISDIR(status.st_mode):
                waiting.append(path)
            elif not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
                raise BrokenTask(str(path.relative_to(top)), "is neither a file, a folder nor a link")
    return sorted(found, key=lambda path: path.parts)


def check_size(files: int, total_bytes: int) -> None:
    if files > MAX_TASK_FILES or total_bytes > MAX_TASK_BYTES:
        raise BrokenTask(".", f"a task may hold {MAX_TASK_FILES:,} files and {MAX_TASK_BYTES >> 30} GB at most")


def kept_mode(mode: int) -> int:
    """The permissions of a `stat` mode that we keep.

    A worker holds a copy of each task. It must be able to read and remove that, and must get no setuid program.
    """
    return (mode & 0o1777) | (stat.S_IRWXU if stat.S_ISDIR(mode) else stat.S_IRUSR)


def digest(root: Path, folder: str = "", same_modes: Mapping[int, int] = {}) -> str:
    """A digest of names, content, link targets and modes. Times and owners are left out."""
    whole, same_modes = hashlib.sha256(), {**_SAME_MODE, **same_modes}
    for path in entries(root, folder):
        mode = kept_mode(path.lstat().st_mode)
        mode = same_modes.get(mode, mode)
        if path.is_symlink():
            content = b"link " + os.fsencode(path.readlink())
        elif path.is_dir():
            content = b"folder" if mode == 0o755 else b"folder %o" % mode
        else:
            with path.open("rb") as file:
                content = b"%o " % mode + hashlib.file_digest(file, "sha256").digest()
        whole.update(os.fsencode(path.relative_to(root / folder)) + b"\0" + hashlib.sha256(content).digest())
    return whole.hexdigest()


def pack(root: Path, target: IO[bytes]) -> None:
    with tarfile.open(fileobj=target, mode="w") as archive:
        add_named(archive, ((path.relative_to(root), path) for path in entries(root)))
    target.seek(0)


def add_to_tar(archive: tarfile.TarFile, folder: Path, prefix: str = "") -> None:
    """Add all that is in a folder of a stored task."""
    paths = _listed(folder, lambda parent, name: False)
    add_named(archive, ((path.relative_to(folder), path) for path in paths), prefix)


def add_named(
    archive: tarfile.TarFile,
    paths: Iterable[tuple[PurePath, Path]],
    prefix: str = "",
    script: str = "",
    shared: bool = False,
) -> None:
    """Add each path under its name, owned by root, with its mode and its time. Anyone may read what is `shared`."""
    for name, path in paths:
        status, info = path.lstat(), tarfile.TarInfo(str(prefix / name))
        info.mode = 0o755 if str(name) == script else kept_mode(status.st_mode)
        if shared:
            info.mode |= 0o555 if info.mode & stat.S_IXUSR else 0o444
        info.mtime = int(status.st_mtime)
        if path.is_symlink():
            info.type, info.linkname = tarfile.SYMTYPE, os.readlink(path)  # noqa: PTH115 - Path would respell it
            archive.addfile(info)
        elif path.is_dir():
            info.type = tarfile.DIRTYPE
            archive.addfile(info)
        else:
            info.size = status.st_size
            with path.open("rb") as file:
                archive.addfile(info, file)


def inside(root: Path, relative: str) -> Path:
    """The real path of a task's file or folder. A link must not make us read the host's files."""
    path = Path(os.path.realpath(root / relative))
    if not path.is_relative_to(root.resolve()):
        raise BrokenTask(relative, "is a link that points outside the task")
    return path


def _existing_file(root: Path, relative: str) -> Path:
    if not (path := inside(root, relative)).is_file():
        raise BrokenTask(relative, "is missing")
    return path


def read_text(root: Path, relative: str, max_bytes: int = MAX_TEXT_BYTES) -> str:
    path = _existing_file(root, relative)
    if path.stat().st_size > max_bytes:
        raise BrokenTask(relative, f"is larger than {max_bytes >> 20} MB")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise BrokenTask(relative, f"is not UTF-8 text (byte {error.start}); save it as UTF-8") from error
    if "\0" in text:
        raise BrokenTask(relative, "holds NUL bytes, as UTF-16 does; save it as UTF-8")
    return text


def digest_of_all(root: Path, relatives: Sequence[str]) -> str:
    """One digest for several of a task's files and folders. For a single folder it equals `digest`."""
    root = root.resolve()
    parts = [
        digest(root, str(path.relative_to(root))) if path.is_dir() else hashlib.sha256(path.read_bytes()).hexdigest()
        for relative in relatives
        if (path := inside(root, relative)).exists()
    ]
    return hashlib.sha256(" ".join(parts).encode()).hexdigest() if len(parts) > 1 else "".join(parts)


def check_script(root: Path, relative: str) -> None:
    with _existing_file(root, relative).open("rb") as script:
        if script.readline(4096).endswith(b"\r\n"):
            raise BrokenTask(relative, "has Windows line endings, which bash cannot run; save it with LF")
