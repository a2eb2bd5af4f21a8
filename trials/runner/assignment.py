"""All that one attempt is given. The runner knows nothing else of the job, and nothing of the database."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from trials.core import variables
from trials.core.outcomes import Reason
from trials.formats.tasks.limits import Limits, limits_for
from trials.formats.tasks.spec import StepSpec, TaskSpec
from trials.runner.agents.config import AgentConfig
from trials.runner.control import Fault, Stop
from trials.runner.recorder import Recorder
from trials.runner.sandbox import Sandbox


@dataclass(frozen=True)
class Assignment:
    attempt_id: int
    task: TaskSpec
    task_folder: Path
    overrides: Mapping[str, float]
    reward_key: str
    agent: str
    model: str
    options: Mapping[str, Any]
    agent_config: AgentConfig
    queued_at: float  # a build that failed before this Unix time is tried again
    backoff_sec: float
    recorder: Recorder
    stop: Stop
    agent_variables: Mapping[str, str] = field(repr=False)  # the job's, with their values
    keys: Mapping[str, str] = field(repr=False)  # the worker's keys and model endpoints
    allowed_variables: Mapping[str, str] = field(repr=False)  # all that a task may read
    trusted: bool = False  # the task may ask for the engine's machine
    list_changes: bool = False  # record which files the agent changed
    step: StepSpec | None = None  # if set, `task` is that step alone
    is_last_step: bool = True
    role: str = ""  # what its sandbox is for, if not for the agent
    # If the job keeps snapshots: it is given the step, the container, and the processes that still run in it.
    keep_snapshot: Callable[["Assignment", Sandbox, list[str]], None] | None = None

    @cached_property
    def limits(self) -> Limits:
        return limits_for(self.task, self.overrides)

    @property
    def step_name(self) -> str:
        return self.step.name if self.step else ""

    def steps(self) -> Iterator["Assignment"]:
        """Each step as an assignment of its own. A task without steps is its own one step."""
        if not self.task.steps:
            yield self
        for step in self.task.steps:
            yield replace(self, task=self.task.at(step), step=step, is_last_step=step is self.task.steps[-1])

    def file_name(self, name: str) -> str:
        """Where a file is kept among the attempt's."""
        return f"steps/{self.step.name}/{name}" if self.step else name

    def task_env(self, table: Mapping[str, str]) -> dict[str, str]:
        """One of the task's tables of variables. As in Harbor, only a whole value is a template."""
        return self.task_variables(table, whole=True)

    def task_variables(self, templates: Mapping[str, str], whole: bool = False) -> dict[str, str]:
        try:
            return variables.resolve(templates, self.allowed_variables, whole=whole)
        except KeyError as error:
            evidence = f"The task reads {error.args[0]}, which this worker lacks or EVALSITE_ALLOWED_ENV does not list."
            raise Fault(Reason.ENVIRONMENT_FAILED, evidence) from None
