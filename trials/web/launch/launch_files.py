"""Saves the launch page as a job file, and fills it from one."""

from dataclasses import replace

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.views.decorators.http import require_POST

from trials.agents import catalog
from trials.core.errors import InputError
from trials.jobs.launch import job_files, planning
from trials.jobs.launch.job_specs import JobSpec
from trials.web.common.downloads import download
from trials.web.launch.forms import EntryForm, LaunchForm
from trials.web.launch.views import launch_page


@require_POST
def save_file(request: HttpRequest) -> HttpResponseBase:
    form, rows = LaunchForm(request.POST), EntryForm.all_in(request.POST)
    try:
        wanted = form.job_request(rows)
        # Planning refuses keys, which a file must not hold, and gives options their types.
        planned = planning.plan(replace(wanted, name=""))
    except InputError as error:
        messages.error(request, f"No file was saved. {error}")
        return launch_page(request, form, rows)
    entries = [planning.EntryRequest(entry.agent, entry.model, entry.options) for entry in planned.entries]
    text = job_files.write(JobSpec.like(replace(wanted, entries=entries)))
    return download(request, "job.yaml", iter([text.encode()]), "application/yaml")


@require_POST
def open_file(request: HttpRequest) -> HttpResponse:
    try:
        if not (file := request.FILES.get("job_file")):
            raise InputError("Choose a job file.")
        wanted = job_files.read(file, file.name or "The file").request()
        _check_fits_the_page(wanted)
    except InputError as error:
        messages.error(request, str(error))
        return launch_page(request, LaunchForm(), [EntryForm()])
    form = LaunchForm.like(wanted)
    form.initial = {**form.initial, "name": wanted.name}
    messages.success(request, f"Filled in from {file.name}. Nothing is launched yet.")
    return launch_page(request, form, [EntryForm.like(entry) for entry in wanted.entries] or [EntryForm()])


def _check_fits_the_page(wanted: planning.JobRequest) -> None:
    """What the page has no field for would be dropped without a word."""
    for entry in wanted.entries:
        kind = catalog.find(entry.agent)
        kind.parse_options(entry.options)
        if entry.model and kind.model == "none":
            raise InputError(f"{kind.name} takes no model.")
    if unknown := sorted(wanted.overrides.keys() - {field.name for field in LaunchForm().overrides()}):
        raise InputError(f"This page cannot override {unknown[0]}.")
