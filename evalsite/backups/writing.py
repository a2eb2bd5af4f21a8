"""Writes a backup of the database and the stored files, while the installation runs."""

import base64
import gzip
import io
import json
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, Any

from django.apps import apps
from django.core.files.storage import default_storage
from django.db import connection, models
from django.db.migrations.recorder import MigrationRecorder
from django.utils import timezone

from evalsite.backups import END, FILES, FORMAT, MANIFEST, TABLE_ENDING, TABLES, Manifest, Totals
from trials.core.errors import InputError

_ROWS_AT_ONCE = 200  # A row may hold a megabyte of log.

# Whoever gets hold of a backup must not be logged in by it.
_LOGINS = {"sessions.Session", "evalsite.UserSession", "evalsite.LoginLink"}


def write(path: Path) -> Totals:
    if path.exists():
        raise InputError(f"{path} exists. Name a new file.")
    try:
        # Only its owner may read the file, and it gets its name only when it is whole.
        with TemporaryDirectory(dir=path.parent, prefix=f"{path.name}.part-") as scratch:
            draft = Path(scratch, path.name)
            draft.touch(mode=0o600)
            with tarfile.open(draft, "w") as archive:
                totals = _fill(archive, Path(scratch))
            draft.rename(path)
    except OSError as error:
        raise InputError(f"The backup {path} could not be written: {error.strerror or error}.") from error
    return totals


def _fill(archive: tarfile.TarFile, scratch: Path) -> Totals:
    totals = Totals()
    with _snapshot():
        applied = set(MigrationRecorder(connection).applied_migrations())
        now = timezone.now().isoformat()
        manifest = Manifest(format=FORMAT, evalsite=version("evalsite"), created_at=now, migrations=applied)
        _add(archive, MANIFEST, io.BytesIO(manifest.model_dump_json().encode()))
        for model in apps.get_models(include_auto_created=True):
            if model._meta.label not in _LOGINS and not model._meta.proxy:
                with TemporaryFile(dir=scratch) as table:
                    totals.rows += _dump(model, table)
                    _add(archive, f"{TABLES}{model._meta.db_table}{TABLE_ENDING}", table)
    # A file is stored before the row that names it, so reading the files after the rows misses none.
    for name in _stored_names(""):
        with suppress(FileNotFoundError), default_storage.open(name) as stored:  # Its job may be deleted meanwhile.
            _add(archive, FILES + name, stored)
            totals.files += 1
    _add(archive, END, io.BytesIO(totals.model_dump_json().encode()))
    return totals


@contextmanager
def _snapshot() -> Iterator[None]:
    """A transaction that only reads. Django's `atomic` would block all writers on SQLite, and so stop every trial."""
    with connection.cursor() as cursor:
        if connection.vendor == "sqlite":
            cursor.execute("BEGIN DEFERRED")
        else:
            cursor.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            cursor.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
        try:
            yield
        finally:
            cursor.execute("ROLLBACK")


def _dump(model: type[models.Model], file: IO[bytes]) -> int:
    columns, count = [field.attname for field in model._meta.concrete_fields], 0
    with gzip.open(file, "wt", compresslevel=3) as lines:
        print(json.dumps(columns), file=lines)
        for row in model._base_manager.order_by("pk").values_list(*columns).iterator(_ROWS_AT_ONCE):
            print(json.dumps(row, default=_as_text), file=lines)
            count += 1
    return count


def _as_text(value: Any) -> str:
    """Write a value as its field's `to_python` reads it. Django's own encoder would cut times to milliseconds."""
    if isinstance(value, bytes | memoryview):
        return base64.b64encode(value).decode()
    return value.isoformat() if isinstance(value, datetime) else str(value)


def _stored_names(folder: str) -> Iterator[str]:
    try:
        folders, files = default_storage.listdir(folder)
    except FileNotFoundError:
        return
    yield from (folder + name for name in files)
    for name in folders:
        yield from _stored_names(f"{folder}{name}/")


def _add(archive: tarfile.TarFile, name: str, content: IO[bytes]) -> None:
    member = tarfile.TarInfo(name)
    member.size = content.seek(0, io.SEEK_END)
    content.seek(0)
    archive.addfile(member, content)
    archive.members.clear()  # type: ignore[attr-defined]  # It would remember each of a million files.
