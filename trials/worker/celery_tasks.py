"""The one Celery task. Its message carries nothing, so one that is doubled or lost does no harm."""

from collections.abc import Callable

from celery import shared_task

from trials.jobs.waking import WORK_TASK

_handlers: list[Callable[[], None]] = []


def on_wake(handler: Callable[[], None]) -> None:
    _handlers[:] = [handler]


@shared_task(name=WORK_TASK)
def work() -> None:
    for handler in _handlers:
        handler()
