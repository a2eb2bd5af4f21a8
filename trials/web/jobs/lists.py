"""The trials behind a number, and those that need a re-run."""

from typing import Any

from django.contrib import messages
from django.core.exceptions import ValidationError
from django.db.models import Count, QuerySet
from django.http import HttpRequest
from django.http.response import HttpResponseBase
from django.template.response import TemplateResponse

from trials.core.errors import InputError
from trials.core.figures import counted
from trials.core.outcomes import Outcome
from trials.jobs import lifecycle
from trials.jobs.status import causes
from trials.jobs.status.filters import RepeatedField, TrialFilter, id_field
from trials.models import Trial
from trials.web.common.actions import action
from trials.web.common.base_tables import csv_export, paged
from trials.web.common.forms import VoidForm
from trials.web.common.live import jobs_stamp, live
from trials.web.jobs.tables import ErrorTable, SuspectTable, TrialTable


@live(jobs_stamp)
def trials(request: HttpRequest) -> HttpResponseBase:
    selection = TrialFilter(request.GET)
    table = TrialTable(selection.qs)
    if selection.is_valid() and (export := csv_export(request, table)):
        return export
    any_outcome = selection.query("outcome", "suspect")
    unsplit = TrialFilter(any_outcome).qs
    counts = dict(unsplit.order_by().values_list("outcome").annotate(Count("pk")))
    context = {
        "table": paged(request, table),
        "any_outcome": any_outcome.urlencode(),
        "total": sum(counts.values()),
        "counts": [(outcome.value, counts[outcome]) for outcome in Outcome if outcome in counts],
        "suspects": causes.suspects(unsplit).count(),
        "outcomes": request.GET.getlist("outcome"),
    }
    return filtered_page(request, "trials/trials.html", selection, context)


@live(jobs_stamp)
def reruns(request: HttpRequest) -> HttpResponseBase:
    selection = TrialFilter(request.GET)
    errors = ErrorTable(selection.qs.filter(outcome=Outcome.ERROR))
    suspects = SuspectTable(causes.suspects(selection.qs))
    if selection.is_valid() and (export := csv_export(request, errors, suspects)):
        return export
    found = causes.causes(selection.qs)
    context = {
        "causes": found,
        "runnable": sum(cause.runnable for cause in found),
        "any_reason": selection.query("reason").urlencode(),
        "any_reason_or_entry": selection.query("reason", "entry").urlencode(),
        "errors": paged(request, errors, 25),
        "suspects": paged(request, suspects, 25),
    }
    return filtered_page(request, "trials/reruns.html", selection, context)


def filtered_page(
    request: HttpRequest, template: str, selection: TrialFilter, context: dict[str, Any]
) -> TemplateResponse:
    context |= {
        "selection": selection,
        "query": selection.query().urlencode(),
        "kept": list(selection.query("q").lists()),
    }
    return TemplateResponse(request, template, context, status=200 if selection.is_valid() else 400)


@action
def rerun(request: HttpRequest) -> None:
    """The errors that the URL's filters select."""
    selection = TrialFilter(request.GET)
    if not selection.is_valid():
        raise InputError(f"Nothing was re-run, because these filters are not valid: {', '.join(selection.errors)}.")
    report_rerun(request, selection.qs.filter(outcome=Outcome.ERROR))


@action
def rerun_ticked(request: HttpRequest) -> None:
    report_rerun(request, _ticked(request, "error"))


@action
def void_ticked(request: HttpRequest) -> None:
    why = VoidForm(request.POST).checked()["why"]
    ticked = list(causes.suspects(_ticked(request, "suspect")))
    for trial in ticked:
        lifecycle.void(trial, why, request.user.get_username())
    messages.success(request, f"Voided {counted(len(ticked), 'verdict')}. A voided trial can be re-run.")


def report_rerun(request: HttpRequest, selected: QuerySet[Trial]) -> None:
    result = lifecycle.rerun(selected)
    if result.count:
        messages.success(request, f"Queued {counted(result.count, 'trial')} again. Earlier attempts are kept.")
    if result.notes:
        messages.info(request, "\n".join(result.notes))
    if result.skipped:
        lines = [f"{counted(count, 'trial')} not re-run: {why}" for why, count in result.skipped.most_common(5)]
        messages.warning(request, "\n".join(lines))
    elif not result.count:
        messages.info(request, "No trial here needs a re-run any more.")


def _ticked(request: HttpRequest, name: str) -> QuerySet[Trial]:
    try:
        return Trial.objects.filter(pk__in=RepeatedField(id_field()).clean(request.POST.getlist(name)))
    except ValidationError:
        raise InputError("Tick at least one trial first.") from None
