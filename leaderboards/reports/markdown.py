"""Markdown in which names stay text."""

import re
from collections.abc import Iterable, Iterator, Sequence

from leaderboards.analysis import wording
from leaderboards.analysis.standings import Board, Standings
from leaderboards.analysis.verdicts import verdict
from leaderboards.reports.terminal import printable
from trials.core import figures

# GitHub also makes links of bare addresses, mentions and references.
_SPECIAL = re.compile(r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def text(value: object) -> str:
    return _SPECIAL.sub(r"\\\g<0>", printable("" if value is None else str(value)))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    yield f"| {' | '.join(header)} |\n|{'---|' * len(header)}\n"
    for row in rows:
        yield f"| {' | '.join(map(text, row))} |\n"


def by_dataset(board: Board) -> str:
    """Each entry's score on each dataset of a job that has several."""
    if not board.results.spans_datasets:
        return ""
    rows = (
        [standings.cluster, row.entry, row.tasks, wording.percent(row.value), row.passed, row.failed, row.errors]
        for standings in board.by("dataset")
        for row in standings.rows
    )
    return f"\n{''.join(table(['Dataset', 'Entry', 'Tasks', 'Score', 'Passed', 'Failed', 'Errors'], rows))}"


def summary(standings: Standings, k: int) -> str:
    header = ["Rank", "Rank range", "Entry", "Score", "95% interval", f"pass@{k}", f"pass^{k}"]
    header += ["Trials", "Errors", "Could reach", "Cost"]
    rows = [
        [
            row.rank or figures.UNKNOWN,
            ", ".join(filter(None, [wording.rank_range(row), wording.rank_range_as_scored(row)])),
            "; ".join([str(row.entry), *wording.marks(row)]),
            wording.percent(row.value),
            wording.interval(row),
            wording.percent(row.pass_at(k)),
            wording.percent(row.pass_all(k)),
            f"{row.trials} (+{row.unfinished} unfinished)" if row.unfinished else row.trials,
            row.errors,
            wording.percent(row.score_max if row.errors else None),
            wording.total_cost(row.cost),
        ]
        for row in standings.rows
    ]
    errors = "are left out" if standings.exclude_errors else "count as not passed"
    notes = [
        f"{figures.counted(standings.task_count, 'task')}.",
        "" if standings.cluster else text(wording.left_out_note(standings.results)),
        f"Errors are trials that could not be judged; they {errors}.",
    ]
    return f"{text(verdict(standings))}\n\n{''.join(table(header, rows))}\n{' '.join(filter(None, notes))}\n"
