"""Responses that a browser saves as files, and that are sent while they are still being written."""

import codecs
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from itertools import chain

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, StreamingHttpResponse
from django.utils.http import content_disposition_header

from trials.core.csv_writer import csv_chunks


def csv_download(
    request: HttpRequest, filename: str, header: Sequence[str], rows: Iterable[Sequence[object]]
) -> StreamingHttpResponse:
    # Without a byte order mark, Excel reads UTF-8 as the local code page.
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
