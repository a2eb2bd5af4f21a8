"""The checksum by which Harbor's results name a task's content: SHA-256 by the Dirhash standard."""

import hashlib
import os
from pathlib import Path

from trials.formats.results.files import MAX_DEPTH, Folder, Unreadable


def harbor_checksum(task: Path) -> str:
    """It is empty where it cannot be worked out, because Harbor would follow a link or leave some files out."""
    try:
        return _of_folder(Folder(task), MAX_DEPTH)
    except (Unreadable, OSError):
        return ""


def _of_folder(folder: Folder, depth: int) -> str:
    """A folder with no file below it has no checksum, and is left out of its parent's."""
    if not depth or folder.listing.others or folder.named(".harborignore", ".DS_Store") or folder.name == "__pycache__":
        raise Unreadable(folder.path, "Harbor may have seen other files here")
    described = [f"data:{_of_file(path)}\0name:{path.name}" for path in folder.files()]
    for inner in folder.folders():
        if checksum := _of_folder(inner, depth - 1):
            described.append(f"dirhash:{checksum}\0name:{inner.name}")
    return hashlib.sha256(os.fsencode("\0\0".join(sorted(described)))).hexdigest() if described else ""


def _of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
