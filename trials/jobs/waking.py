"""Tells workers that there may be work. A lost message does no harm: each worker also looks by itself."""

import logging
from collections.abc import Iterable

from celery import current_app
from django.db import transaction

from trials.models import Worker

WORK_TASK = "trials.work"
logger = logging.getLogger(__name__)


def wake_workers() -> None:
    transaction.on_commit(lambda: wake(worker.queue for worker in Worker.objects.live()))


def wake(queues: Iterable[str]) -> None:
    try:
        for queue in queues:
            current_app.send_task(WORK_TASK, queue=queue, ignore_result=True)
    except Exception as error:  # Each transport has errors of its own.
        logger.warning("The broker did not take a message: %s", error)
