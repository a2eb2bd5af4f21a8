"""Makes a started sandbox ready for the agent."""

import shlex
from contextlib import AbstractContextManager
from typing import Protocol

from trials.core.faults.fault_patterns import last_lines
from trials.core.outcomes import Phase, Reason
from trials.formats import folders
from trials.formats.tasks import terminal_bench_task
from trials.formats.tasks.spec import HealthCheck
from trials.runner.assignment import Assignment
from trials.runner.control import Deadline, Fault
from trials.runner.sandbox import Command, Sandbox, uploading

_STEP_SETUP_TIMEOUT_SEC = 3600


class Provider(Protocol):
    def start(self, work: Assignment) -> AbstractContextManager[Sandbox]:
        """The task's environment, running, with its `log_folders`."""


def log_folders(work: Assignment) -> list[str]:
    """Any user may write to these."""
    own = ["/logs", "/agent-logs"] if work.task.format == terminal_bench_task.FORMAT else []
    return [*own, "/logs/agent", "/logs/verifier", "/logs/artifacts"]


def prepare(work: Assignment, sandbox: Sandbox) -> None:
    environment = work.task.environment
    if environment.copy_context:
        with uploading(sandbox) as upload:
            upload.folder(folders.inside(work.task_folder, environment.context), sandbox.workdir)
    for check in filter(None, [sandbox.healthcheck, environment.healthcheck]):
        await_health(work, sandbox, check)


def prepare_step(work: Assignment, sandbox: Sandbox) -> None:
    step, user = work.step, work.task.agent.user
    if not step or not (step.workdir or step.healthcheck):
        return
    work.recorder.begin(Phase.ENVIRONMENT, step.name)
    sandbox.set_network(work.task.environment.network)
    if step.workdir:
        files = folders.inside(work.task_folder, step.workdir)
        with uploading(sandbox) as upload:
            upload.folder(files, sandbox.workdir)
        if (files / "setup.sh").exists():
            command = Command(f"bash {shlex.quote(sandbox.workdir.rstrip('/'))}/setup.sh", user)
            ran = sandbox.run(command, Deadline(_STEP_SETUP_TIMEOUT_SEC), work.recorder.write)
            if ran.exit_code != 0:
                evidence = f"The setup.sh of {step.name} {ran.ending}.\n{last_lines(ran.output)}"
                raise Fault(Reason.ENVIRONMENT_FAILED, evidence.strip())
    if step.healthcheck:
        await_health(work, sandbox, step.healthcheck, user)


def await_health(work: Assignment, sandbox: Sandbox, check: HealthCheck, user: str = "") -> None:
    """As Docker's HEALTHCHECK: failures during the start period do not count."""
    work.recorder.say(f"Waiting for the health check: {check.command}")
    start_period, failures, tries = Deadline(check.start_period_sec), 0, 0
    while True:
        starting = check.start_period_sec > 0 and not start_period.passed
        ran = sandbox.run(Command(check.command, user), Deadline(check.timeout_sec), work.recorder.write)
        if ran.exit_code == 0:
            return
        tries += 1
        failures += not starting
        if not starting and failures >= check.retries:
            evidence = f"The health check `{check.command}` failed {tries} times; it last {ran.ending}."
            raise Fault(Reason.ENVIRONMENT_FAILED, f"{evidence}\n{last_lines(ran.output)}".strip())
        work.stop.sleep(check.start_interval_sec if starting else check.interval_sec)
