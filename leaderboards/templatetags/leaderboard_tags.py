import re
from collections.abc import Sequence
from typing import Any

from django import template
from django.utils.html import format_html, format_html_join

from leaderboards.analysis import wording
from leaderboards.analysis.conclusion import conclusion
from leaderboards.analysis.leaderboard import Leaderboard
from leaderboards.analysis.rows import Row
from leaderboards.analysis.scope import Scope
from leaderboards.reports.html import cells
from leaderboards.reports.html.links import ERRORS, Links
from trials.models import Job

_CLOSING_FIGURES = re.compile(r" (\([^()]*95% interval[^()]*\)\.)$")

register = template.Library()
for _filter in (wording.percent, wording.points, wording.total_cost, cells.interval):
    register.filter(_filter)


@register.filter
def with_bold_names(sentence: str, rows: Sequence[Row]) -> str:
    """Sets the entries' names in bold, and the figures that close the sentence in a smaller type."""
    if not (names := sorted((str(row.entry) for row in rows), key=len, reverse=True)):
        return sentence
    sentence, *closing = _CLOSING_FIGURES.split(sentence)
    parts = re.split(rf"(?<!\S)({'|'.join(map(re.escape, names))})(?!\S)", sentence)
    text = format_html_join("", "{}<b>{}</b>", zip(parts[::2], parts[1::2], strict=False))
    return format_html("{}{} {}", text, parts[-1], cells.link(closing[0], style="aside") if closing else "")


@register.inclusion_tag("leaderboards/job_leaderboard.html")
def job_leaderboard(job: Job) -> dict[str, Any]:
    board = Leaderboard.of(Scope(jobs=[job]))
    links = Links(board.scope)
    return {
        "rows": [(row, wording.badges(row), links.trials(row), links.trials(row, **ERRORS)) for row in board.rows],
        "conclusion": conclusion(board),
        "unfinished": board.total("unfinished"),
        "priced": board.total("cost_known"),
        "leaderboard_address": links.page("leaderboard"),
        "compare_address": links.page("compare"),
        "download_address": links.page("export", "leaderboard"),
    }
