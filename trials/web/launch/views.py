from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from trials.agents import catalog, endpoints
from trials.core.errors import InputError
from trials.jobs.launch import estimates, launching, planning
from trials.models import Job
from trials.web.launch.forms import EntryForm, LaunchForm


def launch(request: HttpRequest) -> HttpResponse:
    preview: dict[str, Any] = {}
    if request.method == "POST":
        form, rows = LaunchForm(request.POST), EntryForm.all_in(request.POST)
        preview = _preview(form, rows)
        if "plan" in preview and not preview["missing_keys"]:
            return redirect(launching.launch(preview["plan"], request.user.get_username()))
        messages.error(request, "Nothing was launched. The summary says why.")
    else:
        form, rows = _prefilled(request)
    return launch_page(request, form, rows, **preview)


def launch_page(request: HttpRequest, form: LaunchForm, rows: list[EntryForm], **preview: Any) -> HttpResponse:
    context = {"form": form, "rows": rows, "known_models": endpoints.known_models(), **preview}
    return render(request, "trials/launch.html", context)


@require_POST
def launch_plan(request: HttpRequest) -> HttpResponse:
    preview = _preview(LaunchForm(request.POST), EntryForm.all_in(request.POST))
    return render(request, "trials/launch_plan.html", preview)


@require_POST
def launch_entry(request: HttpRequest) -> HttpResponse:
    """The row named `redraw`, with the fields of its new agent; or else one more row."""
    rows = EntryForm.all_in(request.POST)
    redrawn = [row for row in rows if row.prefix == request.POST.get("redraw")]
    row = redrawn[0] if redrawn else rows[-1].another() if rows else EntryForm()
    return render(request, "trials/launch_entry.html", {"row": row})


def _preview(form: LaunchForm, rows: list[EntryForm]) -> dict[str, Any]:
    try:
        plan = planning.plan(form.job_request(rows))
    except InputError as error:
        return {"problem": str(error)}
    return {"plan": plan, "missing_keys": launching.missing_keys(plan), "estimate": estimates.estimate(plan)}


def _prefilled(request: HttpRequest) -> tuple[LaunchForm, list[EntryForm]]:
    like = request.GET.get("like", "")
    if not like.isdecimal() or len(like) > 18:
        datasets = request.GET.getlist("dataset")
        return LaunchForm(initial={"datasets": datasets} if datasets else None), [EntryForm()]
    wanted = launching.request_like(get_object_or_404(Job, pk=like))
    if unknown := sorted({entry.agent for entry in wanted.entries if not catalog.has(entry.agent)}):
        messages.warning(request, f"Left out, because Evalsite has no such agent: {', '.join(unknown)}.")
    rows = [EntryForm.like(entry) for entry in wanted.entries if entry.agent not in unknown]
    return LaunchForm.like(wanted), rows or [EntryForm()]
