"""Looks after a worker's engine: whether it can take trials, and what should be removed from it."""

import logging
import os
import shutil
import socket
import threading
import time
from pathlib import Path
from typing import Any

import psutil
from django.conf import settings
from django.db.models import Max, Q

from trials.core.outcomes import Outcome
from trials.models import Attempt, Dataset, DatasetVersion, RegradedAttempt, Task
from trials.runner.docker.engine import ENGINE_ERRORS, Engine, EngineFacts, NoEngine, explain
from trials.runner.docker.images import Images
from trials.runner.docker.networks import Networks
from trials.worker.db_pool import Clerk

_ROUND_SEC = 3.0
_SURVEY_SEC = 20.0
_IDLE_BRIDGE_SEC = 30.0

logger = logging.getLogger(__name__)


class Janitor:
    """It has a thread of its own, so that an engine that hangs does not stop the heartbeat."""

    def __init__(self, engine: Engine, images: Images, networks: Networks, clerk: Clerk) -> None:
        self._engine, self._images, self._networks, self._clerk = engine, images, networks, clerk
        self._hurry = threading.Event()
        self._prune = False
        self._surveyed_at = -_SURVEY_SEC
        self.report: dict[str, Any] = {}  # columns of the worker's row

    @property
    def blocked_because(self) -> str:
        return str(self.report["blocked_because"])

    def start(self) -> None:
        threading.Thread(target=self._go_round_forever, name="janitor", daemon=True).start()

    def hurry(self, prune: bool = False) -> None:
        self._prune |= prune
        self._hurry.set()

    def inspect(self) -> None:
        try:
            facts = self._engine.facts()
        except NoEngine as error:
            self.report = self.report | {"blocked_because": str(error), "engine_version": ""}
            return
        free_disk_mb = min(shutil.disk_usage(folder).free >> 20 for folder in _folders_we_fill(facts))
        self.report = self.report | {
            "blocked_because": _shortage(facts, free_disk_mb),
            "engine": facts.identity,
            "engine_version": facts.version,
            "cpus": facts.cpus,
            "memory_mb": facts.memory_mb,
            "gpus": _gpus(facts),
            "free_disk_mb": free_disk_mb,
            "load": os.getloadavg()[0],
        }

    def sweep(self, leaving: bool = False) -> None:
        try:
            self._engine.sweep(lambda attempt_ids: self._clerk.do(_running_among, attempt_ids))
            self._networks.remove_shared(if_idle_for_sec=0 if leaving else _IDLE_BRIDGE_SEC)
        except ENGINE_ERRORS as error:
            logger.info("The sweep has to wait: %s", explain(error))

    def _go_round_forever(self) -> None:
        while True:
            try:
                self._go_round()
            except Exception:
                logger.exception("Looking after the engine failed")
            self._hurry.wait(_ROUND_SEC)
            self._hurry.clear()

    def _go_round(self) -> None:
        self.inspect()
        if not self.report["engine_version"]:
            return
        self.sweep()
        if self._prune or time.monotonic() - self._surveyed_at >= _SURVEY_SEC:
            prune, self._prune, self._surveyed_at = self._prune, False, time.monotonic()
            images = self._images.survey(self._clerk.do(_digests_in_use), prune)
            self.report = self.report | {"images": images}


def _is_local(facts: EngineFacts) -> bool:
    return facts.host == socket.gethostname()


def _gpus(facts: EngineFacts) -> int:
    """The API does not count them, so those of a remote engine have to be stated."""
    found = len(list(Path("/dev").glob("nvidia[0-9]*"))) if _is_local(facts) else 0
    return found if settings.GPUS is None else int(settings.GPUS)


def _folders_we_fill(facts: EngineFacts) -> list[Path]:
    """The API does not tell a remote engine's free space."""
    engine_folder = [Path(facts.data_folder)] if _is_local(facts) and os.path.isdir(facts.data_folder) else []  # noqa: PTH112 - Path's raises without access
    return [settings.HOME, *engine_folder]


def _shortage(facts: EngineFacts, free_disk_mb: int) -> str:
    if free_disk_mb < settings.MIN_FREE_DISK_MB:
        return (
            f"The disk is nearly full: {free_disk_mb:,} MB is free, and new trials wait for "
            f"{settings.MIN_FREE_DISK_MB:,} MB. Prune old images, or delete old jobs."
        )
    free_memory_mb = psutil.virtual_memory().available >> 20
    if _is_local(facts) and free_memory_mb < settings.MIN_FREE_MEMORY_MB:
        wanted_mb = settings.MIN_FREE_MEMORY_MB
        return f"Memory is short: {free_memory_mb:,} MB is free, and new trials wait for {wanted_mb:,} MB."
    return ""


def _running_among(attempt_ids: set[int]) -> set[int]:
    in_use = Q(outcome=Outcome.RUNNING) | Q(regrades__state=RegradedAttempt.State.RUNNING)
    return set(Attempt.objects.filter(in_use, pk__in=attempt_ids).values_list("pk", flat=True))


def _digests_in_use() -> set[str]:
    """The build contexts of each dataset's current version, and of every unfinished job."""
    current = Dataset.objects.annotate(latest=Max("versions__pk")).values("latest")
    versions = DatasetVersion.objects.filter(Q(pk__in=current) | Q(jobs__isnull=False, jobs__finished_at=None))
    tasks = Task.objects.filter(versions__in=versions).exclude(digest="")
    return {digest for digests in tasks.values_list("spec__context_digests", flat=True) for digest in digests or ()}
