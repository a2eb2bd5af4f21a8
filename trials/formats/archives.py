"""Unpacks a zip or tar from an untrusted source, within limits and never outside the target folder."""

import lzma
import os
import shutil
import stat
import struct
import tarfile
import time
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import IO

from trials.core.errors import InputError
from trials.formats.folders import kept_mode

MAX_BYTES = 20 << 30
MAX_MEMBERS = 1_000_000
MAX_DEPTH = 100
# Logs compress a hundredfold; only a bomb comes near deflate's limit of about a thousand.
MAX_RATIO = 500
_ALWAYS_ALLOWED_BYTES = 512 << 20

_DAMAGED = (
    *(zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, lzma.LZMAError),
    *(RuntimeError, OSError, KeyError, ValueError),
)
_PLAIN_FOLDER = stat.S_IFDIR | 0o755
_ZIP_END_BYTES = (64 << 10) + 128  # This holds the closing records and the longest comment.
_ZIP64_END = struct.Struct("<4s28xQ")  # It reads the record's mark and the number of files.
_ZIP64_END_DISTANCE = 76  # That record starts this many bytes before the last one.
_ZIP_FIELD = struct.Struct("<HH")  # It reads the id and the size of an extra field.
_ZIP_UNIX_TIME, _ZIP_FROM_UNIX, _ZIP_UTF8_FLAG = 0x5455, 3, 0x800


@dataclass(frozen=True, slots=True)
class _Member:
    name: str
    mode: int  # As in `stat`, it includes the kind of file.
    mtime: float
    size: int = 0
    open: Callable[[], IO[bytes] | None] | None = None
    target: str = ""


def is_archive(path: Path) -> bool:
    return path.is_file() and (tarfile.is_tarfile(path) or zipfile.is_zipfile(path))


def unpack(archive: Path, folder: Path, name: str = "", is_ours: bool = False) -> None:
    """Unpack into an empty folder, with modes and times. Nothing is written until all names and sizes are checked.

    Links keep their targets, so the caller must not follow one out of the folder. Unless the archive `is_ours`,
    the metadata files that macOS adds are left out.
    """
    name = name or archive.name
    try:
        if not is_archive(archive):
            raise InputError(f"{name} is neither a zip nor a tar archive.")
        limit = min(MAX_BYTES, max(_ALWAYS_ALLOWED_BYTES, archive.stat().st_size * MAX_RATIO))
        with ExitStack() as stack:
            if tarfile.is_tarfile(archive):
                members = _tar_members(stack.enter_context(tarfile.open(archive)))
            else:
                _check_count(_zip64_count(archive), name)
                members = _zip_members(stack.enter_context(zipfile.ZipFile(archive)))
            checked = _checked(members, name, limit)
            _write([member for member in checked if is_ours or not _is_added_by_macos(member)], folder)
    except InputError:
        raise
    except _DAMAGED as error:
        raise InputError(f"{name} could not be unpacked: {error}") from error


def _checked(members: Iterable[_Member], name: str, limit: int) -> Iterator[_Member]:
    """Check each member's name and size, and add the folders that the archive implies but does not list."""
    total, count = 0, 0
    folders = {PurePosixPath()}
    for member in members:
        if member.size < 0 or (total := total + member.size) > limit:
            raise InputError(f"{name} unpacks to more than {limit >> 20:,} MB, the limit for an archive of its size.")
        relative = PurePosixPath(member.name)
        if relative.is_absolute() or ".." in relative.parts:
            raise InputError(f"{name} holds {member.name!r}, which points outside the archive.")
        if len(relative.parts) > MAX_DEPTH:
            raise InputError(f"{name} nests folders more than {MAX_DEPTH} deep.")
        implied = list(takewhile(lambda parent: parent not in folders, relative.parents))
        _check_count(count := count + len(implied) + 1, name)
        folders.update(implied, [relative] if stat.S_ISDIR(member.mode) else [])
        yield from (_Member(str(parent), _PLAIN_FOLDER, member.mtime) for parent in reversed(implied))
        if relative.parts:
            yield member


def _check_count(count: int, name: str) -> None:
    if count > MAX_MEMBERS:
        raise InputError(f"{name} holds more than {MAX_MEMBERS:,} files.")


def _is_added_by_macos(member: _Member) -> bool:
    return any(part == "__MACOSX" or part.startswith("._") for part in member.name.split("/"))


def _write(members: list[_Member], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for member in members:
        if stat.S_ISDIR(member.mode):
            (folder / member.name).mkdir(exist_ok=True)
        elif member.open and (content := member.open()):
            with content, (folder / member.name).open("wb") as file:
                shutil.copyfileobj(content, file)
    # Links come when every parent is a real folder already, so that nothing is ever written through one.
    for member in members:
        if stat.S_ISLNK(member.mode):
            os.symlink(member.target, folder / member.name)  # noqa: PTH211 - Path would rewrite the target's spelling
    # Times come last, since writing into a folder changes its time.
    for member in members:
        if not stat.S_ISLNK(member.mode):
            (folder / member.name).chmod(kept_mode(member.mode))
        with suppress(OverflowError, ValueError):  # The archive's time may be out of range.
            os.utime(folder / member.name, (member.mtime, member.mtime), follow_symlinks=False)


def _tar_members(archive: tarfile.TarFile) -> Iterator[_Member]:
    files: dict[str, tarfile.TarInfo] = {}
    for info in archive:
        mode = info.mode & 0o7777
        if info.isdir():
            yield _Member(info.name, stat.S_IFDIR | mode, info.mtime)
        elif info.issym():
            yield _Member(info.name, stat.S_IFLNK, info.mtime, target=info.linkname)
        elif info.isfile() or info.islnk():
            content = files[info.name] = files[info.linkname] if info.islnk() else info
            read = partial(archive.extractfile, content)
            yield _Member(info.name, stat.S_IFREG | mode, info.mtime, content.size, read)


def _zip64_count(path: Path) -> int:
    """The number of files that a large zip states at its end. Reading its whole index would take many seconds."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _ZIP_END_BYTES))
        end = file.read()
    at = end.rfind(b"PK\x05\x06") - _ZIP64_END_DISTANCE
    mark, count = _ZIP64_END.unpack_from(end, at) if at >= 0 else (b"", 0)
    return int(count) if mark == b"PK\x06\x06" else 0


def _zip_members(archive: zipfile.ZipFile) -> Iterator[_Member]:
    for info in archive.infolist():
        name, mtime = _zip_name(info).replace("\\", "/"), _zip_time(info)
        if name.endswith("/"):
            yield _Member(name, stat.S_IFDIR | (_zip_mode(info) or 0o755), mtime)
        elif stat.S_ISLNK(info.external_attr >> 16):
            with archive.open(info) as content:
                target = content.read(4096)
            yield _Member(name, stat.S_IFLNK, mtime, len(target), target=os.fsdecode(target))
        else:
            plain = 0o755 if info.external_attr >> 16 & stat.S_IXUSR else 0o644
            read = partial(archive.open, info)
            yield _Member(name, stat.S_IFREG | (_zip_mode(info) or plain), mtime, info.file_size, read)


def _zip_name(info: zipfile.ZipInfo) -> str:
    """macOS and Linux may store a name's own bytes without the flag for UTF-8, which Python then reads as CP437."""
    if info.create_system == _ZIP_FROM_UNIX and not info.flag_bits & _ZIP_UTF8_FLAG:
        return os.fsdecode(info.orig_filename.encode("cp437"))
    return info.filename


def _zip_mode(info: zipfile.ZipInfo) -> int:
    """The file's mode, or 0 if it has none. Windows has no modes, and Python's `writestr` makes up 0600."""
    mode = info.external_attr >> 16
    return stat.S_IMODE(mode) if info.create_system == _ZIP_FROM_UNIX and mode != 0o600 else 0


def _zip_time(info: zipfile.ZipInfo) -> float:
    """The plain field has no zone and only even seconds, so most programs add the exact time in an extra field."""
    at = 0
    while at + _ZIP_FIELD.size <= len(info.extra):
        field, size = _ZIP_FIELD.unpack_from(info.extra, at)
        at += _ZIP_FIELD.size
        data = info.extra[at : at + size]
        if field == _ZIP_UNIX_TIME and len(data) >= 5 and data[0] & 1:
            return int.from_bytes(data[1:5], "little", signed=True)
        at += size
    return time.mktime((*info.date_time, 0, 0, -1))
