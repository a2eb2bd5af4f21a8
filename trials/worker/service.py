"""A worker: Celery threads that run attempts, and a loop that keeps the heartbeat and watches over them."""

import logging
import os
import socket
import threading
import time
from collections.abc import Mapping

from celery import current_app
from celery.worker import state as celery_state
from django.conf import settings
from django.db import connection
from django.utils import timezone

from trials.core.outcomes import Reason
from trials.core.records import Verdict
from trials.jobs import lifecycle, scheduling
from trials.jobs.waking import wake
from trials.models import Attempt, Installation, Job, Worker
from trials.runner.docker.engine import Engine
from trials.runner.docker.images import Images
from trials.runner.docker.networks import Networks
from trials.runner.docker.provider import DockerProvider
from trials.runner.environment import Provider
from trials.worker import celery_tasks
from trials.worker.assignment import Keyring
from trials.worker.attempts import Attempts
from trials.worker.background import cleanup, connection_testing, reaper
from trials.worker.background.event_delivery import EventDelivery
from trials.worker.background.health import Janitor
from trials.worker.background.snapshots import SnapshotKeeper
from trials.worker.db_pool import DATABASE_AWAY, Clerk
from trials.worker.regrades import Regrades
from trials.worker.work_queue import Claim, WorkQueue

DEFAULT_SLOTS = 16
_TICK_SEC = 0.2
_TICKS_PER_BEAT = 5
_ABORT_PATIENCE_SEC = 30

logger = logging.getLogger(__name__)


class WorkerService:
    def __init__(
        self, slots: int = DEFAULT_SLOTS, keys: Mapping[str, str] | None = None, provider: Provider | None = None
    ) -> None:
        self._slots, self._keyring, self._clerk = slots, Keyring(keys or {}), Clerk()
        engine = Engine(Installation.get().label)
        images = Images(engine, settings.HOME / "locks")
        networks = Networks(engine, settings.HOME / "locks", settings.MAX_NETWORKS)
        self._provider = provider or DockerProvider(engine, images, networks)
        self._engine, self._keeper = engine, SnapshotKeeper(engine, self._clerk)
        self.janitor = Janitor(engine, images, networks, self._clerk)
        self.janitor.inspect()
        self._draining = False
        self._abort_at: float | None = None

    @property
    def variables(self) -> list[str]:
        return sorted(self._keyring.values)

    @property
    def fingerprints(self) -> dict[str, str]:
        return self._keyring.fingerprints

    def register(self, only_job: Job | None = None) -> None:
        self.row = Worker.objects.create(
            host=socket.gethostname(),
            pid=os.getpid(),
            slots=self._slots,
            only_job=only_job,
            variables=self.variables,
            fingerprints=self.fingerprints,
            **self.janitor.report,
        )
        self._queue = WorkQueue(self.row, self._clerk)
        self._attempts = Attempts(self.row, self._provider, self._keyring, self._clerk, self._keeper)
        self._regrades = Regrades(self._engine, self._provider, self._keyring, self._clerk)
        self._reaper = reaper.Reaper(self.row.pk)

    def drain(self) -> None:
        """End when the running attempts have. Like `abort`, it only sets a flag, so a signal handler may call it."""
        self._draining = True

    def abort(self) -> None:
        self._draining, self._abort_at = True, self._abort_at or time.monotonic()

    def run(self) -> None:
        celery_tasks.on_wake(self._work)
        self._start_celery()
        self.janitor.start()
        self._keeper.start()
        courier = EventDelivery(self._keyring.masker)
        courier.start()
        cleanup.start()
        logger.info("Worker %s has joined, with %s slots", self.row, self._slots)
        tick = 0
        while not self._done():
            try:
                self._watch(tick)
            except DATABASE_AWAY as error:
                logger.warning("The database is away: %s", error)
                connection.close()
            except Exception:
                logger.exception("Watching over the attempts failed")
            tick += 1
            time.sleep(_TICK_SEC / 10 if self._draining and not self._queue.running else _TICK_SEC)
        celery_state.should_stop = 0
        self._clerk.do(lifecycle.retire, self.row)
        logger.info("Worker %s has left", self.row)
        if self.janitor.report["engine_version"]:
            self.janitor.sweep(leaving=True)
        courier.finish()

    def _done(self) -> bool:
        if not self._draining:
            return False
        self._queue.close(abort=self._abort_at is not None)
        overdue = self._abort_at is not None and time.monotonic() - self._abort_at > _ABORT_PATIENCE_SEC
        return overdue or not self._queue.running

    def _start_celery(self) -> None:
        """Without Celery's own program, whose signal handling would wait for trials that can take hours."""
        controller = current_app.WorkController(
            hostname=f"{self.row.queue}@{self.row.host}",
            pool_cls="threads",
            concurrency=self._slots,
            queues=[self.row.queue],
            without_gossip=True,
            without_heartbeat=True,
            without_mingle=True,
        )
        threading.Thread(target=controller.start, name="celery", daemon=True).start()

    def _work(self) -> None:
        """What a message sets off: take work from the queue until there is none for this worker."""
        while not self.janitor.blocked_because and (claim := self._queue.claim()):
            try:
                if self._queue.running < self._slots:
                    wake([self.row.queue])
                verdict = self._run(claim)
            finally:
                self._queue.release(claim)
            if verdict.reason is Reason.ENVIRONMENT_FAILED:
                # If the engine is down, find that out before the next trial spends a retry on it.
                self.janitor.inspect()

    def _run(self, claim: Claim) -> Verdict:
        if isinstance(claim.row, Attempt):
            return self._attempts.run(claim.row, claim)
        return self._regrades.run(claim.row, claim.stop)

    def _watch(self, tick: int) -> None:
        self._queue.pass_on_cancels()
        if tick % _TICKS_PER_BEAT:
            return
        self._beat()
        self._queue.end_orphans()
        connection_testing.take_waiting(self.row, self._keyring)
        if self._reaper.look():
            self.janitor.hurry()
        has_room = self._queue.running < self._slots and not self._draining and not self.janitor.blocked_because
        if has_room and scheduling.choose(self.row):
            wake([self.row.queue])

    def _beat(self) -> None:
        report, row = self.janitor.report, Worker.objects.filter(pk=self.row.pk)
        for column, value in report.items():
            setattr(self.row, column, value)
        # If we were presumed dead, this brings us back. The attempts of that time stay lost.
        row.update(seen_at=timezone.now(), stopped_at=None, draining=self._draining, **report)
        if row.filter(prune_requested=True).update(prune_requested=False):
            self.janitor.hurry(prune=True)
