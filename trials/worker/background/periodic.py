"""Repeats a step on a thread of its own, so that a slow provider, storage or webhook never delays the heartbeat."""

import logging
import threading
from collections.abc import Callable

from django.db import connection

from trials.runner.control import ProviderError
from trials.worker.db_pool import DATABASE_AWAY

# A thread gives up its database connection for a pause of this length.
_LONG_PAUSE_SEC = 60

logger = logging.getLogger(__name__)


class Periodic(threading.Thread):
    def __init__(self, name: str, step: Callable[[], object], pause_sec: float, first_after_sec: float = 0) -> None:
        super().__init__(name=name, daemon=True)
        self._step, self._pause_sec, self._first_after_sec = step, pause_sec, first_after_sec
        self._hurry, self._is_finishing = threading.Event(), False

    def hurry(self) -> None:
        self._hurry.set()

    def finish(self) -> None:
        """Ask for one last step. `join` waits for it."""
        self._is_finishing = True
        self.hurry()

    def run(self) -> None:
        pause_sec, is_last = self._first_after_sec, False
        while not is_last:
            self._hurry.wait(pause_sec)
            self._hurry.clear()
            pause_sec, is_last = self._pause_sec, self._is_finishing
            try:
                self._step()
            except (ProviderError, *DATABASE_AWAY) as error:
                logger.info("%s has to wait: %s", self.name, error)
                connection.close()
            except Exception:
                logger.exception("%s failed", self.name)
            if pause_sec >= _LONG_PAUSE_SEC:
                connection.close()
        connection.close()
