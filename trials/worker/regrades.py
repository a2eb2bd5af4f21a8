"""Sees the regrade of an attempt through to its stored verdict."""

import logging
from functools import partial
from typing import Any

from django.conf import settings

from trials.core.faults.fault_patterns import plain_lines, suspicion
from trials.core.outcomes import RULES, Phase, Reason
from trials.core.records import Verdict
from trials.formats.tasks.discovery import read_task
from trials.models import RegradedAttempt
from trials.regrading import lifecycle
from trials.runner.agents.base import Ending
from trials.runner.agents.config import AgentConfig
from trials.runner.assignment import Assignment
from trials.runner.control import Stop
from trials.runner.docker.engine import Engine
from trials.runner.docker.snapshots import Snapshots
from trials.runner.environment import Provider
from trials.runner.model_calls.service import ModelService
from trials.runner.output import Excerpt
from trials.runner.regrade import RegradeInputs, run_regrade
from trials.storage import artifacts, task_files
from trials.worker.assignment import Keyring, recorder_for
from trials.worker.db_pool import Clerk

_LOG_HEAD_BYTES, _LOG_TAIL_BYTES = 4_000, 12_000

logger = logging.getLogger(__name__)


class Regrades:
    def __init__(self, engine: Engine, provider: Provider, keyring: Keyring, clerk: Clerk) -> None:
        self._engine, self._provider, self._keyring, self._clerk = engine, provider, keyring, clerk

    def run(self, turn: RegradedAttempt, stop: Stop) -> Verdict:
        journal = _Journal()
        verdict = self._verdict(turn, journal, stop)
        self._clerk.do(lifecycle.finish, turn, verdict, self._keyring.masker.text(journal.text()))
        return verdict

    def _verdict(self, turn: RegradedAttempt, journal: "_Journal", stop: Stop) -> Verdict:
        try:
            remains = self._clerk.do(_remains, turn)
            if remains.images and not Snapshots(self._engine).present().keys() >= set(remains.images.values()):
                return Verdict(Reason.UNKNOWN, Phase.VERIFIER, "the snapshot is no longer in its Docker engine.")
            if turn.tries > 1:  # the try before may have left a container of the same name
                self._engine.sweep(lambda attempt_ids: attempt_ids - {turn.attempt_id})
            work = self._assign(turn, journal, stop)
        except Exception as error:
            logger.exception("The regrade of attempt %s could not be prepared", turn.attempt_id)
            return Verdict(Reason.ENVIRONMENT_FAILED, Phase.VERIFIER, self._keyring.masker.text(str(error)))
        try:
            return run_regrade(work, self._provider, remains)
        finally:
            work.recorder.files.close().close()

    def _assign(self, turn: RegradedAttempt, journal: "_Journal", stop: Stop) -> Assignment:
        task, values = turn.task.new, self._keyring.values
        folder = task_files.local_copy(task.digest)
        return Assignment(
            attempt_id=turn.attempt_id,
            task=read_task(folder, task.name),
            task_folder=folder,
            overrides=turn.attempt.trial.job.overrides | turn.attempt.trial.own_entry.overrides,
            trusted=task.dataset.trusted,
            reward_key=task.dataset.reward_key,
            role="regrade",
            agent="",
            model="",
            options={},
            agent_config=AgentConfig("", {}, ModelService(), None, settings.HOME, "", ()),  # no agent runs
            queued_at=turn.not_before.timestamp(),
            backoff_sec=settings.BACKOFF_SEC,
            recorder=recorder_for(journal, self._keyring),
            stop=stop,
            agent_variables={},
            keys={},
            allowed_variables={name: values[name] for name in settings.ALLOWED_TASK_VARIABLES if name in values},
        )


def _remains(turn: RegradedAttempt) -> RegradeInputs:
    attempt = turn.attempt
    snapshots = list(attempt.snapshots.all())
    lost = [] if turn.task.regrade.files_only else [item for snapshot in snapshots for item in snapshot.running]
    return RegradeInputs(
        ending=_ending(turn),
        steps=[phase["step"] for phase in attempt.phases if phase["phase"] == Phase.VERIFIER],
        open_saved=partial(artifacts.opened, attempt),
        images={snapshot.step: snapshot.image for snapshot in snapshots},
        lost=list(dict.fromkeys(lost)),
    )


def _ending(turn: RegradedAttempt) -> Ending:
    """How the agent ended, from the first verdict that tells. A suspicion of the former tests goes with them."""
    of_the_tests = {suspicion("", output) for output in turn.attempt.verifier_results.values_list("output", flat=True)}
    for former in turn.attempt.regrades.all():
        if RULES[reason := Reason(former.former_reason)].outcome is None:
            suspect = "" if former.former_suspect in of_the_tests else former.former_suspect
            return Ending(reason, former.former_evidence, suspect=suspect)
    return Ending()


class _Journal:
    """A regrade adds nothing to its attempt's record, so only the log is kept."""

    def __init__(self) -> None:
        self._log = Excerpt(_LOG_HEAD_BYTES, _LOG_TAIL_BYTES)

    def text(self) -> str:
        return "\n".join(plain_lines(self._log.text()))

    def append(self, offset: int, data: bytes) -> None:
        self._log.add(data)

    def add_step(self, number: int, step: dict[str, Any]) -> None:
        pass

    def update(self, **columns: Any) -> None:
        pass
