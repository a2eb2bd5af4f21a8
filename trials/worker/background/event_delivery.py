"""Delivers events. Each target has a thread of its own, so a slow one holds up neither trials nor other targets."""

import logging
import threading
import time
import traceback
from concurrent.futures import Future

from django.db import connection

from trials.core.masking import Masker, mask_shapes
from trials.events import outbox, targets

_POLL_SEC = 0.25
_TIDY_EVERY_SEC = 3600
_LAST_ROUND_SEC = 5

logger = logging.getLogger(__name__)


class EventDelivery:
    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._closing = threading.Event()
        self._threads = [
            threading.Thread(target=self._serve, args=[target], name="courier", daemon=True)
            for target in targets.configured()
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def finish(self) -> None:
        """Deliver what is due, for a few seconds at most. The rest is the next worker's."""
        self._closing.set()
        end = time.monotonic() + _LAST_ROUND_SEC
        for thread in self._threads:
            thread.join(max(end - time.monotonic(), 0))

    def _serve(self, target: targets.Target) -> None:
        tidy_at, last_failure, is_last_round = 0.0, "", False
        while not is_last_round:
            is_last_round = self._closing.wait(_POLL_SEC)
            try:
                while delivery := outbox.claim(target):
                    failure = self._masker.text(mask_shapes(_deliver(target, delivery.body)))
                    outbox.settle(delivery, target, failure)
                    if failure and failure != last_failure:
                        logger.warning("%s did not take the event %s. %s", target, delivery, failure)
                    last_failure = failure
                if time.monotonic() >= tidy_at:
                    tidy_at = time.monotonic() + _TIDY_EVERY_SEC
                    outbox.forget_old()
            except Exception as error:
                logger.warning("Events for %s have to wait: %s", target, error)
                connection.close()
        connection.close()


def _deliver(target: targets.Target, body: str) -> str:
    """Returns what went wrong. A call that never ends is left to itself."""
    failure: Future[str] = Future()

    def call() -> None:
        try:
            target.deliver(body)
            failure.set_result("")
        except targets.Undelivered as error:
            failure.set_result(str(error))
        except BaseException as error:  # a hook may call sys.exit
            failure.set_result("".join(traceback.format_exception(error, limit=-1, chain=False)).strip()[-2000:])
        finally:
            connection.close()

    threading.Thread(target=call, name="hook", daemon=True).start()
    try:
        return failure.result(target.timeout_sec)
    except TimeoutError:
        return f"It did not answer within {target.timeout_sec:g} s."
