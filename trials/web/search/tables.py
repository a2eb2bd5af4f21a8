"""What a search found: lines of one attempt, or the attempts of many trials."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any
from urllib.parse import urlencode

import django_tables2 as tables
from django.urls import reverse
from django.utils.html import format_html

from trials.models import Attempt
from trials.web.common.base_tables import FIGURE, BaseTable
from trials.web.common.columns import ExportOnly, Shown, outcome_label
from trials.web.search import searching
from trials.web.search.searching import Hit

MAX_HITS = 1_000
_LINE = {"td": {"class": "mono found"}}


class HitTable(BaseTable):
    csv_name = "matches"

    where = tables.Column(empty_values=(), exclude_from_export=True, attrs={"cell": {"class": "tick nowrap"}})
    step = ExportOnly()
    log_offset = ExportOnly()
    line = tables.Column(attrs=_LINE)

    class Meta:
        orderable = False
        empty_text = "This text is not in the log, the trajectory or the test results."

    def __init__(self, attempt: Attempt, text: str, **options: Any) -> None:
        super().__init__(list(islice(searching.hits(attempt, text), MAX_HITS)), **options)
        self.attempt = attempt

    def render_where(self, record: Hit) -> str:
        here = f"?attempt={self.attempt.number}"
        if record.grading == "regrade":
            return format_html('<a href="{}">Regrade</a>', reverse("attempt-gradings", args=[self.attempt.pk]))
        if record.grading == "tests":
            return format_html('<a href="{}&amp;tab=tests">Tests</a>', here)
        if record.step is None:
            return format_html('<a href="{}&amp;tab=log&amp;at={}">Log</a>', here, record.log_offset)
        return format_html('<a href="{0}&amp;tab=trajectory&amp;step={1}#step-{1}">Step {1}</a>', here, record.step)

    def render_line(self, record: Hit) -> str:
        return record.marked

    def value_line(self, value: str) -> str:
        return value


@dataclass(frozen=True)
class Found:
    """An attempt that holds the text."""

    attempt: Attempt
    text: str
    first: Hit
    count: int

    @classmethod
    def within(cls, attempt: Attempt, text: str) -> Iterator["Found"]:
        if hits := list(islice(searching.hits(attempt, text), MAX_HITS)):
            yield cls(attempt, text, hits[0], len(hits))

    @property
    def address(self) -> str:
        query = urlencode({"attempt": self.attempt.number, "tab": "search", "text": self.text})
        return f"{reverse('trial', args=[self.attempt.trial_id])}?{query}"


class FoundTable(BaseTable):
    csv_name = "matches"

    trial = ExportOnly("attempt__trial_id")
    outcome = Shown(outcome_label, "Outcome", accessor="attempt__outcome", attrs={})
    task = tables.Column(
        "Task", "attempt__trial__task__name", linkify=lambda record: record.address, attrs={"td": {"class": "name"}}
    )
    entry = tables.Column("Entry", "attempt__trial__entry", attrs={"cell": {"class": "minor name"}})
    repeat = tables.Column("Repeat", "attempt__trial__repeat", attrs={"cell": {"class": "minor num"}})
    attempt = tables.Column("Attempt", "attempt__number", attrs={"cell": {"class": "minor num"}})
    lines = Shown(lambda count: f"{count:,}{'+' * (count == MAX_HITS)}", "Lines", accessor="count", attrs=FIGURE)
    first_line = tables.Column("First of them", "first__line", attrs=_LINE)

    class Meta:
        orderable = False
        empty_text = "None of the attempts that were searched holds this text."

    def render_first_line(self, record: Found) -> str:
        return record.first.marked

    def value_first_line(self, value: str) -> str:
        return value
