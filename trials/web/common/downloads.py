"""Downloads that stream, and CSV whose cells cannot become formulas."""

import codecs
import csv
import io
import re
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from datetime import datetime
from itertools import chain

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, StreamingHttpResponse
from django.utils.http import content_disposition_header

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


def csv_download(
    request: HttpRequest, filename: str, header: Sequence[str], rows: Iterable[Sequence[object]]
) -> StreamingHttpResponse:
    # Without the mark, Excel reads UTF-8 as the local code page.
    chunks = chain([codecs.BOM_UTF8], (chunk.encode() for chunk in csv_chunks(header, rows)))
    return download(request, filename, chunks, "text/csv; charset=utf-8")


def download(
    request: HttpRequest, filename: str, chunks: Iterator[bytes], content_type: str = "application/octet-stream"
) -> StreamingHttpResponse:
    # Under ASGI, Django reads a plain iterator to its end before it sends anything.
    content = _one_at_a_time(chunks) if isinstance(request, ASGIRequest) else chunks
    disposition = content_disposition_header(as_attachment=True, filename=filename)
    return StreamingHttpResponse(content, content_type=content_type, headers={"Content-Disposition": disposition})


async def _one_at_a_time(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
    while (chunk := await sync_to_async(lambda: next(chunks, None))()) is not None:
        yield chunk
