"""The tables of regrades and snapshots."""

import django_tables2 as tables
from django.template.defaultfilters import filesizeformat
from django.urls import reverse
from django.utils.html import format_html

from trials.core import figures
from trials.core.outcomes import RULES, Reason
from trials.models import RegradedAttempt
from trials.regrading.planning import PlannedTask
from trials.web.common.base_tables import FIGURE, MINOR, MINOR_FIGURE, NAME, BaseTable
from trials.web.common.columns import FromRecord, Shown, When
from trials.web.common.markup import outcome_label


class PlanTable(BaseTable):
    csv_name = "regrade-plan"

    task = tables.Column(accessor="old__name", attrs=NAME)
    tests = tables.Column(accessor="new__pk", orderable=False)
    trials = tables.Column(accessor="attempts", orderable=False, empty_values=(), attrs=FIGURE)
    refusal = tables.Column("Can be regraded", empty_values=())

    def render_tests(self, record: PlannedTask) -> str:
        if record.new == record.old:
            return "The same"
        if not record.old.digest:
            return "Changed"
        return format_html('<a href="{}">Changed</a>', reverse("task-changes", args=[record.new.pk, record.old.pk]))

    def render_trials(self, record: PlannedTask) -> int:
        return len(record.attempts)

    def render_refusal(self, value: str) -> str:
        return format_html('<span class="badge error">No</span> {}', value) if value else "Yes"


def _note(regraded: RegradedAttempt) -> str:
    if reason := regraded.verdict["reason"]:
        return RULES[Reason(reason)].title
    return "Suspect" if regraded.outcome == "failed" and regraded.verdict["suspect"] else ""


class VerdictTable(BaseTable):
    csv_name = "regraded-trials"

    trial = tables.Column(
        accessor="attempt__trial_id", linkify=lambda record: reverse("attempt-gradings", args=[record.attempt_id])
    )
    task = tables.Column("Task", accessor="task__new__name", attrs=NAME)
    entry = tables.Column(accessor="attempt__trial__entry", order_by="attempt__trial__entry_id", attrs=MINOR)
    repeat = tables.Column(accessor="attempt__trial__repeat", attrs=MINOR_FIGURE)
    former_outcome = Shown(outcome_label, "Before", attrs={})
    outcome = Shown(outcome_label, "After", attrs={})
    former_reward = Shown(figures.reward, "Reward before", attrs=MINOR_FIGURE)
    reward = Shown(figures.reward, "Reward after", attrs=MINOR_FIGURE)
    reason = FromRecord(_note, "Note", accessor="verdict__reason", orderable=False, empty_values=(), attrs=MINOR)


class SnapshotTable(BaseTable):
    csv_name = "snapshots"

    job = tables.Column(
        accessor="job_name", linkify=lambda record: reverse("job-regrade", args=[record["job"]]), attrs=NAME
    )
    engine = tables.Column("Docker engine", attrs=MINOR)
    count = Shown(figures.whole, "Snapshots")
    bytes = Shown(filesizeformat, "Disk use")
    oldest = When("Oldest", attrs=MINOR_FIGURE)

    class Meta:
        empty_text = "No snapshot is kept."
