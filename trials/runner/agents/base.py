"""The base class of all agents, which gives each a sandbox, a deadline and a way to report how it ended."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from trials.core.faults.fault_patterns import last_lines
from trials.core.faults.provider_faults import ProviderFault
from trials.core.outcomes import Reason
from trials.core.records import Usage
from trials.formats.agents import option_files
from trials.runner.assignment import Assignment
from trials.runner.collecting import collect
from trials.runner.control import Deadline, Fault, OutOfTime
from trials.runner.model_calls.call_log import CallLog
from trials.runner.sandbox import ROOT, Command, ExecResult, Sandbox, uploading

INSTRUCTION_FILE = "/evalsite/instruction.md"
SAVED_FILES = "/evalsite/agent"
_LOOPBACK_HINT = "In a container, localhost is the container itself. Give an address that containers can reach."


@dataclass(frozen=True)
class Ending:
    """How an agent's run ended."""

    reason: Reason = Reason.NONE
    evidence: str = ""
    status: int | None = None  # The HTTP status of the model service's fault, if it is known.
    own_words: str = ""  # The agent's own output, which is searched for provider errors.
    suspect: str = ""


class Agent(ABC):
    # The sandbox enforces the time limit of an agent that is one command, even while the worker is stalled.
    is_one_command = False
    calls_from_worker = False

    def __init__(self, work: Assignment, sandbox: Sandbox) -> None:
        self.work, self.sandbox, self.recorder = work, sandbox, work.recorder
        self.options, self.service = work.agent_config.options, work.agent_config.service
        self.version = str(work.options.get("version", "unknown"))
        self.deadline = Deadline(work.limits.agent_setup_timeout_sec)
        self.calls = CallLog(self.recorder)  # It stays empty if the agent calls its model from the container.
        self._sessions: list[int] = []

    def install(self) -> None:  # noqa: B027 - most agents have nothing to install
        """Prepare the agent to run. This time is not charged to the agent."""

    @abstractmethod
    def run(self, instruction: str) -> Ending:
        """Work on the task. It may raise OutOfTime once `self.deadline` has passed."""

    def at_timeout(self, ending: Ending) -> Ending:
        """Turn a timeout into a server error, if the time went on waiting for the model service."""
        evidence = self.calls.outage_evidence(self.deadline.seconds)
        return Ending(Reason.SERVER_ERROR, evidence) if evidence else ending

    def close(self) -> None:  # noqa: B027 - most agents hold nothing outside the sandbox
        """Release the agent's processes and files on the worker."""

    def model_hosts(self) -> list[str]:
        """The hosts that it calls from inside the container. They stay in reach under any network policy."""
        return [self.service.host] if self.service.host and not self.calls_from_worker else []

    def set_up(self) -> None:
        try:
            self.install()
        except OutOfTime:
            raise Fault(Reason.AGENT_SETUP_FAILED, f"Set-up took more than {self.deadline.seconds:g} s.") from None

    def work_on(self, instruction: str) -> Ending:
        self.deadline, self._sessions = Deadline(self.work.limits.agent_timeout_sec), []
        self.calls = CallLog(self.recorder)
        try:
            ending = self.run(instruction)
        except OutOfTime:
            ending = self._timeout()
        if ending.reason is Reason.AGENT_TIMEOUT:
            if self._sessions:
                self.sandbox.kill(self._sessions, self.work.task.agent.user)
            ending = self.at_timeout(ending)
        for path, digest in self.work.agent_config.watched.items():
            if option_files.digest(path) != digest:
                evidence = f"{path} changed while the agent ran, so it may have read either content."
                raise Fault(Reason.AGENT_SETUP_FAILED, evidence)
        return ending

    def keep_logs(self) -> None:
        collect(self.sandbox, "/logs/agent", self.recorder.files, self.work.file_name("agent"))

    def shell(
        self,
        line: str,
        env: Mapping[str, str] | None = None,
        timeout_sec: float | None = None,
        on_output: Callable[[bytes], None] | None = None,
    ) -> ExecResult:
        """Run a command as the task's agent user. Its output goes to the live log, or else to `on_output`."""
        command = Command(line, self.work.task.agent.user, {**self.work.agent_variables, **(env or {})})
        ran = self.sandbox.run(command, self.deadline.within(timeout_sec), on_output or self.recorder.write)
        if ran.session and not ran.timed_out:
            self._sessions.append(ran.session)
        if ran.session is None and not self._sessions:
            needs = f"bash, and the user {command.user}" if command.user else "bash"
            evidence = f"No command can start in the container. Does its image have {needs}?\n{last_lines(ran.output)}"
            raise Fault(Reason.ENVIRONMENT_FAILED, evidence.strip())
        return ran

    def install_with(self, line: str, env: Mapping[str, str] | None = None, quiet: bool = False) -> str:
        """Run a set-up command as root, and return its output."""
        command = Command(line, ROOT, {**self.work.agent_variables, **(env or {})})
        ran = self.sandbox.run(command, self.deadline, None if quiet else self.recorder.write)
        if ran.timed_out:
            raise OutOfTime
        if ran.exit_code:
            raise Fault(Reason.AGENT_SETUP_FAILED, f"Set-up exited with {ran.exit_code}.\n{last_lines(ran.output)}")
        return ran.output

    def install_saved_files(self) -> None:
        """Upload a saved agent's files, and then run its set-up script."""
        if files := self.work.agent_config.files:
            with uploading(self.sandbox) as upload:
                upload.folder(files, SAVED_FILES)
        if setup := self.options.get("setup"):
            self.install_with(setup, {"EVALSITE_AGENT_DIR": SAVED_FILES})

    def restart_deadline(self) -> None:
        """Call this after a download that the worker makes once, so that its first attempt is not charged for it."""
        self.deadline = Deadline(self.deadline.seconds)

    def save_header(self, **about_agent: Any) -> None:
        """Record the fields of the ATIF trajectory other than its steps."""
        recorder, work = self.recorder, self.work
        agent = {"name": work.agent, "version": self.version, "model_name": work.model or None, **about_agent}
        totals = {f"total_{name}": value for name, value in atif_usage(recorder.usage).items()}
        recorder.update(
            trajectory={
                "schema_version": "ATIF-v1.8",
                "session_id": f"attempt-{work.attempt_id}",
                "agent": agent,
                "final_metrics": {**totals, "total_steps": recorder.step_count},
                "extra": {"model_calls": recorder.model_calls},
            }
        )

    def ending_for(self, fault: ProviderFault, from_container: bool = False) -> Ending:
        """The ending of an agent that reported this fault itself."""
        evidence = f"The agent's last words: {fault.line}"
        if from_container and fault.reason is Reason.SERVER_ERROR and not fault.status and self.service.on_loopback:
            evidence += f"\n{_LOOPBACK_HINT}"
        return Ending(fault.reason, evidence, fault.status)

    def ending_of_last_call(self) -> Ending | None:
        fault = self.calls.ending_fault()
        return Ending(fault.reason, fault.line, fault.status) if fault else None

    def ending_of(self, ran: ExecResult) -> Ending:
        """How an agent that is one process ended."""
        if ran.timed_out:
            return self._timeout()
        if not ran.exit_code:
            return Ending()
        crash = Ending(Reason.AGENT_CRASH, f"It exited with {ran.exit_code}.\n{last_lines(ran.output)}".strip())
        # Exit code 137 alone says nothing: the agent may have killed itself, and a pipeline may hide the kill.
        if (limit := self.work.limits.memory_mb) and self.sandbox.ran_out_of_memory():
            evidence = f"The engine killed a process at the limit of {limit} MB. {crash.evidence}"
            return replace(crash, reason=Reason.OUT_OF_MEMORY, evidence=evidence)
        return crash

    def _timeout(self) -> Ending:
        return Ending(Reason.AGENT_TIMEOUT, f"It was stopped at its limit of {self.deadline.seconds:g} s.")


def atif_usage(usage: Usage) -> dict[str, Any]:
    return {
        "prompt_tokens": usage.input_tokens,
        "cached_tokens": usage.cached_tokens,
        "completion_tokens": usage.output_tokens,
        "cost_usd": usage.cost_usd,
    }


def load_agent(work: Assignment, sandbox: Sandbox) -> Agent:
    """Make the attempt's agent. The caller must close it."""
    if not work.agent_config.runner:
        raise Fault(Reason.AGENT_SETUP_FAILED, f"This worker has no agent {work.agent!r}. Install its package there.")
    make: Callable[[Assignment, Sandbox], Agent] = pkgutil.resolve_name(work.agent_config.runner)
    return make(work, sandbox)
