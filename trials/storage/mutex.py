"""Locks that every process of an installation sees, on any machine. The system frees one whose holder dies."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from django.conf import settings
from django.db import Error, connection
from filelock import FileLock, Timeout


class Busy(Exception):
    """Someone else holds the lock."""


@contextmanager
def holding(name: str, wait: bool = True) -> Iterator[None]:
    with (_in_postgresql if connection.vendor == "postgresql" else _on_this_machine)(name, wait):
        yield


@contextmanager
def _on_this_machine(name: str, wait: bool) -> Iterator[None]:
    lock = FileLock(settings.HOME / "locks" / f"{name}.lock")
    try:
        lock.acquire(blocking=wait)
    except Timeout:
        raise Busy(name) from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _in_postgresql(name: str, wait: bool) -> Iterator[None]:
    key = zlib.crc32(name.encode())
    with connection.cursor() as cursor:
        cursor.execute("SELECT true, pg_advisory_lock(%s)" if wait else "SELECT pg_try_advisory_lock(%s)", [key])
        if not cursor.fetchone()[0]:
            raise Busy(name)
    try:
        yield
    finally:
        with suppress(Error), connection.cursor() as cursor:  # a lost connection has freed it already
            cursor.execute("SELECT pg_advisory_unlock(%s)", [key])
