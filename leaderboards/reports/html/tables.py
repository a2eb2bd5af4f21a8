"""The standings as a table."""

from collections.abc import Callable
from inspect import signature
from typing import Any

import django_tables2 as tables
from django.utils.html import format_html
from django.utils.safestring import SafeString

from leaderboards.analysis import wording
from leaderboards.analysis.standings import Row, Standings, Sum
from leaderboards.reports.html import cells
from leaderboards.reports.html.glossary import explanations
from leaderboards.reports.html.links import ERRORS, Links
from trials.core import figures
from trials.core.outcomes import JUDGED, UNFINISHED, Outcome, Reason
from trials.web.common.base_tables import BaseTable

Record = dict[str, Any]


def column(style: str = "num", title: str | None = None, **options: Any) -> tables.Column:
    """A column that renders blanks itself, and sorts figures largest first."""
    options.setdefault("initial_sort_descending", "num" in style)
    return tables.Column(title, empty_values=(), attrs={"cell": {"class": style}}, **options)


class WideTable(BaseTable):
    """For records that have a key for each column. django-tables2 would inspect a renderer anew for every cell."""

    @property
    def paginated_rows(self) -> list[Record]:
        columns = [({"attrs": column.attrs}, self._renderer(column.name)) for column in self.columns]
        return [
            {"items": [(column, render(row.record)) for column, render in columns]} for row in super().paginated_rows
        ]

    def _renderer(self, name: str) -> Callable[[Record], object]:
        render: Callable[..., object] = getattr(self, f"render_{name}", lambda value: value)
        if "record" in signature(render).parameters:
            return lambda record: render(record[name], record)
        return lambda record: render(record[name])


class StandingsTable(WideTable):
    rank = column("num place", order_by="place", initial_sort_descending=False)
    entry = column("name", "Entry", order_by="name")
    score = column()
    interval = column("", order_by="score", initial_sort_descending=True)
    could_be = column("num minor", order_by="place", initial_sort_descending=False)
    errors = column()
    could_reach = column()
    any_of = column()
    all_of = column()
    trials = column()
    server_errors = column()
    suspects = column()
    cost = column()
    tokens = column()
    seconds = column()
    compare = column("num", cells.link("Compare", "", "visually-hidden"), orderable=False)

    class Meta:
        attrs = {"class": "standings", "id": "standings"}

    def __init__(self, standings: Standings, k: int, links: Links | None) -> None:
        self.standings, self.links = standings, links
        rows = standings.rows
        wanted = {
            "could_be": standings.ranked and len(standings.field) > 1,
            "all_of": k > 1,
            "could_reach": any(row.errors for row in rows),
            "server_errors": any(row.server_errors for row in rows),
            "suspects": any(row.suspects for row in rows),
            "cost": any(row.cost.known for row in rows),
            "tokens": any(row.tokens.known for row in rows),
            "seconds": any(row.seconds.known for row in rows),
            "compare": links and len(rows) > 1,
        }
        hidden = [name for name, shown in wanted.items() if not shown]
        records = [_record(place, row, k) for place, row in enumerate(rows)]
        super().__init__(records, exclude=hidden, orderable=bool(links))
        self.glossary = {
            name: words for name, words in explanations(k, standings.exclude_errors).items() if name not in hidden
        }
        for name, words in self.glossary.items():
            self.columns[name].column.verbose_name = format_html('<span title="{1}">{0}</span>', *words)

    @property
    def export_field(self) -> str:
        return "export" if self.links else ""

    def render_rank(self, value: int | None) -> object:
        return value or figures.UNKNOWN

    def render_entry(self, value: Row) -> SafeString:
        return cells.entry_name(value, self.links)

    def render_score(self, value: float | None, record: Record) -> SafeString:
        return cells.link(wording.percent(value), self._counted(record), "figure score")

    def render_interval(self, value: Row) -> SafeString:
        return cells.interval(value)

    def render_could_be(self, value: Row) -> str:
        if as_scored := wording.rank_range_as_scored(value):
            return format_html('{} <span class="as-scored">{}</span>', wording.rank_range(value), as_scored)
        return wording.rank_range(value)

    def render_any_of(self, value: float | None, record: Record) -> SafeString:
        return cells.link(wording.percent(value), self._counted(record))

    render_all_of = render_any_of

    def render_trials(self, value: int, record: Record) -> SafeString:
        row = record["entry"]
        finished = cells.link(f"{value:,}", self._trials(row, counted=1))
        if not row.unfinished:
            return finished
        left = cells.link(f"+{row.unfinished:,} to come", self._trials(row, outcome=UNFINISHED), "muted small")
        return format_html("{} {}", finished, left)

    def render_errors(self, value: int, record: Record) -> SafeString:
        return cells.errors(value, self._trials(record["entry"], **ERRORS))

    def render_could_reach(self, value: float | None, record: Record) -> SafeString:
        row = record["entry"]
        if not row.errors:
            return cells.link(figures.UNKNOWN, "", "muted")
        address = self._trials(row, **ERRORS)
        sentence = f"Could reach {wording.percent(value)} after {figures.counted(row.errors, 're-run')}"
        return format_html('<span title="{}">{}</span>', sentence, cells.link(wording.percent(value), address))

    def render_server_errors(self, value: float | None, record: Record) -> SafeString:
        address = self._trials(record["entry"], reason=Reason.SERVER_ERROR, outcome=Outcome.ERROR)
        return cells.link(wording.percent(value), address) if value else cells.link(wording.percent(value), "", "muted")

    def render_suspects(self, value: int, record: Record) -> SafeString:
        return cells.link(f"{value:,}", self._trials(record["entry"], suspect=1)) if value else cells.errors(0, "")

    def render_cost(self, value: float | None, record: Record) -> SafeString:
        cost = record["entry"].cost
        return self._mean(figures.money(value), figures.money(cost.total), cost, record)

    def render_tokens(self, value: float | None, record: Record) -> SafeString:
        tokens = record["entry"].tokens
        return self._mean(wording.compact(value), wording.compact(tokens.total), tokens, record)

    def render_seconds(self, value: float | None, record: Record) -> SafeString:
        seconds = record["entry"].seconds
        return self._mean(figures.duration(value), figures.duration(seconds.total), seconds, record)

    def render_compare(self, value: Row) -> SafeString:
        first, second = self.standings.rows[:2]
        other = second if value is first else value
        address = self.links.page("compare", a=first.entry.pk, b=other.entry.pk) if self.links else ""
        return cells.link("Compare", address, "small")

    def _mean(self, mean: str, total: str, figure: Sum, record: Record) -> SafeString:
        if not figure.known:
            return format_html('<span class="muted" title="Not recorded">{}</span>', figures.UNKNOWN)
        title = f"{total} over {figures.counted(figure.known, 'trial')}"
        if figure.incomplete:
            title = f"At least {total} in all: {figure.unknown:,} of the trials recorded none"
        shown = cells.link(mean, self._trials(record["entry"]))
        return format_html('<span title="{}" class="{}">{}</span>', title, "partly" * figure.incomplete, shown)

    def _counted(self, record: Record) -> str:
        if self.standings.exclude_errors:
            return self._trials(record["entry"], outcome=JUDGED)
        return self._trials(record["entry"], counted=1)

    def _trials(self, row: Row, **filters: object) -> str:
        return self.links.trials(row.entry.pk, **filters) if self.links else ""


def _record(place: int, row: Row, k: int) -> Record:
    return {
        "place": place,
        "rank": row.rank,
        "entry": row,
        "name": str(row.entry).casefold(),
        "score": row.value,
        **dict.fromkeys(("interval", "could_be", "compare"), row),
        "any_of": row.pass_at(k),
        "all_of": row.pass_all(k),
        "trials": row.trials,
        "errors": row.errors,
        "could_reach": row.score_max,
        "server_errors": row.server_error_rate,
        "suspects": row.suspects,
        "cost": row.cost.per_trial,
        "tokens": row.tokens.per_trial,
        "seconds": row.seconds.per_trial,
    }
