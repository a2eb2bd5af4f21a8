"""Searches the logs and trajectories of a job, or of any selection of trials."""

import time
from collections.abc import Iterator
from typing import Any

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponseBase

from trials.jobs.status.filters import TrialFilter
from trials.models import Attempt
from trials.web.common.base_tables import csv_of
from trials.web.common.forms import search_text, whole_number
from trials.web.search import matching
from trials.web.search.tables import FoundTable
from trials.web.trial_lists.views import filtered_page

# A page ends at either limit, and links to the rest.
PAGE_SEC = 3.0
PAGE_ROWS = 100
_ATTEMPTS_PER_QUERY = 200


def search(request: HttpRequest) -> HttpResponseBase:
    selection, text = TrialFilter(request.GET), search_text(request, "text")
    context: dict[str, Any] = {"text": text}
    if text and selection.is_valid():
        attempts = Attempt.objects.filter(trial__in=selection.qs)
        if request.GET.get("export") == "csv":
            rows = (row for attempt in _after(attempts, 0) if (row := _row(attempt, text)))
            return csv_of(request, FoundTable([]), rows)
        context |= _page(attempts, text, whole_number(request.GET.get("after")) or 0)
    return filtered_page(request, "search/search.html", selection, context, per_page=None)


def _row(attempt: Attempt, text: str) -> dict[str, Any] | None:
    hits = matching.first_hits(attempt, text)
    return {"attempt": attempt, "text": text, "first": hits[0], "lines": len(hits)} if hits else None


def _page(attempts: QuerySet[Attempt], text: str, after: int) -> dict[str, Any]:
    rows, searched, deadline = [], 0, time.monotonic() + PAGE_SEC
    for attempt in _after(attempts, after):
        if row := _row(attempt, text):
            rows.append(row)
        searched, after = searched + 1, attempt.pk
        if len(rows) >= PAGE_ROWS or time.monotonic() > deadline:
            break
    left = attempts.filter(pk__gt=after).count()
    return {"table": FoundTable(rows), "found": len(rows), "searched": searched, "left": left, "after": after}


def _after(attempts: QuerySet[Attempt], pk: int) -> Iterator[Attempt]:
    columns = ("number", "outcome", "log_size", "log_blocks", "trial__repeat", "trial__task__name", "trial__entry")
    in_order = attempts.select_related("trial__task", "trial__entry").only(*columns).order_by("pk")
    while batch := list(in_order.filter(pk__gt=pk)[:_ATTEMPTS_PER_QUERY]):
        yield from batch
        pk = batch[-1].pk
