"""A job's result, for a terminal."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from leaderboards.analysis import wording
from leaderboards.analysis.results import load
from leaderboards.analysis.scope import Scope
from leaderboards.analysis.standings import Board, Standings
from leaderboards.analysis.verdicts import verdict
from trials.models import Job

_MAX_SUITES = 12


def printable(text: str) -> str:
    """One line, with nothing that a terminal would obey."""
    return "".join(character if character.isprintable() else " " for character in text)


def print_standings(job: Job, console: Console) -> None:
    board = Board(load(Scope(jobs=[job])))
    if board.results.spans_datasets:
        for standings in board.by("dataset"):
            console.print(_table(standings, standings.cluster))
    elif 1 < len(suites := list(board.by("suite"))) <= _MAX_SUITES:
        for standings in suites:
            console.print(_table(standings, f"Suite {printable(standings.cluster)}"))
    if board.overall.rows:
        console.print(_table(board.overall, "All datasets" if board.results.spans_datasets else "Entry"))
    console.print(Text(printable(str(verdict(board.overall)))), soft_wrap=True)


def _table(standings: Standings, heading: str) -> Table:
    k = standings.usual_k
    rows = standings.rows
    figures = {
        "Score": [wording.percent(row.value) for row in rows],
        "95% CI": [wording.interval(row) for row in rows],
        f"pass@{k}": [wording.percent(row.pass_at(k)) for row in rows if k > 1],
        "Passed": [str(row.passed) for row in rows],
        "Failed": [str(row.failed) for row in rows],
        "Errors": [str(row.errors) for row in rows],
        "Left": [str(row.unfinished) for row in rows if any(row.unfinished for row in rows)],
        "Cost": [wording.total_cost(row.cost) for row in rows if any(row.cost.known for row in rows)],
    }
    shown = {title: cells for title, cells in figures.items() if cells}
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column(Text(printable(heading)), overflow="fold")
    for title in shown:
        table.add_column(title, justify="right", no_wrap=True)
    for row, *cells in zip(rows, *shown.values(), strict=True):
        name = Text(printable(str(row.entry)))
        for mark in wording.marks(row):
            name.append(f"\n{printable(mark)}", style="dim")
        table.add_row(name, *cells)
    return table
