"""Takes the snapshots that jobs ask for, and keeps one engine's images in step with the record of them."""

import logging
import threading
import time
from collections.abc import Collection

from trials.core.outcomes import Outcome
from trials.models import Attempt, RegradedAttempt, Snapshot
from trials.regrading import snapshots as record
from trials.runner.assignment import Assignment
from trials.runner.control import OutOfTime
from trials.runner.docker.container import Container
from trials.runner.docker.engine import ENGINE_ERRORS, Engine, NoEngine, explain
from trials.runner.docker.snapshots import Snapshots
from trials.runner.recorder import ALERT
from trials.runner.sandbox import Sandbox
from trials.worker.db_pool import Clerk

_LOOK_SEC = 2.0
_SURVEY_SEC = 60.0

logger = logging.getLogger(__name__)


class SnapshotKeeper:
    def __init__(self, engine: Engine, clerk: Clerk) -> None:
        self._engine, self._clerk = engine, clerk
        self.images = Snapshots(engine)

    def keep(self, work: Assignment, sandbox: Sandbox, processes: list[str]) -> None:
        """A snapshot that fails costs the regrade, never the verdict."""
        assert isinstance(sandbox, Container)
        number = self._clerk.do(Snapshot.objects.filter(attempt=work.attempt_id).count) + 1
        row = Snapshot(attempt_id=work.attempt_id, step=work.step_name, image=self.images.name(work.attempt_id, number))
        try:
            taken = self.images.take(work, sandbox, row.image, processes)
        except (*ENGINE_ERRORS, OutOfTime) as error:
            row.gone_because, row.in_engine = work.recorder.masker.text(f"could not be made: {explain(error)}"), False
            work.recorder.say(f"The snapshot {row.gone_because}", ALERT)
        else:
            row.engine, row.size, row.running = taken.engine, taken.size, taken.running
            work.recorder.say(f"Kept a snapshot of {taken.size / 2**20:,.1f} MB")
        self._clerk.do(row.save)

    def start(self) -> None:
        threading.Thread(target=self._tidy_forever, name="snapshots", daemon=True).start()

    def tidy(self) -> None:
        """Remove the images that are not wanted, and note those that someone else removed."""
        here = self._engine.facts().identity
        # The record first: a row is only ever written after its image is there.
        expected = self._clerk.do(_expected_in, here)
        present = self.images.present()
        wanted = self._clerk.do(_wanted_among, present, here)
        left = {name for name in present if name in wanted or not self.images.remove(name)}
        if gone := (expected | present.keys()) - left:
            self._clerk.do(_note_gone, gone)

    def _tidy_forever(self) -> None:
        survey_at, waiting = 0.0, 0
        while True:
            time.sleep(_LOOK_SEC)
            try:
                if is_due := time.monotonic() >= survey_at:
                    survey_at = time.monotonic() + _SURVEY_SEC
                    self._clerk.do(record.expire)
                # Those of other engines may wait for long, so it is a change in their number that counts.
                before, waiting = waiting, self._clerk.do(record.awaiting_removal().count)
                if is_due or waiting not in (0, before):
                    self.tidy()
            except (NoEngine, *ENGINE_ERRORS) as error:
                logger.info("The snapshots have to wait: %s", explain(error))
            except Exception:
                logger.exception("Looking after the snapshots failed")


def _expected_in(engine: str) -> set[str]:
    return set(Snapshot.objects.filter(engine=engine, in_engine=True).values_list("image", flat=True))


def _wanted_among(present: dict[str, int], engine: str) -> set[str]:
    if not present:
        return set()
    # Attempts first: by the time that one has ended, its rows are written.
    running = set(Attempt.objects.filter(outcome=Outcome.RUNNING).values_list("pk", flat=True))
    kept = list(Snapshot.objects.filter(gone_because="").values_list("image", "engine", "attempt"))
    for image, known_as, attempt_id in kept:
        if image in present and known_as != engine:  # the machine was renamed, or the image was moved here
            Snapshot.objects.filter(image=image).update(engine=engine)
            RegradedAttempt.objects.filter(attempt=attempt_id, engine=known_as).update(engine=engine)
    return {image for image, _, _ in kept} | {name for name, attempt_id in present.items() if attempt_id in running}


def _note_gone(names: Collection[str]) -> None:
    for name in names:
        rows = Snapshot.objects.filter(image=name)
        rows.filter(gone_because="").update(gone_because="is no longer in its Docker engine")
        rows.update(in_engine=False)
