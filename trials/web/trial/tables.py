"""The tables on a trial's page."""

from typing import Any
from urllib.parse import urlencode

import django_tables2 as tables
from django.template.defaultfilters import filesizeformat
from django.urls import reverse
from django.utils.html import format_html

from trials.core import figures
from trials.web.common.base_tables import FIGURE, MINOR, MINOR_FIGURE, BaseTable
from trials.web.common.columns import ExportOnly, FromRecord, Shown, When
from trials.web.common.markup import outcome_label

_AT_THE_END = {"th": FIGURE["cell"], "td": {"class": "end"}}


def _preformatted(text: str) -> str:
    return format_html('<pre class="evidence" tabindex="0">{}</pre>', text)


def _attempt_link(number: int) -> str:
    return format_html('<a href="?attempt={0}">Attempt {0}</a>', number)


def _http_status(status: int | None) -> str:
    return outcome_label("passed" if status and status < 400 else "error", str(status or "No answer"))


def _test_status(status: str) -> str:
    return outcome_label(status if status in ("passed", "failed") else "cancelled", status.capitalize())


def _change_badge(change: str) -> str:
    return format_html('<span class="badge change-{}">{}</span>', change, change.capitalize())


class AttemptTable(BaseTable):
    csv_name = "attempts"

    attempt = Shown(_attempt_link, "Attempt", accessor="number", attrs={"td": {"class": "nowrap"}})
    outcome = Shown(outcome_label, attrs={})
    reason = FromRecord(lambda attempt: attempt.rule.title)
    phase = tables.Column(attrs=MINOR)
    evidence = Shown(_preformatted, orderable=False, attrs=MINOR)
    reward = Shown(figures.reward, attrs=MINOR_FIGURE)
    cost_usd = Shown(figures.money, "Cost", attrs=MINOR_FIGURE)
    worker = tables.Column(attrs=MINOR)
    started_at = When("Started", attrs=MINOR_FIGURE)
    finished_at = ExportOnly()


class ModelCallTable(BaseTable):
    csv_name = "model-calls"

    call = tables.Column(attrs={"cell": {"class": "num tick"}})
    status = Shown(_http_status, attrs={}, empty_values=())
    seconds = Shown(figures.duration, "Time")
    started_at = Shown(lambda moment: moment[11:19], "Started (UTC)", attrs=MINOR_FIGURE)
    error = tables.Column(attrs={"td": {"class": "small evidence"}})

    class Meta:
        empty_text = "No model call is on record for this attempt."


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

    status = Shown(_test_status, attrs={})
    step = tables.Column()
    name = tables.Column("Test", attrs={"td": {"class": "mono name"}})
    message = Shown(_preformatted, attrs={}, orderable=False)


class ChangeTable(BaseTable):
    csv_name = "changes"

    change = Shown(_change_badge, attrs={"cell": {"class": "tick"}})
    path = tables.Column(attrs={"td": {"class": "mono found"}})

    class Meta:
        empty_text = "The agent changed no file."


def _file_preview_link(file: dict[str, Any]) -> str:
    query = urlencode({"attempt": file["attempt"].number, "tab": "files", "file": file["path"]})
    return str(file["path"]) if file["skipped"] else format_html('<a href="?{}">{}</a>', query, file["path"])


def _file_download_link(file: dict[str, Any]) -> str:
    address = reverse("attempt-file", args=[file["attempt"].pk], query={"path": file["path"]})
    return f"Not kept: {file['skipped']}" if file["skipped"] else format_html('<a href="{}">Download</a>', address)


class FileTable(BaseTable):
    csv_name = "files"

    path = FromRecord(_file_preview_link, "File", attrs={"td": {"class": "mono name"}})
    size = Shown(filesizeformat)
    skipped = FromRecord(_file_download_link, "Content", empty_values=(), orderable=False, attrs=_AT_THE_END)

    class Meta:
        empty_text = "This attempt kept no files."
