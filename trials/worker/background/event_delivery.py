"""Delivers events. Each target has a thread of its own, so a slow one holds up neither trials nor other targets."""

import logging
import time
import traceback
from functools import partial

from django.db import connection

from trials.core.masking import Masker, mask_shapes
from trials.events import outbox, targets
from trials.runner.control import Deadline, OutOfTime, Stop, interruptible
from trials.worker.background.periodic import Periodic

_POLL_SEC = 0.25
_LAST_ROUND_SEC = 5

logger = logging.getLogger(__name__)


class EventDelivery:
    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._last_failures: dict[str, str] = {}
        self._threads = [
            Periodic(f"Delivery to {target}", partial(self._deliver_due, target), _POLL_SEC)
            for target in targets.configured()
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def finish(self) -> None:
        """Deliver what is due, for a few seconds at most. The next worker delivers the rest."""
        end = time.monotonic() + _LAST_ROUND_SEC
        for thread in self._threads:
            thread.finish()
        for thread in self._threads:
            thread.join(max(end - time.monotonic(), 0))

    def _deliver_due(self, target: targets.Target) -> None:
        while delivery := outbox.claim(target):
            failure = self._masker.text(mask_shapes(_deliver(target, delivery.body)))
            outbox.settle(delivery, target, failure)
            if failure and failure != self._last_failures.get(str(target)):
                logger.warning("%s did not take the event %s. %s", target, delivery, failure)
            self._last_failures[str(target)] = failure


def _deliver(target: targets.Target, body: str) -> str:
    """Returns what went wrong, if anything did. A call that never ends is left running."""

    def call() -> None:
        try:
            target.deliver(body)
        finally:
            connection.close()

    try:
        interruptible(call, Stop(), Deadline(target.timeout_sec))
    except OutOfTime:
        return f"It did not answer within {target.timeout_sec:g} s."
    except targets.Undelivered as error:
        return str(error)
    except BaseException as error:  # A hook may call sys.exit.
        return "".join(traceback.format_exception(error, limit=-1, chain=False)).strip()[-2000:]
    return ""
