"""Columns that show a figure in words and export it as it is."""

from collections.abc import Callable
from typing import Any

import django_tables2 as tables
from django.utils.html import format_html

from trials.core import figures
from trials.web.common.base_tables import FIGURE


class Shown(tables.Column):
    def __init__(self, show: Callable[[Any], str], verbose_name: str | None = None, **options: Any) -> None:
        super().__init__(verbose_name, **{"attrs": FIGURE} | options)
        self.show = show

    def render(self, value: Any) -> str:
        return self.show(value)

    def value(self, value: Any) -> Any:
        return value


class When(Shown):
    def __init__(self, verbose_name: str, **options: Any) -> None:
        super().__init__(figures.ago, verbose_name, **{"initial_sort_descending": True} | options)


class ExportOnly(tables.Column):
    def __init__(self, accessor: str | None = None) -> None:
        super().__init__(accessor=accessor, visible=False, orderable=False)


def outcome_label(outcome: str, words: str = "") -> str:
    return format_html('<span class="outcome {}">{}</span>', outcome, words or outcome.capitalize())


_STATE_LOOKS = {
    "running": "running",
    "waiting": "error",
    "paused": "error",
    "unfinished": "error",
    "cancelled": "cancelled",
}


def state_label(state: str) -> str:
    return format_html('<span class="badge {}">{}</span>', _STATE_LOOKS.get(state, ""), state.capitalize())
