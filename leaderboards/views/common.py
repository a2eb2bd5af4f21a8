"""What the leaderboard's views share."""

from collections.abc import Iterable
from functools import wraps
from typing import Any, NamedTuple

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponseBase
from django.shortcuts import render

from leaderboards.analysis.scope import Scope
from trials.core.errors import InputError
from trials.models import Job
from trials.web.common.live import View

_MOST_JOBS_OFFERED = 200


def explains_bad_input(view: View) -> View:
    @wraps(view)
    def answer(request: HttpRequest, **arguments: Any) -> HttpResponseBase:
        try:
            return view(request, **arguments)
        except InputError as error:
            return render(request, "leaderboards/refused.html", {"problem": error}, status=400)

    return answer


class Select(NamedTuple):
    name: str
    label: str
    options: dict[Any, Any]  # These map each value to its title.
    chosen: object


def errors_select(scope: Scope) -> Select:
    options = {"": "Count as not passed", "exclude": "Leave out"}
    return Select("errors", "Errors", options, "exclude" if scope.exclude_errors else "")


def job_options(jobs: QuerySet[Job], chosen: Iterable[Job | None]) -> dict[Any, str]:
    return dict(jobs.values_list("pk", "name")[:_MOST_JOBS_OFFERED]) | {job.pk: job.name for job in chosen if job}


def hidden_fields(request: HttpRequest, names: Iterable[str]) -> list[tuple[str, str]]:
    """The parameters that the form of filters has no control for, and must pass on."""
    return [(name, value) for name in names for value in request.GET.getlist(name) if value]
