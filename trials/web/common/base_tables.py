"""Every table keeps its order and page in the URL, and can be downloaded with `?export=csv`.

    return table_page(request, "jobs/jobs.html", {"table": JobTable(Job.objects.all())})

The template says `{% render_table table %}`. Several tables on one page each need a `prefix`.
"""

from collections.abc import Iterable
from html import unescape
from typing import Any, TypeVar

import django_tables2 as tables
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponseBase, StreamingHttpResponse
from django.template.response import TemplateResponse
from django.utils.html import strip_tags
from django.utils.safestring import SafeString
from django_tables2.rows import BoundRow

from trials.web.common.downloads import csv_download

# These are values for a column's `attrs`. Figures align right, and a minor column is left out on a phone.
FIGURE = {"cell": {"class": "num"}}
MINOR = {"cell": {"class": "minor"}}
MINOR_FIGURE = {"cell": {"class": "num minor"}}
NAME = {"cell": {"class": "name"}}


class BaseTable(tables.Table):
    """A CSV cell holds the column's value, or else the text that it shows. Hidden columns are exported too."""

    csv_name = "table"

    @property
    def export_field(self) -> str:
        return f"{self.prefix}export"


Table = TypeVar("Table", bound=BaseTable)


def table_page(
    request: HttpRequest, template: str, context: dict[str, Any], per_page: int | None = 50, status: int = 200
) -> HttpResponseBase:
    """Renders a page with one page of each table in its context, or sends one of those tables as CSV."""
    shown = [value for value in context.values() if isinstance(value, BaseTable)]
    if status == 200 and (export := csv_export(request, *shown)):
        return export
    for table in shown:
        paged(request, table, per_page)
    return TemplateResponse(request, template, context, status=status)


def paged(request: HttpRequest, table: Table, per_page: int | None = 50) -> Table:
    tables.RequestConfig(request, paginate=False).configure(table)
    if per_page:
        table.paginate(per_page=per_page)
        table.page = table.paginator.get_page(request.GET.get(table.prefixed_page_field))
    return table


def csv_export(request: HttpRequest, *candidates: BaseTable) -> StreamingHttpResponse | None:
    """Sends all rows of the table that the request asks for, sorted as on the page. Otherwise returns None."""
    for table in candidates:
        if request.GET.get(table.export_field) == "csv":
            paged(request, table, per_page=None)
            records = table.data.data
            return csv_of(request, table, records.iterator(2000) if isinstance(records, QuerySet) else records)
    return None


def csv_of(request: HttpRequest, table: BaseTable, records: Iterable[Any]) -> StreamingHttpResponse:
    names = [column.name for column in table.columns.iterall() if not column.column.exclude_from_export]
    rows = (BoundRow(record, table) for record in records)
    cells = ([_plain(row.get_cell_value(name)) for name in names] for row in rows)
    return csv_download(request, f"{table.csv_name}.csv", names, cells)


def _plain(cell: Any) -> object:
    return unescape(strip_tags(cell)).strip() if isinstance(cell, SafeString) else cell
