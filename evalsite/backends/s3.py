"""S3 storage that behaves as a folder does: it reads parts of files, and its errors are OSErrors."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from boto3.exceptions import Boto3Error
from botocore.exceptions import BotoCoreError, ClientError
from django.core.files import File
from storages.backends.s3 import S3Storage
from storages.utils import clean_name

_READ_AHEAD_BYTES = 1 << 20


@contextmanager
def _as_os_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (BotoCoreError, Boto3Error, ClientError) as error:
        missing = isinstance(error, ClientError) and error.response["Error"].get("Code") in ("404", "NoSuchKey")
        raise (FileNotFoundError if missing else OSError)(f"S3, {name}: {error}") from error


class Storage(S3Storage):
    def _open(self, name: str, mode: str = "rb") -> "File[bytes]":
        """django-storages would download a whole log or bundle to show one screen of it."""
        with _as_os_errors(name):
            ranges = _Ranges(self.bucket.Object(self._normalize_name(clean_name(name))))
        return File(io.BufferedReader(ranges, _READ_AHEAD_BYTES), name)

    def _save(self, name: str, content: "File[bytes]") -> str:
        with _as_os_errors(name):
            return str(super()._save(name, content))

    def delete(self, name: str) -> None:
        with _as_os_errors(name):
            super().delete(name)


class _Ranges(io.RawIOBase):
    def __init__(self, stored: Any) -> None:
        self._stored, self._position = stored, 0
        self._size: int = stored.content_length

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        if position < 0:
            raise OSError("a position before the start of the file")
        self._position = position
        return position

    def readall(self) -> bytes:
        return self._take(self._size)

    def readinto(self, buffer: Any) -> int:
        data = self._take(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _take(self, count: int) -> bytes:
        end = min(self._position + count, self._size)
        if end <= self._position:
            return b""
        with _as_os_errors(self._stored.key):
            data: bytes = self._stored.get(Range=f"bytes={self._position}-{end - 1}")["Body"].read()
        self._position += len(data)
        return data
