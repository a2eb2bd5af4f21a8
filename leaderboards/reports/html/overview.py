"""What the leaderboard page and the report both show."""

from typing import Any

from leaderboards.analysis import verdicts, wording
from leaderboards.analysis.scope import LABELS, UNLABELLED
from leaderboards.analysis.standings import Board
from leaderboards.reports.html.charts import chart_data
from leaderboards.reports.html.links import Links
from leaderboards.reports.html.tables import StandingsTable


def verdict(board: Board) -> dict[str, Any]:
    standings = board.overall
    errors = sum(row.errors for row in standings.rows)
    stopped = sum(row.stopped for row in standings.rows)
    other_way = Board(board.results, not board.exclude_errors)
    ranked = standings.ranked
    return {
        "standings": standings,
        "verdict": verdicts.verdict(standings),
        "left_out_note": wording.left_out_note(board.results),
        "contenders": sum(row.rank_best == 1 for row in ranked) if len(ranked) > 2 else 0,
        "errors_note": wording.errors_note(standings, other_way.overall) if errors else "",
        "hopeful": wording.best_hope(standings),
        "error_count": errors,
        "stopped_count": stopped,
        "rerun_count": errors - stopped,
        "trial_count": sum(row.trials for row in standings.rows),
        "unfinished_count": sum(row.unfinished for row in standings.rows),
    }


def overall(board: Board, k: int, links: Links | None) -> dict[str, Any]:
    return {"table": StandingsTable(board.overall, k, links), "charts": chart_data(board, links)}


def labelled(board: Board) -> list[str]:
    """The kinds of label that any of the tasks has. Where they come from several datasets, that is the first."""
    labels = [by for by in LABELS if any(task.clusters(by) != [UNLABELLED] for task in board.results.tasks)]
    return ["dataset", *labels] if board.results.spans_datasets else labels
