"""Chores that can wait. They have a thread of their own, so that slow storage does not stop the heartbeat."""

import logging
import threading
import time
from contextlib import suppress
from datetime import timedelta

from django.db import connection
from django.utils import timezone

from trials.models import Attempt, LogChunk
from trials.storage import logs, retention
from trials.storage.mutex import Busy, holding

_FIRST_ROUND_SEC = 5
_ROUND_SEC = 300
_UNARCHIVED_AFTER = timedelta(minutes=5)

logger = logging.getLogger(__name__)


def start() -> None:
    threading.Thread(target=_go_round_forever, name="housekeeping", daemon=True).start()


def _go_round_forever() -> None:
    time.sleep(_FIRST_ROUND_SEC)
    while True:
        try:
            with suppress(Busy), holding("housekeeping", wait=False):
                go_round()
        except Exception:
            logger.exception("Housekeeping failed")
        connection.close()
        time.sleep(_ROUND_SEC)


def go_round() -> None:
    _archive_forgotten_logs()
    while count := retention.expire_logs():
        logger.info("Removed the logs and files of %s old attempts", count)


def _archive_forgotten_logs() -> None:
    """For attempts whose worker died, or whose storage was away, between the verdict and the move to storage."""
    with_rows = LogChunk.objects.filter(offset=0).values("attempt")
    for attempt in list(Attempt.objects.filter(pk__in=with_rows, finished_at__lt=timezone.now() - _UNARCHIVED_AFTER)):
        logs.archive(attempt)
