"""Adds a dataset in a thread of the web process, so that a long clone shows its progress and outlives its page."""

import contextvars
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from datetime import timedelta
from typing import Any

from django.db import connection
from django.utils import timezone

from trials.core.errors import InputError
from trials.core.masking import Masker, mask_shapes
from trials.datasets.git import Progress
from trials.datasets.versions import Added
from trials.models import Addition

_REPORT_EVERY_SEC = 0.3
_KEPT_FOR = timedelta(days=1)

logger = logging.getLogger(__name__)


def start(source: str, add: Callable[[Progress], Added]) -> Addition:
    Addition.objects.filter(seen_at__lt=timezone.now() - _KEPT_FOR).delete()
    addition = Addition.objects.create(source=mask_shapes(source), doing="Starting")
    row = Addition.objects.filter(pk=addition.pk)
    latest: dict[str, Any] = {"doing": addition.doing, "done": 0, "total": 0}
    ending: Future[dict[str, Any]] = Future()

    def work() -> None:
        try:
            added = add(lambda doing, done, total: latest.update(doing=doing, done=done, total=total))
            ending.set_result({"version": added.version, "is_new": added.is_new})
        except InputError as error:
            ending.set_result({"failure": Masker().text(str(error))})
        except Exception as error:
            logger.exception("Adding %s failed", addition)
            ending.set_result({"failure": Masker().text(mask_shapes(f"It stopped: {error}"))})

    def report() -> None:
        while not wait([ending], _REPORT_EVERY_SEC).done:
            row.update(seen_at=timezone.now(), **latest)
        row.update(**ending.result())

    _in_background(work)
    _in_background(report)
    return addition


def _in_background(work: Callable[[], None]) -> None:
    def run() -> None:
        try:
            work()
        finally:
            connection.close()

    # With the request's context, which says who is acting.
    threading.Thread(target=contextvars.copy_context().run, args=[run], name="adding", daemon=True).start()
