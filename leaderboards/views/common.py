"""What the leaderboard's views share."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import wraps
from typing import Any

from django.http import HttpRequest, HttpResponseBase
from django.shortcuts import render

from trials.core.errors import InputError
from trials.web.common.live import View


def explains_bad_input(view: View) -> View:
    @wraps(view)
    def answer(request: HttpRequest, **arguments: Any) -> HttpResponseBase:
        try:
            return view(request, **arguments)
        except InputError as error:
            return render(request, "leaderboards/refused.html", {"problem": error}, status=400)

    return answer


@dataclass(frozen=True)
class Select:
    name: str
    label: str
    options: list[tuple[str, str, bool]]


def select(name: str, label: str, options: Iterable[tuple[object, object]], chosen: object) -> Select:
    return Select(name, label, [(str(value), str(title), value == chosen) for value, title in options])


def errors_select(exclude_errors: bool) -> Select:
    options = [("", "Count as not passed"), ("exclude", "Leave out")]
    return select("errors", "Errors", options, "exclude" if exclude_errors else "")


def carried(request: HttpRequest, names: Iterable[str]) -> list[tuple[str, str]]:
    """The parameters that a form of filters passes on, having no control for them."""
    return [(name, value) for name in names for value in request.GET.getlist(name) if value]
