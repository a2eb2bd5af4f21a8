"""Sends an attempt's log, files and trajectory. They are untrusted, so a browser saves them and never renders them."""

import json
from collections.abc import Iterator
from pathlib import PurePosixPath

from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBadRequest, StreamingHttpResponse
from django.shortcuts import get_object_or_404

from trials.core.errors import InputError
from trials.models import Attempt, Step
from trials.storage import artifacts, logs, trajectories
from trials.web.common.downloads import download
from trials.web.common.forms import whole_number
from trials.web.trial import recordings

_CHUNK_BYTES = 1 << 20


def _name(attempt: Attempt, suffix: str) -> str:
    return f"trial-{attempt.trial_id}-attempt-{attempt.number}{suffix}"


def log(request: HttpRequest, pk: int) -> StreamingHttpResponse:
    attempt = get_object_or_404(Attempt, pk=pk)
    return download(request, _name(attempt, ".log"), logs.stream(pk))


def log_part(request: HttpRequest, pk: int) -> HttpResponse:
    get_object_or_404(Attempt.objects.only("pk"), pk=pk)
    start, length = (whole_number(request.GET.get(name)) for name in ("start", "length"))
    if start is None or not length or length > _CHUNK_BYTES:
        return HttpResponseBadRequest(f"Give a start, and a length up to {_CHUNK_BYTES}.", content_type="text/plain")
    part = b""
    while len(part) < length and (data := logs.read(pk, start + len(part), length - len(part))):
        part += data
    return HttpResponse(part, content_type="application/octet-stream", headers={"Content-Disposition": "attachment"})


def file(request: HttpRequest, pk: int) -> StreamingHttpResponse:
    attempt, path = get_object_or_404(Attempt, pk=pk), request.GET.get("path", "")
    if not any(file["path"] == path and not file["skipped"] for file in attempt.files):
        raise Http404

    def chunks() -> Iterator[bytes]:
        with artifacts.opened(attempt, path) as content:
            while chunk := content.read(_CHUNK_BYTES):
                yield chunk

    return download(request, PurePosixPath(path).name, chunks())


def recording(request: HttpRequest, pk: int) -> StreamingHttpResponse:
    attempt, path = get_object_or_404(Attempt, pk=pk), request.GET.get("path", "")
    if path not in recordings.paths(attempt):
        raise Http404
    with artifacts.opened(attempt, path) as content:
        try:
            lines = recordings.Recording.read(content).lines()
        except InputError as error:
            lines = iter([json.dumps({"problem": str(error)}).encode() + b"\n"])
    return download(request, _name(attempt, "-frames.jsonl"), lines)


def trajectory(request: HttpRequest, pk: int) -> StreamingHttpResponse:
    attempt = get_object_or_404(Attempt, pk=pk)
    return _json(request, _name(attempt, "-trajectory.json"), trajectories.document(attempt))


def step(request: HttpRequest, pk: int, number: int) -> StreamingHttpResponse:
    step = get_object_or_404(Step, attempt__pk=pk, number=number)
    return _json(request, _name(step.attempt, f"-step-{number}.json"), step.data)


def _json(request: HttpRequest, filename: str, document: object) -> StreamingHttpResponse:
    return download(request, filename, iter([json.dumps(document, indent=2).encode()]), "application/json")
