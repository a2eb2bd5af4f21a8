"""Sees a claimed attempt through to its stored verdict."""

import logging
from dataclasses import replace

from trials.core.outcomes import Phase, Reason
from trials.core.records import Verdict
from trials.jobs import lifecycle
from trials.models import Attempt, Worker
from trials.runner.attempt import run_attempt
from trials.runner.control import Fault, Stop
from trials.runner.environment import Provider
from trials.runner.recorder import Recorder
from trials.storage import artifacts, logs
from trials.worker import pinning
from trials.worker.assignment import Keyring, assign, recorder_for
from trials.worker.background.snapshots import SnapshotKeeper
from trials.worker.db_pool import Clerk
from trials.worker.output_writer import AttemptJournal, Scribe
from trials.worker.work_queue import Claim

logger = logging.getLogger(__name__)


class Attempts:
    def __init__(self, row: Worker, provider: Provider, keyring: Keyring, clerk: Clerk, keeper: SnapshotKeeper) -> None:
        self._keeper = keeper
        self._row, self._provider, self._keyring, self._clerk = row, provider, keyring, clerk
        self._scribe = Scribe()

    def run(self, attempt: Attempt, claim: Claim) -> Verdict:
        recorder = recorder_for(AttemptJournal(self._scribe, attempt.pk), self._keyring)
        verdict = self._verdict(attempt, recorder, claim.stop)
        self._store(attempt, recorder, verdict, interrupted=verdict.cancelled and not claim.cancelled)
        logger.info("Attempt %s at trial %s: %s %s", attempt.pk, attempt.trial_id, verdict.outcome, verdict.reason)
        return verdict

    def _verdict(self, attempt: Attempt, recorder: Recorder, stop: Stop) -> Verdict:
        try:
            pinning.pin(attempt, self._keyring.values, self._clerk)
            work = assign(attempt, self._keyring, recorder, stop)
        except Fault as fault:
            phase = Phase.AGENT_SETUP if fault.reason is Reason.AGENT_SETUP_FAILED else Phase.ENVIRONMENT
            return Verdict(fault.reason, phase, fault.evidence)
        except Exception as error:
            logger.exception("Attempt %s could not be prepared", attempt.pk)
            return Verdict(Reason.ENVIRONMENT_FAILED, Phase.ENVIRONMENT, f"The task could not be loaded: {error}")
        if attempt.trial.job.snapshots:
            work = replace(work, keep_snapshot=self._keeper.keep)
        return run_attempt(work, self._provider)

    def _store(self, attempt: Attempt, recorder: Recorder, verdict: Verdict, interrupted: bool) -> None:
        if interrupted:
            evidence = f"The worker {self._row} was asked to stop."
            verdict = replace(verdict, cancelled=False, reason=Reason.WORKER_LOST, evidence=evidence)
        artifacts.store(attempt, recorder.files)
        self._scribe.flush(attempt.pk)
        if self._clerk.do(lifecycle.finish, attempt.pk, verdict, free_retry=interrupted, files=attempt.files):
            self._clerk.do(logs.archive, attempt)
