"""The tables on a trial's page."""

from typing import Any
from urllib.parse import urlencode

import django_tables2 as tables
from django.template.defaultfilters import filesizeformat
from django.urls import reverse
from django.utils.html import format_html

from trials.core import figures
from trials.core.records import StoredFile
from trials.models import Attempt
from trials.web.common.base_tables import FIGURE, MINOR, MINOR_FIGURE, BaseTable
from trials.web.common.columns import ExportOnly, Shown, When, outcome_label

_TEST_LOOKS = {"passed": "passed", "failed": "failed"}


def _evidence(text: str) -> str:
    return format_html('<pre class="evidence" tabindex="0">{}</pre>', text)


class AttemptTable(BaseTable):
    csv_name = "attempts"

    attempt = Shown(
        "Attempt {}".format,
        "Attempt",
        accessor="number",
        attrs={"td": {"class": "nowrap"}},
        linkify=lambda value: f"?attempt={value}",
    )
    outcome = Shown(outcome_label, attrs={})
    reason = tables.Column()
    phase = tables.Column(attrs=MINOR)
    evidence = tables.Column(orderable=False, attrs=MINOR)
    reward = Shown(figures.reward, attrs=MINOR_FIGURE)
    cost_usd = Shown(figures.money, "Cost", attrs=MINOR_FIGURE)
    worker = tables.Column(attrs=MINOR)
    started_at = When("Started", attrs=MINOR_FIGURE)
    finished_at = ExportOnly()

    def render_reason(self, record: Attempt) -> str:
        return record.rule.title

    def render_evidence(self, value: str) -> str:
        return _evidence(value)

    def value_reason(self, value: str) -> str:
        return value

    value_evidence = value_reason


class ModelCallTable(BaseTable):
    csv_name = "model-calls"

    call = tables.Column(attrs={"cell": {"class": "num tick"}})
    status = tables.Column(empty_values=())
    seconds = Shown(figures.duration, "Time")
    started_at = Shown(lambda moment: moment[11:19], "Started (UTC)", attrs=MINOR_FIGURE)
    error = tables.Column(attrs={"td": {"class": "small evidence"}})

    class Meta:
        empty_text = "No model call is on record for this attempt."

    def render_status(self, value: int | None) -> str:
        return outcome_label("passed" if value and value < 400 else "error", str(value or "No answer"))

    def value_status(self, value: int | None) -> int | None:
        return value


class RewardTable(BaseTable):
    csv_name = "rewards"

    step = tables.Column()
    name = tables.Column("Reward")
    value = Shown(figures.reward)
    counted = Shown(lambda counted: "This one counted" if counted else "", "Counted", attrs={})

    class Meta:
        prefix = "rewards-"
        empty_text = "The tests gave no reward."


class TestTable(BaseTable):
    csv_name = "tests"

    status = Shown(lambda status: outcome_label(_TEST_LOOKS.get(status, "cancelled"), status.capitalize()), attrs={})
    step = tables.Column()
    name = tables.Column("Test", attrs={"td": {"class": "mono name"}})
    message = Shown(_evidence, attrs={}, orderable=False)


class ChangeTable(BaseTable):
    csv_name = "changes"

    change = Shown(
        lambda change: format_html('<span class="badge change-{}">{}</span>', change, change.capitalize()),
        attrs={"cell": {"class": "tick"}},
    )
    path = tables.Column(attrs={"td": {"class": "mono found"}})

    class Meta:
        empty_text = "The agent changed no file."


class FileTable(BaseTable):
    csv_name = "files"

    path = tables.Column("File", attrs={"td": {"class": "mono name"}})
    size = Shown(filesizeformat)
    skipped = tables.Column(
        "Content", empty_values=(), orderable=False, attrs={"th": FIGURE["cell"], "td": {"class": "end"}}
    )

    class Meta:
        empty_text = "This attempt kept no files."

    def __init__(self, attempt: Attempt, **options: Any) -> None:
        super().__init__(attempt.files, **options)
        self.attempt = attempt

    def render_path(self, record: StoredFile) -> str:
        if record["skipped"]:
            return record["path"]
        query = urlencode({"attempt": self.attempt.number, "tab": "files", "file": record["path"]})
        return format_html('<a href="?{}">{}</a>', query, record["path"])

    def render_skipped(self, record: StoredFile) -> str:
        if record["skipped"]:
            return f"Not kept: {record['skipped']}"
        address = reverse("attempt-file", args=[self.attempt.pk])
        return format_html('<a href="{}?{}">Download</a>', address, urlencode({"path": record["path"]}))

    def value_path(self, value: str) -> str:
        return value

    value_skipped = value_path
