"""The tables of jobs and trials."""

from functools import cached_property
from typing import Any

import django_tables2 as tables
from django.db.models import QuerySet
from django.urls import reverse
from django.utils.html import format_html, format_html_join

from trials.core import figures
from trials.jobs.status.progress import Progress, progress_of
from trials.models import Job, Trial
from trials.templatetags.trial_tags import progress_bar
from trials.web.common.base_tables import FIGURE, MINOR, MINOR_FIGURE, NAME, BaseTable
from trials.web.common.columns import ExportOnly, Shown, When, outcome_label, state_label


def _trials_link(count: int, query: str, look: str = "") -> str:
    words = outcome_label(look, f"{count:,}") if look else f"{count:,}"
    return format_html('<a href="{}?{}">{}</a>', reverse("trials"), query, words) if count else "0"


class OutcomeCount(tables.Column):
    """How many of a job's trials have one outcome."""

    def __init__(self, outcome: str, verbose_name: str, attrs: dict[str, Any]) -> None:
        super().__init__(verbose_name, empty_values=(), orderable=False, attrs=attrs)
        self.outcome = outcome

    def value(self, record: Job, table: "JobTable") -> int:
        return table.progress_of(record).counts[self.outcome]

    def render(self, record: Job, table: "JobTable") -> str:
        return _trials_link(self.value(record, table), f"job={record.pk}&outcome={self.outcome}", self.outcome)


class JobTable(BaseTable):
    csv_name = "jobs"

    name = tables.Column("Job", attrs=NAME)
    state = Shown(state_label, attrs={}, orderable=False)
    datasets = tables.Column("Dataset", empty_values=(), orderable=False, attrs=MINOR)
    progress = tables.Column(empty_values=(), orderable=False, exclude_from_export=True, attrs=MINOR)
    trials = tables.Column("Trials", empty_values=(), orderable=False, attrs=FIGURE)
    passed = OutcomeCount("passed", "Passed", MINOR_FIGURE)
    failed = OutcomeCount("failed", "Failed", MINOR_FIGURE)
    errors = OutcomeCount("error", "Errors", FIGURE)
    cost_usd = tables.Column("Cost", attrs=MINOR_FIGURE)
    created_at = When("Launched", accessor="launched_at", order_by="created_at", attrs=MINOR_FIGURE)
    finished_at = ExportOnly("ended_at")
    cost_is_lower_bound = ExportOnly()

    class Meta:
        empty_text = "No job matches."
        row_attrs = {"id": lambda record: f"job-{record.pk}"}

    def __init__(self, jobs: QuerySet[Job], **options: Any) -> None:
        super().__init__(jobs.defer("lock").prefetch_related("versions__dataset"), **options)

    @cached_property
    def _progress(self) -> dict[int, Progress]:
        return progress_of(row.record for row in self.paginated_rows)

    def progress_of(self, job: Job) -> Progress:
        return self._progress.get(job.pk) or Progress(job)

    def render_name(self, record: Job) -> str:
        badges = [("imported",)] * bool(record.imported_as) + [("hidden",)] * record.hidden
        marks = format_html_join("", ' <span class="badge">{}</span>', badges)
        return format_html('<a href="{}">{}</a>{}', record.get_absolute_url(), record.name, marks)

    def value_name(self, value: str) -> str:
        return value

    def render_datasets(self, record: Job) -> str:
        return ", ".join(dict.fromkeys(version.dataset.name for version in record.versions.all()))

    def render_progress(self, record: Job) -> str:
        return progress_bar(self.progress_of(record))

    def render_trials(self, record: Job) -> str:
        progress = self.progress_of(record)
        link = _trials_link(progress.planned, f"job={record.pk}")
        return link if progress.done == progress.planned else format_html("{} of {}", f"{progress.done:,}", link)

    def value_trials(self, record: Job) -> int:
        return self.progress_of(record).total

    def render_cost_usd(self, record: Job) -> str:
        return figures.job_cost(record)

    def value_cost_usd(self, value: float | None) -> float | None:
        return value


class TrialTable(BaseTable):
    csv_name = "trials"

    trial = ExportOnly("pk")
    outcome = Shown(outcome_label, attrs={}, linkify=lambda record: record.get_absolute_url())
    task = tables.Column("Task", accessor="task__name", linkify=lambda record: record.get_absolute_url(), attrs=NAME)
    entry = tables.Column(order_by=("entry__agent", "entry__model"), attrs=NAME)
    agent = ExportOnly("entry__agent")
    model = ExportOnly("entry__model")
    repeat = tables.Column(attrs=MINOR_FIGURE)
    reason = tables.Column(empty_values=(), attrs=MINOR)
    phase = ExportOnly()
    suspect = ExportOnly()
    reward = Shown(figures.reward, attrs=MINOR_FIGURE)
    attempts = ExportOnly("attempt_count")
    seconds = Shown(figures.duration, "Time", attrs=MINOR_FIGURE)
    input_tokens = ExportOnly()
    output_tokens = ExportOnly()
    cost_usd = Shown(figures.money, "Cost", attrs=MINOR_FIGURE)
    job = tables.Column(linkify=True, order_by="job__name", attrs={"cell": {"class": "minor clipped"}})
    started_at = ExportOnly()
    finished_at = When("Finished", attrs=MINOR_FIGURE)

    class Meta:
        empty_text = "No trial matches."
        row_attrs = {"id": lambda record: f"trial-{record.pk}"}

    def __init__(self, trials: QuerySet[Trial], **options: Any) -> None:
        rows = trials.select_related("task", "entry", "job").defer("task__spec", "job__lock").order_by("-job_id", "pk")
        super().__init__(rows, **options)

    def render_reason(self, record: Trial) -> str:
        words = record.rule.title if record.reason else ""
        if record.suspect:
            return format_html('{} <span class="badge error" title="{}">suspect</span>', words, record.suspect)
        return words

    def value_reason(self, value: str) -> str:
        return value


class _Tick(tables.Column):
    def __init__(self, name: str) -> None:
        header = format_html('<input type="checkbox" data-check-all="{}" aria-label="Select all on this page">', name)
        super().__init__(header, "pk", orderable=False, exclude_from_export=True, attrs={"cell": {"class": "tick"}})
        self.field_name = name

    def render(self, record: Trial) -> str:
        box = '<input type="checkbox" name="{}" value="{}" aria-label="Select {}">'
        return format_html(box, self.field_name, record.pk, record)


class ErrorTable(TrialTable):
    csv_name = "needs-rerun"

    select = _Tick("error")
    attempts = tables.Column("Attempts", accessor="attempt_count", attrs=MINOR_FIGURE)

    class Meta(TrialTable.Meta):
        sequence = ("select", "...")
        exclude = ("reward", "seconds", "suspect")


class SuspectTable(TrialTable):
    csv_name = "suspects"

    select = _Tick("suspect")
    suspect = tables.Column("Evidence", attrs={"td": {"class": "small evidence"}})
    reason = ExportOnly()

    class Meta(TrialTable.Meta):
        sequence = ("select", "...")
        exclude = ("reward", "seconds", "cost_usd")
        prefix = "suspects-"
