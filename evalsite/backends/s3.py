"""S3 storage that behaves as a folder does: it reads parts of files, and its errors are OSErrors."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, cast

from boto3.exceptions import Boto3Error
from botocore.exceptions import BotoCoreError, ClientError
from django.core.files import File
from django.core.files.base import ContentFile
from smart_open.s3 import Reader
from storages.backends.s3 import S3Storage
from storages.utils import clean_name

_RANGE_BYTES = 4 << 20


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
        key, client = self._normalize_name(clean_name(name)), self.connection.meta.client
        with _as_os_errors(name):
            size = client.head_object(Bucket=self.bucket_name, Key=key)["ContentLength"]
        if not size:  # S3 refuses every range of an empty file.
            return ContentFile(b"", name)
        reader = Reader(self.bucket_name, key, client=client, defer_seek=True, range_chunk_size=_RANGE_BYTES)
        return File(cast(IO[bytes], reader), name)

    def _save(self, name: str, content: "File[bytes]") -> str:
        with _as_os_errors(name):
            return str(super()._save(name, content))

    def delete(self, name: str) -> None:
        with _as_os_errors(name):
            super().delete(name)
