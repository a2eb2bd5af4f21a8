"""Columns that show a value in a readable form, and export the plain value."""

from collections.abc import Callable
from typing import Any

import django_tables2 as tables

from trials.web.common.base_tables import FIGURE
from trials.web.common.markup import ago


class Shown(tables.Column):
    def __init__(self, show: Callable[[Any], str], verbose_name: str | None = None, **options: Any) -> None:
        super().__init__(verbose_name, **{"attrs": FIGURE} | options)
        self.show = show

    def render(self, value: Any) -> str:
        return self.show(value)

    def value(self, value: Any) -> Any:
        return value


class FromRecord(Shown):
    """Its cell is drawn from the whole record, for example because it holds a link."""

    def __init__(self, show: Callable[[Any], str], verbose_name: str | None = None, **options: Any) -> None:
        super().__init__(show, verbose_name, **{"attrs": {}} | options)

    def render(self, record: Any) -> str:
        return self.show(record)


class When(Shown):
    def __init__(self, verbose_name: str, **options: Any) -> None:
        super().__init__(ago, verbose_name, **{"initial_sort_descending": True} | options)


class ExportOnly(tables.Column):
    def __init__(self, accessor: str | None = None) -> None:
        super().__init__(accessor=accessor, visible=False, orderable=False)
