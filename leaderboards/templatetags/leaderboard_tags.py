import re
from collections.abc import Sequence
from typing import Any

from django import template
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from leaderboards.analysis import wording
from leaderboards.analysis.comparing import Side
from leaderboards.analysis.results import load
from leaderboards.analysis.scope import Scope
from leaderboards.analysis.standings import Board, Row
from leaderboards.analysis.verdicts import verdict
from leaderboards.reports.html import cells
from leaderboards.reports.html.links import ERRORS, Links
from trials.models import Job

_CLOSING_FIGURES = re.compile(r" (\([^()]*95% interval[^()]*\)\.)$")

register = template.Library()
for _filter in (
    wording.percent,
    wording.points,
    wording.total_cost,
    wording.gap,
    wording.partial_mark,
    wording.set_aside,
    cells.interval,
):
    register.filter(_filter)


@register.filter
def naming(sentence: str, named: Sequence[Row | Side]) -> str:
    """The sentence with the entries' names in bold, and its closing figures set apart."""
    names = sorted((str(one.entry) for one in named), key=len, reverse=True)
    if not names:
        return sentence
    figures = SafeString()
    if closing := _CLOSING_FIGURES.search(sentence):
        sentence = sentence[: closing.start()]
        figures = format_html(' <span class="aside">{}</span>', closing[1])
    parts = re.split(rf"(?<!\S)({'|'.join(map(re.escape, names))})(?!\S)", sentence)
    return (
        format_html_join(
            "", "{}", ([format_html("<b>{}</b>", part) if at % 2 else part] for at, part in enumerate(parts))
        )
        + figures
    )


@register.inclusion_tag("leaderboards/job_standings.html")
def job_standings(job: Job) -> dict[str, Any]:
    links = Links(Scope(jobs=[job]))
    standings = Board(load(links.scope)).overall
    return {
        "standings": standings,
        "rows": [(row, links.trials(row.entry.pk), links.trials(row.entry.pk, **ERRORS)) for row in standings.rows],
        "verdict": verdict(standings),
        "unfinished": any(row.unfinished for row in standings.rows),
        "priced": any(row.cost.known for row in standings.rows),
        "leaderboard_address": links.page("leaderboard"),
        "compare_address": links.page("compare"),
        "download_address": links.page("export", "leaderboard"),
    }
