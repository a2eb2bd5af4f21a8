"""Imports uploaded files in a thread of the web process, which needs no worker and no Docker."""

from collections.abc import Sequence
from dataclasses import asdict

from django.core.files.uploadedfile import UploadedFile
from pydantic import TypeAdapter

from trials import operations
from trials.importing import importer
from trials.importing.report import Report
from trials.importing.staging.stager import Choices
from trials.models import Operation

_NAME_CHARS = 300


def start(files: Sequence["UploadedFile[bytes]"], choices: Choices, by: str) -> Operation:
    names = [file.name or "upload" for file in files]
    operation = operations.create(Operation.Kind.IMPORT, ", ".join(names)[:_NAME_CHARS], by)
    # A job with no name of its own is named after one of the two folders above its file.
    folders = f"upload-{operation.pk}/upload-{operation.pk}"
    sources = [
        importer.Source(operations.keep_upload(operation, file, f"{number}/{folders}/{name}"), name)
        for number, (file, name) in enumerate(zip(files, names, strict=True))
    ]

    def work(progress: operations.Progress) -> None:
        report = Report()
        try:
            importer.run(sources, choices, progress, report)
        finally:
            operation.result = asdict(report)

    return operations.start(operation, work)


def report_of(operation: Operation) -> Report:
    return TypeAdapter(Report).validate_python(operation.result)
