"""One trial: its verdict on top, and a tab for each kind of evidence."""

from typing import Any

from django.http import Http404, HttpRequest
from django.http.response import HttpResponseBase
from django.shortcuts import get_object_or_404
from django.template.response import TemplateResponse
from django.utils import timezone

from trials.core.outcomes import JUDGED, UNFINISHED, Outcome
from trials.core.records import add_known
from trials.jobs import lifecycle
from trials.jobs.status import waiting
from trials.models import Attempt, Trial
from trials.web.common.actions import action
from trials.web.common.base_tables import BaseTable, csv_export, paged
from trials.web.common.forms import VoidForm
from trials.web.common.live import every, live
from trials.web.jobs.lists import report_rerun
from trials.web.trial import neighbours, spans, tabs, task_steps

_SIBLINGS_SHOWN = 30


def _trial_stamp(pk: int) -> str:
    trial = get_object_or_404(Trial.objects.only("revision", "outcome"), pk=pk)
    return f"{trial.revision}-{every(1 if trial.outcome in UNFINISHED else 60)}"


@live(_trial_stamp)
def trial(request: HttpRequest, pk: int) -> HttpResponseBase:
    trial = get_object_or_404(Trial.objects.select_related("job", "task", "entry").defer("job__lock"), pk=pk)
    attempt = _chosen_attempt(trial, request.GET.get("attempt", ""))
    context: dict[str, Any] = {
        "trial": trial,
        "attempt": attempt,
        "can_void": trial.outcome in JUDGED,
        "can_cancel": trial.outcome in UNFINISHED,
        "waits": waiting.waits(trial.job) if trial.outcome == Outcome.PENDING else [],
        "same_tab": tabs.same_tab(request),
        "same_attempt": f"&attempt={attempt.number}" if attempt and request.GET.get("attempt") else "",
        **_ways_on(trial),
        "repeats": trial.job.trials.filter(task=trial.task, entry=trial.entry).order_by("repeat")[:_SIBLINGS_SHOWN],
    }
    if attempt:
        context |= _summary(trial, attempt) | tabs.open_tab(request, attempt)
        context |= task_steps.panel(attempt, trial.task.spec)
        tables = [value for value in context.values() if isinstance(value, BaseTable)]
        if export := csv_export(request, *tables):
            return export
        for table in tables:
            paged(request, table, 100)
    return TemplateResponse(request, "trials/trial.html", context)


def _ways_on(trial: Trial) -> dict[str, int | None]:
    everything = trial.job.trials.all()
    failures = neighbours.failures(everything)
    return {
        "previous": neighbours.beside(trial, everything, "lt"),
        "next": neighbours.beside(trial, everything, "gt"),
        "previous_failure": neighbours.beside(trial, failures, "lt"),
        "next_failure": neighbours.beside(trial, failures, "gt"),
    }


def _counting_attempt(trial: Trial) -> Attempt | None:
    """The latest, unless the trial went back to an earlier error when it was cancelled."""
    attempts = trial.attempts.order_by("number")
    if trial.outcome == Outcome.ERROR:
        return attempts.filter(outcome=Outcome.ERROR, interrupted=False).last() or attempts.last()
    return attempts.last()


def _chosen_attempt(trial: Trial, number: str) -> Attempt | None:
    if not number:
        return _counting_attempt(trial)
    if not number.isdecimal() or len(number) > 9:
        raise Http404
    return get_object_or_404(trial.attempts, number=number)


def _summary(trial: Trial, attempt: Attempt) -> dict[str, Any]:
    end = attempt.finished_at or (timezone.now() if attempt.outcome == Outcome.RUNNING else None)
    grade = attempt.verifier_results.defer("output").last()
    statuses = [test["status"] for test in grade.tests] if grade else []
    return {
        "running": attempt.outcome == Outcome.RUNNING,
        "counting": _counting_attempt(trial),
        "attempts": trial.attempts.only("trial", "number", "outcome"),
        "seconds": (end - attempt.started_at).total_seconds() if end and attempt.started_at else None,
        "grade": grade,
        "tests_run": sum(status != "skipped" for status in statuses),
        "tests_passed": statuses.count("passed"),
        "phases": spans.phases(attempt, end),
        "phase_title": spans.phase_title(attempt.phase).lower(),
        "tokens": spans.tokens(attempt),
        "total_tokens": add_known(attempt.input_tokens, attempt.output_tokens),
    }


@action
def cancel(request: HttpRequest, pk: int) -> None:
    lifecycle.cancel_trial(get_object_or_404(Trial, pk=pk))


@action
def rerun(request: HttpRequest, pk: int) -> None:
    report_rerun(request, Trial.objects.filter(pk=get_object_or_404(Trial, pk=pk).pk))


@action
def void(request: HttpRequest, pk: int) -> None:
    why = VoidForm(request.POST).checked()["why"]
    lifecycle.void(get_object_or_404(Trial, pk=pk), why, request.user.get_username())
