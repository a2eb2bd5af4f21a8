"""Searches the logs and trajectories of a job, or of any selection of trials."""

import time
from collections.abc import Iterator

from django.db.models import QuerySet
from django.http import HttpRequest
from django.http.response import HttpResponseBase

from trials.jobs.status.filters import TrialFilter
from trials.models import Attempt
from trials.web.common.base_tables import csv_of
from trials.web.jobs.lists import filtered_page
from trials.web.search import searching
from trials.web.search.tables import Found, FoundTable

# A page ends at either limit, and links to the rest.
PAGE_SEC = 3.0
PAGE_ROWS = 100
_ATTEMPTS_PER_QUERY = 200


def search(request: HttpRequest) -> HttpResponseBase:
    selection, text = TrialFilter(request.GET), searching.cleaned(request.GET.get("text", ""))
    context: dict[str, object] = {"text": text}
    if text and selection.is_valid():
        attempts = Attempt.objects.filter(trial__in=selection.qs)
        if request.GET.get("export") == "csv":
            everything = (found for attempt in _after(attempts, 0) for found in Found.within(attempt, text))
            return csv_of(request, FoundTable([]), everything)
        after = request.GET.get("after", "")
        context |= _page(attempts, text, int(after) if after.isdecimal() and len(after) < 19 else 0)
    return filtered_page(request, "trials/search.html", selection, context)


def _page(attempts: QuerySet[Attempt], text: str, after: int) -> dict[str, object]:
    rows: list[Found] = []
    searched, deadline = 0, time.monotonic() + PAGE_SEC
    for attempt in _after(attempts, after):
        rows += Found.within(attempt, text)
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
