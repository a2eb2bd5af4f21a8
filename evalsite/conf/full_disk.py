"""Says in a sentence that a disk is full, whichever library met it. It works before Django is set up."""

import errno
import logging
import shutil
import sqlite3

from django.conf import settings

from trials.core.errors import causes

_POSTGRESQL_DISK_FULL = "53100"
_NO_ROOM_BYTES = 1 << 20


def explain(error: BaseException | None) -> str:
    """The sentence for an error that a full disk caused, or an empty string."""
    for cause in causes(error):
        if getattr(cause, "sqlstate", None) == _POSTGRESQL_DISK_FULL:
            return "The database server's disk is full. Free some space there, then try again."
        code = getattr(cause, "sqlite_errorcode", 0) & 0xFF  # The higher bits only add detail.
        no_space = isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT)
        # When SQLite cannot grow one of its side files, it reports a general fault.
        general = code in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)
        if code == sqlite3.SQLITE_FULL or ((no_space or general) and _data_folder_is_full()):
            return "The data folder's disk is full. Free some space there, then try again."
        if no_space:
            return "A file cannot be written, because its disk is full. Free some space, then try again."
    return ""


def require_room() -> None:
    """Stop a command that waits for workers. On a full disk they wait for ever, and cannot record that they do."""
    if _data_folder_is_full():
        raise OSError(errno.ENOSPC, "No space left in the data folder")


def _data_folder_is_full() -> bool:
    return settings.configured and shutil.disk_usage(settings.HOME).free < _NO_ROOM_BYTES


class FullDiskFilter(logging.Filter):
    """Logs the sentence in place of a traceback."""

    def filter(self, record: logging.LogRecord) -> bool:
        if record.exc_info and (sentence := explain(record.exc_info[1])):
            record.msg, record.args = f"{record.getMessage()}: {sentence}", ()
            record.exc_info = record.exc_text = None
        return True
