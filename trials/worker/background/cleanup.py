"""Removes what is no longer needed: the sandboxes of ended attempts, old images, old logs and old events."""

import logging
from contextlib import suppress
from datetime import timedelta

from django.db.models import Max, Q
from django.utils import timezone

from trials.core.outcomes import Outcome
from trials.events import outbox
from trials.models import Attempt, Dataset, DatasetVersion, LogChunk, RegradedAttempt, Task, Worker
from trials.runner.provider import Provider
from trials.storage import logs, retention
from trials.storage.mutex import Busy, holding
from trials.worker import db_pool

_UNARCHIVED_AFTER = timedelta(minutes=5)

logger = logging.getLogger(__name__)


def sweep(provider: Provider, leaving: bool = False) -> None:
    provider.sweep(lambda attempt_ids: db_pool.call(_running_among, attempt_ids), leaving)


def survey_images(provider: Provider, worker: Worker) -> None:
    """Count the images on the worker's row. If a person has asked for it, remove the old ones first."""
    if provider.images:
        row = Worker.objects.filter(pk=worker.pk)
        prune = db_pool.call(row.filter(prune_requested=True).update, prune_requested=False)
        db_pool.call(row.update, images=provider.images.survey(db_pool.call(_digests_in_use), bool(prune)))


def tidy_storage() -> None:
    """Only one worker does this at a time."""
    with suppress(Busy), holding("housekeeping", wait=False):
        # A log stays in the database if its worker died, or the storage was away, just after the verdict.
        unarchived = Attempt.objects.filter(pk__in=LogChunk.objects.filter(offset=0).values("attempt"))
        for attempt in list(unarchived.filter(finished_at__lt=timezone.now() - _UNARCHIVED_AFTER)):
            logs.archive(attempt)
        while count := retention.expire_logs():
            logger.info("Removed the logs and files of %s old attempts", count)
        outbox.forget_old()


def _running_among(attempt_ids: set[int]) -> set[int]:
    in_use = Q(outcome=Outcome.RUNNING) | Q(regrades__state=RegradedAttempt.State.RUNNING)
    return set(Attempt.objects.filter(in_use, pk__in=attempt_ids).values_list("pk", flat=True))


def _digests_in_use() -> set[str]:
    """List the build contexts of each dataset's current version, and of every unfinished job."""
    current = Dataset.objects.annotate(latest=Max("versions__pk")).values("latest")
    versions = DatasetVersion.objects.filter(Q(pk__in=current) | Q(jobs__isnull=False, jobs__finished_at=None))
    tasks = Task.objects.filter(versions__in=versions).exclude(digest="")
    return {digest for digests in tasks.values_list("spec__context_digests", flat=True) for digest in digests or ()}
