"""One HTML file that holds its own styles, charts and data, and asks nothing of any server."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from django.contrib.staticfiles import finders
from django.template.loader import render_to_string
from django.utils import timezone

from leaderboards.analysis.standings import Board
from leaderboards.reports.html import clusters, overview

_STYLES = ("evalsite/site.css", "leaderboards/leaderboard.css")
_SCRIPTS = ("plotly/plotly.min.js", "leaderboards/charts.js")


def report(boards: Sequence[Board], by: str, k: int | None) -> Iterator[str]:
    sections = [section(board, by, k or board.overall.usual_k) for board in boards]
    context = {
        "boards": sections,
        "sections": [render_to_string("leaderboards/report_board.html", section) for section in sections],
        "written_at": timezone.now(),
        "styles": map(_static, _STYLES),
        "scripts": map(_static, _SCRIPTS),
    }
    yield render_to_string("leaderboards/report.html", context)


def section(board: Board, by: str, k: int) -> dict[str, Any]:
    views = []
    for clustering in [by] if by else [label for label in overview.labelled(board) if label != "tag"]:
        shown = clusters.linked(board, clustering, clusters.listed(board, clustering), None)
        heat = clusters.heat_map(board, clustering, shown, "score", k)
        views.append((heat, clusters.ClusterTable(board, clustering, shown, k)))
    return overview.verdict(board) | overview.overall(board, k, None) | {"scope": board.results.scope, "views": views}


def _static(name: str) -> str:
    return Path(str(finders.find(name))).read_text(encoding="utf-8")
