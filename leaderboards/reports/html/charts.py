"""The data of the leaderboard's charts. static/leaderboards/charts.js draws them."""

import math
from collections import defaultdict
from typing import Any

from leaderboards.analysis.standings import Board, Row
from leaderboards.analysis.tallies import ERROR_REASONS, FAILURE_REASONS
from leaderboards.reports.html.links import Links
from trials.core.outcomes import RULES, Outcome, Reason
from trials.core.statistics import stats

MOST_ENTRIES = 20  # in charts that give each entry a line or a bar


def chart_data(board: Board, links: Links | None) -> dict[str, Any]:
    rows = [row for row in board.overall.rows if row.value is not None]
    top = rows[:MOST_ENTRIES]
    return {
        "entries": [_entry(row, links) for row in rows],
        "shown": len(top),
        "curves": max((len([value for value in row.any_of if value is not None]) for row in top), default=0) > 1,
        "outcomes": _outcomes(board, top),
        "price": _price(rows),
        "history": _history(board, top, links),
    }


def _entry(row: Row, links: Links | None) -> dict[str, Any]:
    return {
        "name": f"{row.entry} (partial)" if row.partial else str(row.entry),
        "score": row.value,
        "low": row.ci_low,
        "high": row.ci_high,
        "reach": row.score_max if row.errors else None,
        "errors": row.errors,
        "trials": row.trials,
        "anyOf": row.any_of,
        "address": links.trials(row.entry.pk) if links else "",
    }


def _outcomes(board: Board, rows: list[Row]) -> list[dict[str, Any]]:
    def totals(column: str) -> list[int]:
        return [int(total) for total in board.results[column][[row.position for row in rows]].sum(axis=1)]

    failures = {reason: totals(reason) for reason in FAILURE_REASONS}
    plain = [row.failed - sum(others) for row, *others in zip(rows, *failures.values(), strict=True)]
    parts = [
        (Outcome.PASSED, Reason.NONE, "Passed", totals("passed")),
        (Outcome.FAILED, Reason.NONE, "Failed the tests", plain),
        *((Outcome.FAILED, reason, f"Failed: {_lower(RULES[reason].title)}", failures[reason]) for reason in failures),
        *((Outcome.ERROR, reason, f"Error: {_lower(RULES[reason].title)}", totals(reason)) for reason in ERROR_REASONS),
        (Outcome.CANCELLED, Reason.NONE, "Cancelled after its agent started", totals("stopped")),
    ]
    return [
        {"outcome": outcome, "reason": reason, "title": title, "counts": counts}
        for outcome, reason, title, counts in parts
        if any(counts)
    ]


def _lower(title: str) -> str:
    return title[0].lower() + title[1:]


def _price(rows: list[Row]) -> dict[str, Any] | None:
    """Dollars for a trial or, where no entry recorded any, tokens. A partial entry's score is not comparable."""
    for unit in ("cost", "tokens"):
        priced = {at: getattr(row, unit).per_trial for at, row in enumerate(rows) if row.rank}
        priced = {at: price for at, price in priced.items() if price is not None}
        if any(priced.values()):
            front = stats.pareto_front(list(priced.values()), [rows[at].value or 0 for at in priced])
            return {
                "unit": unit,
                "entries": list(priced),
                "prices": list(priced.values()),
                "unknown": [getattr(rows[at], unit).unknown for at in priced],
                "front": front,
            }
    return None


def _history(board: Board, rows: list[Row], links: Links | None) -> list[dict[str, Any]]:
    """Each job's own score, for the entries that ran in more than one with a known date."""
    scores, tasks = board.results.scores_by_run(board.exclude_errors)
    low, high = stats.interval(scores, tasks)
    points: dict[int, list[dict[str, Any]]] = defaultdict(list)
    for at, (entry, job) in enumerate(board.results.runs()):
        if job.launched_at and not math.isnan(scores[at]):
            figures = {"score": scores[at], "low": low[at], "high": high[at], "tasks": int(tasks[at])}
            when = {
                "job": job.name,
                "at": job.launched_at.isoformat(),
                "partial": int(tasks[at]) < len(board.results.tasks) or bool(job.missing_trials),
            }
            points[entry].append(figures | when | {"address": job.get_absolute_url() if links else ""})
    return [
        {"entry": at, "points": points[row.position]} for at, row in enumerate(rows) if len(points[row.position]) > 1
    ]
