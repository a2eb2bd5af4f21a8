"""Reads a CSV file of task labels, as a spreadsheet saves it."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from trials.core.errors import InputError
from trials.formats.spelling import folded

LABELS = ("category", "difficulty", "suite", "tags")
MAX_BYTES = 50 << 20

_LABEL_CHARS = 200
_TITLE_ROWS = 50  # The header is looked for in this many rows.
_SEPARATORS = ",;\t|"
_COLUMNS = {
    **dict.fromkeys(["task", "tasks", "taskid", "taskname", "name"], "task"),
    **{label: label for label in LABELS},
    "tag": "tags",
    "categories": "category",
}


@dataclass(frozen=True)
class Sheet:
    rows: dict[str, dict[str, Any]]  # Each task's labels, without the empty ones.
    ignored_columns: list[str]


def read(data: bytes, name: str) -> Sheet:
    text = _text(data, name)
    try:
        header, rows = _table(text, name)
        return _sheet(header, rows, name)
    except csv.Error as error:
        raise InputError(f"{name} is not a valid CSV file: {error}. Look for a quote that is never closed.") from error


def _text(data: bytes, name: str) -> str:
    if len(data) > MAX_BYTES:
        raise InputError(f"{name} is over the limit of {MAX_BYTES >> 20} MB.")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f'{name} is not UTF-8 text. In the spreadsheet, save it as "CSV UTF-8".')
    return text


def _column(title: str) -> str:
    return _COLUMNS.get(re.sub(r"[\W_]", "", title).casefold(), "")


def _table(text: str, name: str) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    """The header is the first row that, under some separator, has a task column and a label column."""
    for separator in _SEPARATORS:
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
        for row in islice(reader, _TITLE_ROWS):
            if "task" in (columns := set(map(_column, row))) and columns & set(LABELS):
                return row, ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    raise InputError(f"{name} has no header row with a column task and at least one of {', '.join(LABELS)}.")


def _sheet(header: list[str], rows: Iterator[tuple[int, list[str]]], name: str) -> Sheet:
    columns = [_column(title) for title in header]
    if twice := next((column for column in columns if column and columns.count(column) > 1), None):
        raise InputError(f"{name} has more than one column for {twice}.")
    tasks: dict[str, dict[str, Any]] = {}
    spellings: dict[str, str] = {}
    for line, cells in rows:
        where = f"{name}, line {line}"
        if any("\n" in cell for cell, column in zip(cells, columns, strict=False) if column):
            raise InputError(f"{where}: a label runs over several lines, or a quote is never closed.")
        if any(cells[len(header) :]):
            raise InputError(f"{where} has more cells than the header. Put quotes around a cell with several tags.")
        row: dict[str, Any] = {column: cell for column, cell in zip(columns, cells, strict=False) if column and cell}
        if not row or [_column(cell) for cell in cells[: len(columns)]] == columns:
            continue
        if not (task := row.pop("task", "")):
            raise InputError(f"{where} has labels but no task.")
        for label, typed in row.items():
            cell = " ".join((folded(typed) if label == "difficulty" else typed).split())
            values = [value.strip(" \"'[]") for value in re.split(r"[,;|]", cell)] if label == "tags" else [cell]
            if any(len(value) > _LABEL_CHARS for value in values):
                raise InputError(f"{where}: the {label} is longer than {_LABEL_CHARS} characters.")
            # "Games" and "games" are one cluster, spelled as it first appears.
            values = [spellings.setdefault(f"{label} {folded(value)}", value) for value in values if value]
            row[label] = list(dict.fromkeys(values)) if label == "tags" else values[0]
        if not row:
            continue
        earlier = tasks.setdefault(task, {})
        if clash := next((label for label in row if earlier.get(label, row[label]) != row[label]), None):
            raise InputError(f"{where} gives {task} another {clash} than an earlier line does.")
        earlier.update(row)
    if not tasks:
        raise InputError(f"{name} has a header but no row with a label.")
    return Sheet(
        tasks, [title.strip() for title, column in zip(header, columns, strict=True) if title.strip() and not column]
    )
