"""Stores each task's files under their digest, and unpacks the local copies that a machine works from."""

import hashlib
import io
import os
import shutil
import stat
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryFile
from typing import Any

from django.conf import settings
from django.core.files import File
from django.core.files.storage import default_storage
from filelock import FileLock

from trials.formats import archives, folders
from trials.formats.tasks.discovery import READERS, Scan

EXCERPT_BYTES = 256 << 10


@dataclass(frozen=True)
class TaskFile:
    path: str
    size: int
    mode: int
    is_link: bool
    checksum: bytes


@dataclass(frozen=True)
class Excerpt:
    text: str = ""
    is_binary: bool = False
    cut: bool = False


def storage_name(digest: str) -> str:
    return f"tasks/{digest}.tar"


def store(folder: Path, digest: str) -> None:
    with TemporaryFile() as packed:
        folders.pack(folder, packed)
        default_storage.save(storage_name(digest), File(packed))


def recognise(found: Scan, stored: Mapping[str, str]) -> None:
    """Give an unchanged task the digest that `stored` has for its name, so that it keeps its results.

    The digests may differ because the stored copy has a __pycache__, or was made under another umask.
    """
    for name, task in found.tasks.items():
        digest = stored.get(name)
        if digest and digest != task.digest and default_storage.exists(storage_name(digest)):
            as_stored = folders.digest(task.folder, same_modes=_default_modes(task.folder))
            if as_stored == folders.digest(local_copy(digest)):
                found.tasks[name] = replace(task, digest=digest)


def _default_modes(folder: Path) -> dict[int, int]:
    """Map this copy's default modes to 0644 and 0755. The settings file shows them, as nobody sets its mode by hand."""
    plain = next(path for marker in READERS if (path := folder / marker).exists()).stat().st_mode & 0o777
    executable = plain | (plain & 0o444) >> 2
    return {plain: 0o644} | dict.fromkeys([executable, plain | stat.S_IXUSR], 0o755)


def local_copy(digest: str) -> Path:
    folder: Path = settings.HOME / "cache" / "task-files" / digest
    if folder.is_dir():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.is_dir():
            draft = folder.with_suffix(".part")
            shutil.rmtree(draft, ignore_errors=True)
            with default_storage.open(storage_name(digest)) as stored, NamedTemporaryFile() as packed:
                shutil.copyfileobj(stored, packed)
                packed.flush()
                archives.unpack(Path(packed.name), draft, f"Task {digest[:12]}", is_ours=True)
            draft.rename(folder)
    return folder


@lru_cache(maxsize=256)
def listing(digest: str) -> tuple[TaskFile, ...]:
    """Read from the stored tar, so that a page never unpacks a task or follows its links."""
    with _opened(digest) as archive:
        return tuple(
            TaskFile(_path(member), member.size, member.mode, member.issym(), _checksum(archive, member))
            for member in archive
            if not member.isdir()
        )


def chunks(digest: str, path: str) -> Iterator[bytes]:
    """The content of a file, or the target of a link."""
    with _opened(digest) as archive:
        for member in archive:
            if _path(member) == path:
                with _content(archive, member) as content:
                    yield from iter(lambda: content.read(1 << 20), b"")
                return


def excerpt(digest: str, path: str) -> Excerpt:
    start = next(chunks(digest, path), b"")
    return Excerpt(start[:EXCERPT_BYTES].decode(errors="replace"), b"\0" in start, len(start) > EXCERPT_BYTES)


@contextmanager
def _opened(digest: str) -> Iterator[tarfile.TarFile]:
    with default_storage.open(storage_name(digest)) as stored, tarfile.open(fileobj=stored, mode="r:") as archive:
        yield archive


def _path(member: tarfile.TarInfo) -> str:
    return os.fsencode(member.name).decode(errors="backslashreplace")


def _content(archive: tarfile.TarFile, member: tarfile.TarInfo) -> Any:
    return archive.extractfile(member) if member.isfile() else io.BytesIO(os.fsencode(member.linkname))


def _checksum(archive: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    return hashlib.file_digest(_content(archive, member), "sha256").digest()
