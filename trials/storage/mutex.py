"""Mutexes that every process of an installation sees, on any machine. The system frees one whose holder dies."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from django.conf import settings
from django.db import Error, connection, transaction
from filelock import FileLock, Timeout

from trials.models import Installation


class Busy(Exception):
    """Someone else holds the mutex."""


@contextmanager
def changing_state() -> Iterator[None]:
    """A transaction that runs alone. Every change of a job's, a trial's or an attempt's state happens inside one."""
    with transaction.atomic():
        # SQLite runs one writing transaction at a time. PostgreSQL needs a row for the others to wait on.
        if connection.vendor != "sqlite":
            Installation.objects.select_for_update().get_or_create(pk=1)
        yield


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
        with suppress(Error), connection.cursor() as cursor:  # A lost connection has freed it already.
            cursor.execute("SELECT pg_advisory_unlock(%s)", [key])
