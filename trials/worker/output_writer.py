"""Writes the logs, steps and progress of all running attempts, in one transaction per moment."""

import logging
import threading
import time
from dataclasses import dataclass, field
from typing import Any

from django.db import transaction

from trials.core.outcomes import Outcome
from trials.events import outbox
from trials.models import Attempt, LogChunk, Step
from trials.worker.db_pool import DATABASE_AWAY, patiently

_PAUSE_SEC = 0.02
# A container that prints faster than the database takes it is made to wait.
_MAX_PENDING_BYTES = 1 << 20

logger = logging.getLogger(__name__)


@dataclass
class _Pending:
    offset: int = 0
    log: bytearray = field(default_factory=bytearray)
    steps: dict[int, dict[str, Any]] = field(default_factory=dict)
    columns: dict[str, Any] = field(default_factory=dict)

    def parts(self) -> list["_Pending"]:
        log = [_Pending(self.offset, self.log)] if self.log else []
        steps = [_Pending(steps={number: step}) for number, step in self.steps.items()]
        return log + steps + [_Pending(columns={name: value}) for name, value in self.columns.items()]


class Scribe:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._pending: dict[int, _Pending] = {}
        self._being_written: dict[int, _Pending] = {}
        threading.Thread(target=self._write_forever, name="scribe", daemon=True).start()

    def append(self, attempt_id: int, offset: int, data: bytes) -> None:
        with self._changed:
            self._changed.wait_for(lambda: len(self._pending_of(attempt_id).log) < _MAX_PENDING_BYTES)
            pending = self._pending_of(attempt_id)
            pending.offset = offset - len(pending.log)
            pending.log += data

    def add_step(self, attempt_id: int, number: int, step: dict[str, Any]) -> None:
        with self._changed:
            self._pending_of(attempt_id).steps[number] = step

    def update(self, attempt_id: int, columns: dict[str, Any]) -> None:
        with self._changed:
            self._pending_of(attempt_id).columns.update(columns)

    def flush(self, attempt_id: int) -> None:
        with self._changed:
            self._changed.wait_for(lambda: attempt_id not in self._pending and attempt_id not in self._being_written)

    def _pending_of(self, attempt_id: int) -> _Pending:
        if attempt_id not in self._pending:
            self._pending[attempt_id] = _Pending()
            self._changed.notify_all()
        return self._pending[attempt_id]

    def _write_forever(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._pending)
                self._being_written, self._pending = self._pending, {}
            _store(self._being_written)
            with self._changed:
                self._being_written = {}
                self._changed.notify_all()
            time.sleep(_PAUSE_SEC)


def _store(batch: dict[int, _Pending]) -> None:
    """If the database refuses the batch, its parts go in one by one, so that only what it refuses is lost."""
    try:
        patiently.copy()(_write, batch)
    except DATABASE_AWAY:
        logger.exception("Output of the attempts %s could not be stored", list(batch))
    except Exception:
        parts = [{attempt_id: part} for attempt_id, pending in batch.items() for part in pending.parts()]
        if len(parts) == 1:
            logger.exception("The database refused a piece of the output of attempt %s", *parts[0])
            return
        for part in parts:
            _store(part)


@transaction.atomic
def _write(batch: dict[int, _Pending]) -> None:
    # The fence: once an attempt has ended, a worker that was presumed dead cannot add to it.
    running = Attempt.objects.select_for_update().filter(pk__in=batch, outcome=Outcome.RUNNING).order_by("pk")
    allowed = {attempt_id: batch[attempt_id] for attempt_id in running.values_list("pk", flat=True)}
    chunks = [LogChunk(attempt_id=pk, offset=new.offset, data=bytes(new.log)) for pk, new in allowed.items() if new.log]
    steps = [Step(attempt_id=pk, number=n, data=step) for pk, new in allowed.items() for n, step in new.steps.items()]
    # A commit whose answer was lost is sent again.
    LogChunk.objects.bulk_create(chunks, ignore_conflicts=True)
    Step.objects.bulk_create(steps, ignore_conflicts=True)
    for attempt_id, new in allowed.items():
        if new.columns:
            outbox.phase_events(attempt_id, new.columns.get("phases", ()))
            Attempt.objects.filter(pk=attempt_id).update(**new.columns)


@dataclass(frozen=True)
class AttemptJournal:
    scribe: Scribe
    attempt_id: int

    def append(self, offset: int, data: bytes) -> None:
        self.scribe.append(self.attempt_id, offset, data)

    def add_step(self, number: int, step: dict[str, Any]) -> None:
        self.scribe.add_step(self.attempt_id, number, step)

    def update(self, **columns: Any) -> None:
        self.scribe.update(self.attempt_id, columns)
