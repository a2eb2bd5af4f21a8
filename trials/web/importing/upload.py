"""The upload form, and the progress and report of an upload."""

from operator import attrgetter

from django.http import HttpRequest, HttpResponse, HttpResponseBase, JsonResponse
from django.shortcuts import get_object_or_404, redirect, render

from trials import operations
from trials.core.errors import InputError
from trials.datasets import labels
from trials.importing import uploads
from trials.models import Dataset, Job, Operation
from trials.web.common.downloads import csv_download
from trials.web.common.operations import answer_to_poll
from trials.web.importing.forms import ChoicesForm

_RECENT_UPLOADS = 10
_JOB_COLUMNS = ("name", "format", "change", "passed", "failed", "suspects", "errors")


def upload(request: HttpRequest) -> HttpResponse:
    form, problem = ChoicesForm(request.POST if request.method == "POST" else None), ""
    # The page's script asks for JSON, as it sends the form itself to show how far the upload is.
    by_script = request.headers.get("Accept") == "application/json"
    if request.method == "POST":
        try:
            if not (files := request.FILES.getlist("files")):
                raise InputError("Choose a folder, an archive or a result file.")
            url = uploads.start(files, form.choices(), request.user.get_username()).get_absolute_url()
            return JsonResponse({"url": url}) if by_script else redirect(url)
        except InputError as error:
            problem = str(error)
            if by_script:
                return JsonResponse({"problem": problem})
    recent = operations.of_kind(Operation.Kind.IMPORT)[:_RECENT_UPLOADS]
    context = {
        "form": form,
        "problem": problem,
        "datasets": Dataset.objects.all(),
        "recent": [(earlier, uploads.report_of(earlier)) for earlier in recent],
    }
    return render(request, "importing/upload.html", context)


def report(request: HttpRequest, pk: int) -> HttpResponseBase:
    upload = get_object_or_404(operations.of_kind(Operation.Kind.IMPORT), pk=pk)
    if answer := answer_to_poll(request, upload):
        return answer
    report = uploads.report_of(upload)
    if "export" in request.GET:
        return csv_download(request, "imported-jobs.csv", _JOB_COLUMNS, map(attrgetter(*_JOB_COLUMNS), report.jobs))
    datasets = Dataset.objects.filter(name__in={name for job in report.jobs for name in job.datasets})
    context = {
        "upload": upload,
        "report": report,
        "datasets": [(dataset, labels.unlabelled(dataset).exists()) for dataset in datasets],
        "present": set(Job.objects.exclude(imported_as="").values_list("pk", flat=True)),
    }
    return render(request, "importing/report.html", context)
