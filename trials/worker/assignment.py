"""Turns a claimed attempt into the runner's assignment. Here, and nowhere before, keys get their values."""

import os
from collections.abc import Mapping
from functools import lru_cache

from django.conf import settings

from trials.core import variables
from trials.core.masking import Masker, is_secret_name, looks_like_secret
from trials.core.outcomes import Reason
from trials.formats.tasks.discovery import read_task
from trials.formats.tasks.spec import TaskSpec, unsupported_refusal
from trials.models import Attempt
from trials.runner.assignment import Assignment
from trials.runner.control import Fault, Stop
from trials.runner.recorder import Journal, Recorder
from trials.storage import task_files
from trials.worker import equipping, pinning


class Keyring:
    def __init__(self, given: Mapping[str, str]) -> None:
        """`given` holds the keys from a command line, which exist in this process's memory alone."""
        self.values = variables.offered(os.environ, settings.ALLOWED_TASK_VARIABLES) | dict(given)
        self.fingerprints = {name: variables.fingerprint(name, value) for name, value in self.values.items()}
        self.masker = Masker(
            value
            for name, value in self.values.items()
            # A number under a name such as TOKEN_LIMIT is no key, and masking it would garble other numbers.
            if name in given or looks_like_secret(value) or (is_secret_name(name) and not value.isdecimal())
        )


def recorder_for(journal: Journal, keyring: Keyring) -> Recorder:
    return Recorder(journal, keyring.masker, settings.LOG_LIMIT_MB << 20, settings.ARTIFACT_LIMIT_MB << 20)


def assign(attempt: Attempt, keyring: Keyring, recorder: Recorder, stop: Stop) -> Assignment:
    """The attempt comes with its trial, task, entry and job, so this touches no database."""
    trial, job, entry = attempt.trial, attempt.trial.job, attempt.trial.own_entry
    materials = pinning.materials(attempt, keyring.values)
    folder = task_files.local_copy(trial.task.digest)
    spec = _spec(trial.task.digest, trial.task.name)
    if spec.unsupported:  # an earlier release may have stored the task without noticing
        raise Fault(Reason.ENVIRONMENT_FAILED, unsupported_refusal(spec.unsupported))
    allowed = settings.ALLOWED_TASK_VARIABLES
    if unread := variables.withheld(spec.variable_templates, os.environ, allowed):
        raise Fault(Reason.ENVIRONMENT_FAILED, variables.withheld_message(f"The task {spec.name}", unread))
    return Assignment(
        attempt_id=attempt.pk,
        task=spec,
        task_folder=folder,
        overrides=job.overrides | entry.overrides,
        trusted=trial.task.dataset.trusted,
        reward_key=trial.task.dataset.reward_key,
        agent=entry.agent,
        model=entry.model,
        options=materials.options,
        agent_config=equipping.kit_for(attempt, keyring.values, materials),
        queued_at=(trial.queued_at or job.created_at).timestamp(),
        backoff_sec=settings.BACKOFF_SEC,
        list_changes=settings.LIST_CHANGES,
        recorder=recorder,
        stop=stop,
        agent_variables=equipping.agent_variables(attempt, keyring.values),
        keys=keyring.values,
        allowed_variables={name: value for name, value in keyring.values.items() if name in allowed},
    )


@lru_cache(maxsize=4096)
def _spec(digest: str, name: str) -> TaskSpec:
    return read_task(task_files.local_copy(digest), name)
