"""Writes CSV in chunks. No cell can become a formula in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import chain

_CHUNK_CHARS = 64 << 10
# A spreadsheet runs text that starts like this, unless it is just a negative number.
_FORMULA = re.compile(r"(?!-[0-9,.]+\Z)[=+\-@|%\t\r\n]")


def _cell(value: object) -> object:
    if isinstance(value, datetime):
        return value.isoformat(timespec="milliseconds")
    if value is None or isinstance(value, int | float):
        return value
    return f"'{value}" if _FORMULA.match(str(value)) else value


def csv_chunks(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    text = io.StringIO()
    writer = csv.writer(text)
    for row in chain([header], rows):
        writer.writerow(map(_cell, row))
        if text.tell() >= _CHUNK_CHARS:
            yield text.getvalue()
            text.seek(0)
            text.truncate()
    yield text.getvalue()
