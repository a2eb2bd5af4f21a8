"""Writes an export as text, a piece at a time, for the command line and for downloads alike."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from leaderboards.analysis.results import load
from leaderboards.analysis.scope import Scope
from leaderboards.analysis.standings import Board
from leaderboards.exports import goose, sheets
from leaderboards.exports.report import report
from leaderboards.exports.sheets import Sheet
from leaderboards.reports import markdown
from trials.core.csv_writer import csv_chunks
from trials.core.errors import InputError

KINDS = ("tasks", "trials", "attempts", "leaderboard")
FORMATS = ("csv", "json", "md", "goose", "html")
_ROWS_A_PIECE = 200


@dataclass(frozen=True)
class Choices:
    """How a leaderboard is written."""

    format: str = "csv"
    by: str = ""
    exclude_errors: bool = False
    k: int | None = None
    layout: str = ""
    pass_rule: str = ""

    @property
    def goose_layout(self) -> str:
        if self.by not in ("", "task"):
            raise InputError(f"Goose's layouts have a row for each model or each eval, and none for a {self.by}.")
        return self.layout or ("all_metrics" if self.by else "leaderboard")


def write_sheet(sheet: Sheet, format: str) -> Iterator[str]:
    if format == "csv":
        return csv_chunks(sheet.header, sheet.rows)
    if format == "json":
        return _joined(_json(sheet))
    if format == "md":
        return _joined(markdown.table(sheet.header, sheet.rows))
    raise InputError(f"The format {format} is for the leaderboard only. Choose csv, json or md.")


def write_leaderboard(scopes: Sequence[Scope], choices: Choices) -> Iterator[str]:
    if choices.format != "goose" and (choices.layout or choices.pass_rule):
        raise InputError("A layout or a pass rule goes with the format goose only.")
    boards = [Board(load(scope), choices.exclude_errors) for scope in scopes]
    if choices.format == "goose":
        trials = [board.results.trials() for board in boards]
        return write_sheet(goose.sheet(trials, choices.goose_layout, choices.pass_rule, choices.exclude_errors), "csv")
    if choices.format == "html":
        return report(boards, choices.by, choices.k)
    if choices.format == "md":
        return _summaries(boards, choices)
    return write_sheet(sheets.leaderboard(boards, choices.by), choices.format)


def _summaries(boards: Sequence[Board], choices: Choices) -> Iterator[str]:
    for board in boards:
        k = choices.k or board.overall.usual_k
        yield f"## Leaderboard: {markdown.text(board.results.scope)}\n\n{markdown.summary(board.overall, k)}"
        yield "\n" if choices.by else f"{markdown.by_dataset(board)}\n"
        for standings in board.by(choices.by) if choices.by else ():
            yield f"### {choices.by.capitalize()}: {markdown.text(standings.cluster)}\n\n"
            yield f"{markdown.summary(standings, k)}\n"


def _json(sheet: Sheet) -> Iterator[str]:
    encoder = json.JSONEncoder(default=lambda moment: datetime.isoformat(moment, timespec="milliseconds"))
    yield "["
    for number, row in enumerate(sheet.rows):
        yield f"{',' if number else ''}\n{encoder.encode(dict(zip(sheet.header, row, strict=True)))}"
    yield "\n]\n"


def _joined(lines: Iterator[str]) -> Iterator[str]:
    while piece := "".join(islice(lines, _ROWS_A_PIECE)):
        yield piece
