"""Hiding, moving and deleting a job, and the list of what to re-run elsewhere."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseBadRequest, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from trials import operations
from trials.core.errors import InputError
from trials.events import activity
from trials.importing import importer, moving, rerun_lists
from trials.jobs import removal
from trials.jobs.status.filters import TrialFilter
from trials.models import Dataset, Job, Trial
from trials.web.common import downloads


@require_POST
def hide_job(request: HttpRequest, pk: int) -> HttpResponse:
    """Turns hiding on or off, or sets it if the form has `hidden`."""
    job = get_object_or_404(Job, pk=pk)
    hidden = request.POST["hidden"] in ("1", "true", "on") if "hidden" in request.POST else not job.hidden
    Job.objects.filter(pk=pk).update(hidden=hidden)
    activity.record("hid" if hidden else "unhid", job)
    messages.success(request, f"{job} {'is hidden from' if hidden else 'counts again in'} leaderboards.")
    return redirect(job)


def move_job(request: HttpRequest, pk: int) -> HttpResponse:
    job, name, problem = get_object_or_404(Job, pk=pk), request.POST.get("dataset", ""), ""
    if request.method == "POST":
        try:
            version, notes = moving.move(job, name)
        except InputError as error:
            problem = str(error)
        else:
            messages.success(request, "\n".join([f"Moved {job} to {version.dataset}.", *notes]))
            return redirect(job)
    context = {
        "job": job,
        "name": name,
        "problem": problem,
        "current": Dataset.objects.filter(versions__jobs=job).distinct(),
        "others": Dataset.objects.exclude(versions__jobs=job),
    }
    return render(request, "importing/move.html", context)


@require_POST
def delete_job(request: HttpRequest, pk: int) -> HttpResponse:
    job = get_object_or_404(Job, pk=pk)
    try:
        removal.delete_job(job)
    except InputError as error:
        messages.error(request, str(error))
        return redirect(job)
    operations.in_background(importer.tidy)
    messages.success(request, f"Deleted {job}.")
    return redirect("jobs")


def rerun_list(request: HttpRequest) -> HttpResponseBase:
    chosen = TrialFilter(request.GET, Trial.objects.all())
    if not chosen.is_valid():
        return HttpResponseBadRequest(chosen.errors.as_text(), content_type="text/plain")
    return downloads.csv_download(request, "tasks-to-rerun.csv", rerun_lists.HEADER, rerun_lists.rows(chosen.qs))
