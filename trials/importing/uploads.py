"""Runs an uploaded import in a thread of the web process, which needs no worker and no Docker."""

import logging
import shutil
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import copy_context
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path

from django.core.files.move import file_move_safe
from django.core.files.uploadedfile import TemporaryUploadedFile, UploadedFile
from django.db import connection
from django.utils import timezone
from pydantic import TypeAdapter

from trials.core.errors import InputError
from trials.core.names import printable
from trials.importing import importer
from trials.importing.report import Report
from trials.importing.staging import Choices
from trials.models import Upload
from trials.storage.mutex import Busy, holding

logger = logging.getLogger(__name__)

_PROGRESS_EVERY_SEC = 0.3
_SILENT_FOR = timedelta(seconds=10)
_INTERRUPTED = "The server stopped during this import. No job is half imported: upload again to add the rest."


def start(files: Sequence["UploadedFile[bytes]"], choices: Choices, by: str) -> Upload:
    names = ", ".join(file.name or "" for file in files)
    upload = Upload.objects.create(name=names[:300], by=by, doing="Starting")
    try:
        sources = [_keep(file, _folder(upload) / str(number)) for number, file in enumerate(files)]
    except OSError as error:
        _finish(upload, Report(), f"The upload could not be stored: {error.strerror}.")
    else:
        in_background(lambda: _run(upload, sources, choices))
    return upload


def in_background(work: Callable[[], None]) -> None:
    def run() -> None:
        try:
            work()
        finally:
            connection.close()

    threading.Thread(target=copy_context().run, args=[run], name="importing", daemon=True).start()


def notice_if_interrupted(upload: Upload) -> None:
    if upload.finished_at is None and upload.seen_at < timezone.now() - _SILENT_FOR:
        with suppress(Busy), holding(f"upload-{upload.pk}", wait=False):
            upload.refresh_from_db()
            if upload.finished_at is None:
                _finish(upload, Report(), _INTERRUPTED)


def report_of(upload: Upload) -> Report:
    return TypeAdapter(Report).validate_python(upload.report)


def _folder(upload: Upload) -> Path:
    return importer.scratch_folder() / f"upload-{upload.pk}"


def _keep(file: "UploadedFile[bytes]", folder: Path) -> importer.Source:
    # Django has cut the name down to its last part. A job with no name of its own takes that of a folder above.
    name = file.name or "upload"
    path = folder / folder.parent.name / folder.parent.name / name
    path.parent.mkdir(parents=True)
    if isinstance(file, TemporaryUploadedFile):
        file_move_safe(file.temporary_file_path(), str(path))
    else:
        path.write_bytes(file.read())
    return importer.Source(path, name)


def _run(upload: Upload, sources: list[importer.Source], choices: Choices) -> None:
    shown_at = 0.0

    def show(doing: str, done: int, total: int) -> None:
        nonlocal shown_at
        if not total or time.monotonic() - shown_at > _PROGRESS_EVERY_SEC:
            shown_at = time.monotonic() if total else 0
            doing = printable(doing)
            Upload.objects.filter(pk=upload.pk).update(doing=doing, done=done, total=total, seen_at=timezone.now())

    report, failure = Report(), ""
    with holding(f"upload-{upload.pk}"):  # which tells other processes that it still runs
        try:
            importer.run(sources, choices, show, report)
        except InputError as error:
            failure = str(error)
        except Exception as error:
            logger.exception("The import of %s failed", upload)
            failure = f"The import stopped: {error}. No job is half imported."
        _finish(upload, report, failure)


def _finish(upload: Upload, report: Report, failure: str) -> None:
    shutil.rmtree(_folder(upload), ignore_errors=True)
    upload.report, upload.failure, upload.finished_at = asdict(report), failure, timezone.now()
    upload.save(update_fields=["report", "failure", "finished_at"])
