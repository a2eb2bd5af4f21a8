"""Clusters of tasks side by side: a heat map of every entry, and a table of who leads in each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from html import escape
from itertools import islice
from statistics import fmean

import numpy as np
from django.utils.html import format_html
from django.utils.safestring import SafeString, mark_safe

from leaderboards.analysis import wording
from leaderboards.analysis.scope import clusters
from leaderboards.analysis.standings import Board, Row, Standings
from leaderboards.exports.sheets import Sheet, tidy
from leaderboards.reports.html import cells
from leaderboards.reports.html.links import ERRORS, Links
from leaderboards.reports.html.tables import Record, WideTable, column
from trials.core import figures
from trials.core.statistics import stats
from trials.core.statistics.stats import Floats

_SHADES = 10
_REAL = "Yes"
_AS_SCORED = "Only as scored"


@dataclass(frozen=True)
class Cluster:
    name: str
    positions: list[int]
    links: Links | None
    address: str  # its own leaderboard, or a task's page

    @cached_property
    def entry_link(self) -> str:
        """Escaped, and complete but for the entry's id."""
        return escape(self.links.entry_trials) if self.links else ""


def listed(board: Board, by: str) -> list[tuple[str, list[int]]]:
    return list(clusters(board.results.tasks, by).items())


def linked(board: Board, by: str, members: Sequence[tuple[str, list[int]]], links: Links | None) -> list[Cluster]:
    found = []
    for name, positions in members:
        tasks = [board.results.tasks[position] for position in positions]
        own = links.within(by, name, tasks) if links else None
        address = (
            (links.page("task", tasks[0].id) if by == "task" else own.page("leaderboard")) if links and own else ""
        )
        found.append(Cluster(name, positions, own, address))
    return found


@dataclass(frozen=True)
class HeatMap:
    by: str
    show: str
    clusters: list[Cluster]
    rows: list[tuple[Row, SafeString]]


def heat_map(board: Board, by: str, shown: list[Cluster], show: str, k: int, most: int | None = None) -> HeatMap:
    """Of the `most` best entries, or of all."""
    results = board.results
    counted, finished = results.counted(board.exclude_errors), results.counted(False)
    columns = []
    for cluster in shown:
        at = cluster.positions
        errors, tried = results["errors"][:, at].sum(axis=1), np.count_nonzero(finished[:, at], axis=1)
        if show == "errors":
            values = stats.ratio(errors, finished[:, at].sum(axis=1))
        else:
            values = _figure(results["passed"][:, at], counted[:, at], show, k)
        columns.append(list(zip(values.tolist(), errors.astype(int).tolist(), tried.tolist(), strict=True)))

    # Thousands of cells: the template engine would take most of the page's time.
    rows = [
        (
            row,
            mark_safe("".join(_cell(row, one, *cell[row.position]) for one, cell in zip(shown, columns, strict=True))),
        )
        for row in board.overall.rows[:most]
    ]
    return HeatMap(by, show, shown, rows)


def _figure(passed: Floats, counted: Floats, show: str, k: int) -> Floats:
    if show == "score":
        return stats.task_mean(stats.ratio(passed, counted))
    blank = np.full(len(passed), np.nan)
    any_of, all_of = next(islice(stats.pass_curves(passed, counted), k - 1, None), (blank, blank))
    return any_of if show == "any" else all_of


def _cell(row: Row, cluster: Cluster, value: float, errors: int, tried: int) -> str:
    blank = math.isnan(value)
    text = figures.UNKNOWN if blank else wording.whole_percent(value)
    classes = "" if blank else f"shade-{round(value * _SHADES)}"
    notes = [] if blank else [wording.percent(value)]
    if errors:
        classes += " with-errors"
        notes.append(figures.counted(errors, "error"))
    if 0 < tried < len(cluster.positions):
        text = f"({text})"
        notes.append(f"only {tried} of {len(cluster.positions)} tasks")
    if cluster.links and tried:
        text = f'<a href="{cluster.entry_link}{row.entry.pk}">{text}</a>'
    return f'<td class="{classes}" title="{", ".join(notes)}">{text}</td>'


class ClusterTable(WideTable):
    cluster = column("name")
    tasks = column()
    mean = column(title="All entries")
    errors = column()
    leader = column("name")
    score = column()
    interval = column("", "95% interval")
    any_of = column()
    all_of = column()
    lead = column("nowrap", "Is the lead real?")

    class Meta:
        attrs = {"class": "standings", "id": "clusters"}
        orderable = False

    def __init__(self, board: Board, by: str, shown: list[Cluster], k: int) -> None:
        hidden = ["tasks", "interval", "lead"] if by == "task" else []
        if k == 1:
            hidden.append("all_of")
        super().__init__(
            [_summary(one, board.standings(one.name, one.positions), k, "lead" not in hidden) for one in shown],
            exclude=hidden,
        )
        self.linked = any(cluster.links for cluster in shown)
        for name, title in {"cluster": by.capitalize(), "any_of": f"pass@{k}", "all_of": f"pass^{k}"}.items():
            if name not in hidden:
                self.columns[name].column.verbose_name = title

    @property
    def export_field(self) -> str:
        return "leaders-export" if self.linked else ""


def _summary(cluster: Cluster, standings: Standings, k: int, with_lead: bool) -> Record:
    def trials(entry: int | None = None, **filters: object) -> str:
        return cluster.links.trials(entry, **filters) if cluster.links else ""

    record: Record = dict.fromkeys(("mean", "leader", "score", "interval", "any_of", "all_of", "lead"), figures.UNKNOWN)
    record |= {
        "cluster": cells.link(cluster.name, cluster.address, ""),
        "tasks": f"{len(cluster.positions):,}",
        "errors": cells.errors(sum(row.errors for row in standings.rows), trials(**ERRORS)),
    }
    if not standings.contestants:
        return record
    leader, scores = standings.contestants[0], [row.value or 0 for row in standings.contestants]
    level = sum(scores[0] - score < stats.TOLERANCE for score in scores[1:])
    name = format_html('{} <span class="muted nowrap">{}</span>', leader.entry, f"and {level} more" if level else "")
    own = trials(leader.entry.pk)
    return record | {
        "mean": cells.link(wording.percent(fmean(scores)), trials()),
        "leader": name if leader.value else cells.link("Nobody passes", "", "muted"),
        "score": cells.link(wording.percent(leader.value), own, "figure score"),
        "interval": cells.interval(leader),
        "any_of": cells.link(wording.percent(leader.pass_at(k)), own),
        "all_of": cells.link(wording.percent(leader.pass_all(k)), own),
        "lead": _lead_cell(standings, trials(**ERRORS)) if with_lead else figures.UNKNOWN,
    }


def _lead_cell(standings: Standings, errors_address: str) -> SafeString:
    words = _lead(standings)
    if words == _REAL:
        return cells.link(words, "", "badge passed")
    if words == _AS_SCORED:
        return cells.link(words, errors_address if any(row.errors for row in standings.field) else "", "badge error")
    return cells.link(words or figures.UNKNOWN, "", "muted")


def _lead(standings: Standings) -> str:
    ranked = standings.ranked
    if not ranked or not ranked[0].value or len(standings.field) < 2:
        return ""
    if ranked[0].rank_worst == 1:
        return _REAL
    if ranked[0].rank_worst_as_scored == 1:
        return _AS_SCORED
    contenders = sum(row.rank_best == 1 for row in ranked)
    return f"No: {contenders} could be first" if contenders > 1 else "Too close to call"


def leaders_sheet(board: Board, by: str, k: int) -> Sheet:
    """The `ClusterTable` of all clusters, with its figures as numbers."""

    def line(standings: Standings) -> list[object]:
        known = [standings.cluster, standings.task_count, sum(row.errors for row in standings.rows)]
        if not standings.contestants:
            return known + [None] * (len(header) - len(known))
        first, scores = standings.contestants[0], [row.value or 0 for row in standings.contestants]
        leaders = [
            str(row.entry) for row in standings.contestants if row.value and scores[0] - row.value < stats.TOLERANCE
        ]
        best = first.value, first.ci_low, first.ci_high, first.pass_at(k), first.pass_all(k)
        return tidy([*known, fmean(scores), "; ".join(leaders), *best, _lead(standings)])

    header = [by, "tasks", "errors", "mean", "leader", "score", "ci_low", "ci_high", f"pass@{k}", f"pass^{k}", "lead"]
    return Sheet(header, map(line, board.by(by)))
