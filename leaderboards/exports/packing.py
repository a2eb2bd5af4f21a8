"""Exports that are trees of files: streamed as a zip, or written to a folder."""

import io
import json
import re
import time
import zipfile
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from django.core.files.storage import default_storage
from django.core.serializers.json import DjangoJSONEncoder

from trials.core.errors import InputError
from trials.models import Attempt
from trials.storage import artifacts

_CHUNK_BYTES = 1 << 20


class Member(NamedTuple):
    """One file. Its content must be read before the next member is asked for."""

    path: str
    content: Iterable[bytes]


class Tree(NamedTuple):
    name: str  # of its top folder
    members: Iterator[Member]


def json_member(path: str, document: object) -> Member:
    return Member(path, [json.dumps(document, cls=DjangoJSONEncoder, indent=2).encode(), b"\n"])


def under(folder: str, members: Iterable[Member]) -> Iterator[Member]:
    return (Member(f"{folder}/{path}", content) for path, content in members)


def kept_files(attempt: Attempt) -> Iterator[Member]:
    if not (paths := [file["path"] for file in attempt.files if not file["skipped"]]):
        return
    with default_storage.open(artifacts.storage_name(attempt)) as packed, zipfile.ZipFile(packed) as archive:
        for path in paths:
            with archive.open(path) as content:
                yield Member(path, iter(partial(content.read, _CHUNK_BYTES), b""))


def folder_name(name: str) -> str:
    """A name that every file system takes, and that leads nowhere else."""
    return re.sub(r"[^\w.@-]+", "-", name).encode()[:150].decode(errors="ignore").strip(".-") or "unnamed"


class _Pipe(io.RawIOBase):
    """Cannot seek, so `zipfile` never goes back to what has been sent."""

    def __init__(self) -> None:
        self.held = bytearray()

    def write(self, data: Any) -> int:
        self.held += data
        return len(data)

    def take(self) -> bytes:
        taken, self.held = bytes(self.held), bytearray()
        return taken


def zipped(tree: Tree) -> Iterator[bytes]:
    pipe, now = _Pipe(), time.localtime()[:6]
    with zipfile.ZipFile(pipe, "w") as archive:
        for path, content in under(tree.name, tree.members):
            info = zipfile.ZipInfo(path, now)
            info.compress_type, info.external_attr = zipfile.ZIP_DEFLATED, 0o100644 << 16
            with archive.open(info, "w", force_zip64=True) as file:
                for chunk in content:
                    file.write(chunk)
                    if len(pipe.held) >= _CHUNK_BYTES:
                        yield pipe.take()
    yield pipe.take()


def write(tree: Tree, parent: Path) -> Path:
    """The folder appears whole or not at all, and replaces nothing."""
    folder = parent / tree.name
    if folder.exists():
        raise InputError(f"{folder} exists already. Remove it, or choose another folder.")
    try:
        parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".export-", dir=parent) as scratch:
            for path, content in under(tree.name, tree.members):
                Path(scratch, path).parent.mkdir(parents=True, exist_ok=True)
                with Path(scratch, path).open("wb") as file:
                    file.writelines(content)
            Path(scratch, tree.name).rename(folder)
    except OSError as error:
        raise InputError(f"{folder} could not be written: {error}") from error
    return folder
