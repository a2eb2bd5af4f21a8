"""The tables of search results, which list the lines of one attempt or the attempts of many trials."""

from typing import Any

import django_tables2 as tables
from django.urls import reverse
from django.utils.html import format_html

from trials.web.common.base_tables import MINOR_FIGURE, NAME, BaseTable
from trials.web.common.columns import ExportOnly, FromRecord, Shown
from trials.web.common.markup import outcome_label
from trials.web.search.matching import MAX_HITS, Hit

_LINE = {"td": {"class": "mono found"}}


def _marked(hit: Hit) -> str:
    return format_html("{}<mark>{}</mark>{}", *hit.parts)


def _search_tab_url(record: dict[str, Any]) -> str:
    query = {"attempt": record["attempt"].number, "tab": "search", "text": record["text"]}
    return reverse("trial", args=[record["attempt"].trial_id], query=query)


class HitTable(BaseTable):
    csv_name = "matches"

    where = tables.Column(empty_values=(), exclude_from_export=True, attrs={"cell": {"class": "tick nowrap"}})
    step = ExportOnly()
    log_offset = ExportOnly()
    line = FromRecord(_marked, attrs=_LINE)

    class Meta:
        orderable = False
        empty_text = "This text is not in the log, the trajectory or the test results."

    def render_where(self, record: Hit) -> str:
        here = f"?attempt={record.attempt.number}"
        if record.grading == "regrade":
            return format_html('<a href="{}">Regrade</a>', reverse("attempt-gradings", args=[record.attempt.pk]))
        if record.grading == "tests":
            return format_html('<a href="{}&amp;tab=tests">Tests</a>', here)
        if record.step is None:
            return format_html('<a href="{}&amp;tab=log&amp;at={}">Log</a>', here, record.log_offset)
        return format_html('<a href="{0}&amp;tab=trajectory&amp;step={1}#step-{1}">Step {1}</a>', here, record.step)


class FoundTable(BaseTable):
    csv_name = "matches"

    trial = ExportOnly("attempt__trial_id")
    outcome = Shown(outcome_label, "Outcome", accessor="attempt__outcome", attrs={})
    task = tables.Column("Task", "attempt__trial__task__name", linkify=_search_tab_url, attrs=NAME)
    entry = tables.Column("Entry", "attempt__trial__entry", attrs={"cell": {"class": "minor name"}})
    repeat = tables.Column("Repeat", "attempt__trial__repeat", attrs=MINOR_FIGURE)
    attempt = tables.Column("Attempt", "attempt__number", attrs=MINOR_FIGURE)
    lines = Shown(lambda count: f"{count:,}+" if count == MAX_HITS else f"{count:,}", "Lines")
    first_line = FromRecord(lambda found: _marked(found["first"]), "First of them", accessor="first__line", attrs=_LINE)

    class Meta:
        orderable = False
        empty_text = "None of the attempts that were searched holds this text."
