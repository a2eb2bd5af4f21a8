"""The tables of a comparison."""

import math

from django.utils.html import format_html
from django.utils.safestring import SafeString

from leaderboards.analysis import wording
from leaderboards.analysis.comparing import Comparison, Counts, Side, TaskPair
from leaderboards.analysis.scope import TaskInfo
from leaderboards.reports.html import cells
from leaderboards.reports.html.links import ERRORS, Links
from leaderboards.reports.html.tables import Record, column
from trials.core import figures
from trials.web.common.base_tables import BaseTable


class PairTable(BaseTable):
    task = column("name", accessor="task__name")
    a = column(title="A passes", order_by="a__rate")
    b = column(title="B passes", order_by="b__rate")
    gap = column("num minor", "A − B")
    a_trials = column(accessor="a__counted", visible=False)
    a_errors = column(accessor="a__errors", visible=False)
    b_trials = column(accessor="b__counted", visible=False)
    b_errors = column(accessor="b__errors", visible=False)
    trajectories = column(title="Trajectories", accessor="task__id", orderable=False, exclude_from_export=True)

    def __init__(
        self, name: str, comparison: Comparison, pairs: list[TaskPair], links: Links, sides: dict[str, object]
    ) -> None:
        super().__init__(pairs, prefix=f"{name}-", empty_text="No tasks.")
        self.csv_name, self.comparison, self.links, self.sides = name, comparison, links, sides

    def render_task(self, value: str, record: TaskPair) -> SafeString:
        return cells.link(value, self.links.page("task", record.task.id), "figure")

    def render_a(self, value: Counts, record: TaskPair) -> SafeString:
        return _passes(value, self.comparison.a, record.task)

    def render_b(self, value: Counts, record: TaskPair) -> SafeString:
        return _passes(value, self.comparison.b, record.task)

    def value_a(self, value: Counts) -> int:
        return value.passed

    value_b = value_a

    def render_gap(self, value: float) -> str:
        return wording.points(value)

    def value_gap(self, value: float) -> float:
        return round(value, 12)

    def render_trajectories(self, record: TaskPair) -> SafeString:
        return cells.link("Side by side", self.links.page("side-by-side", record.task.id, **self.sides), "")


def _passes(counts: Counts, side: Side, task: TaskInfo) -> SafeString:
    links = Links(side.results.scope).within("task", task.name, [task])
    passes = cells.link(f"{counts.passed}/{counts.counted}", links.trials(side.entry.pk))
    if not counts.errors:
        return passes
    address = links.trials(side.entry.pk, **ERRORS)
    return format_html("{} {}", cells.link(figures.counted(counts.errors, "error"), address, "badge error"), passes)


class SharedTable(BaseTable):
    """Each entry that two jobs both have, against itself."""

    entry = column("name")
    a = column(title="A")
    b = column(title="B")
    gap = column(title="A − B")
    ci_low = column(visible=False)
    ci_high = column(visible=False)
    significant = column("nowrap", "Is it real?")
    significant_as_scored = column(visible=False)

    csv_name = "shared-entries"

    def __init__(self, comparisons: list[Comparison], links: Links, sides: dict[str, object]) -> None:
        records = []
        for comparison in comparisons:
            entry, difference = comparison.a.entry, comparison.difference
            records.append(
                {
                    "entry": cells.link(entry, links.page("compare", **sides | {"a": entry.pk, "b": entry.pk}), ""),
                    **dict(
                        zip(("a", "b", "ci_low", "ci_high"), (*comparison.scores, *difference.interval), strict=True)
                    ),
                    "gap": None if math.isnan(difference.mean) else difference.mean,
                    "significant": comparison.holds,
                    "significant_as_scored": difference.significant,
                    "difference": difference,
                }
            )
        super().__init__(records, prefix="shared-", orderable=False)

    def render_a(self, value: float | None) -> str:
        return wording.percent(value)

    def render_gap(self, value: float | None, record: Record) -> str:
        return "No task in common" if value is None else wording.gap(record["difference"])

    def render_significant(self, value: bool, record: Record) -> str:
        if value:
            return "Yes"
        return "Only as scored" if record["significant_as_scored"] else "Too close to call"

    def value_a(self, value: object) -> object:
        return value

    render_b = render_a
    value_b = value_gap = value_significant = value_a
