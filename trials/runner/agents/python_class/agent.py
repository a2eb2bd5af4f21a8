"""A user's agent that is one Python class, run in the worker."""

import threading
import traceback
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from trials.core.faults.fault_patterns import fault_in_raised, last_lines
from trials.core.outcomes import Reason
from trials.runner.agents.base import Agent, Ending, atif_usage
from trials.runner.assignment import Assignment
from trials.runner.control import Fault, OutOfTime, Stopped, interruptible
from trials.runner.model_calls.client import ContextFull, ModelClient, load_litellm
from trials.runner.recorder import COMMAND, PLAIN, now
from trials.runner.sandbox import Sandbox


@dataclass(frozen=True)
class Result:
    output: str
    exit_code: int | None  # None: it ran out of time


class Task:
    """What an agent is given to work with."""

    def __init__(self, agent: Agent, instruction: str) -> None:
        self.instruction = instruction
        self.model = agent.service.model
        self.mcp_servers = agent.work.task.mcp_servers
        self.skills_dir = agent.work.task.skills_dir
        self._agent, self._recorder, self._deadline = agent, agent.recorder, agent.deadline
        self._client = ModelClient(agent.work, agent.deadline)
        self._busy = threading.Lock()
        self._fault: Fault | None = None

    def shell(self, command: str, timeout_sec: float | None = None) -> Result:
        """Run a command line with bash in the task's container."""
        with self._busy:
            self._check()
            self._recorder.say(f"$ {command}", COMMAND)
            started_at = now()
            try:
                ran = self._agent.shell(command, timeout_sec=timeout_sec)
            except Fault as fault:
                self._fault = fault
                raise
            output, call_id = self._recorder.masker.text(ran.output), f"call_{self._recorder.step_count + 1}"
            self._recorder.step(
                {
                    "source": "agent",
                    "timestamp": started_at,
                    "message": "",
                    "tool_calls": [
                        {"tool_call_id": call_id, "function_name": "bash", "arguments": {"command": command}}
                    ],
                    "observation": {"results": [{"source_call_id": call_id, "content": output}]},
                }
            )
            return Result(output, ran.exit_code)

    def ask(self, messages: str | list[dict[str, Any]], **parameters: Any) -> Any:
        """Call the job's model. The reply has `content` and `tool_calls`, and `parameters` go to litellm."""
        if not self.model:
            raise Fault(Reason.PROVIDER_REFUSED, "The agent calls a model, and the job names none.")
        with self._busy:
            self._check()
            chat = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
            try:
                reply = self._client.complete(chat, parameters)
            except Fault as fault:
                self._fault = fault
                raise
            self._fault, text = None, reply.message.content or ""
            self._recorder.spend(reply.usage)
            self._recorder.say(text, PLAIN)
            step = {"source": "agent", "timestamp": now(), "model_name": self.model, "message": text}
            self._recorder.step(step | {"metrics": atif_usage(reply.usage)})
            return reply.message

    def _check(self) -> None:
        self._agent.work.stop.check()
        if self._deadline.passed:
            raise OutOfTime


class OwnAgent(ABC):
    """Subclass this. A job's options are the arguments of your `__init__`. Each attempt gets its own instance."""

    version = "unknown"
    setup = ""  # a command line that prepares the container, as root

    @abstractmethod
    def run(self, task: Task) -> None:
        """Work on `task.instruction`, and return when done."""


class PythonAgent(Agent):
    def __init__(self, work: Assignment, sandbox: Sandbox, own_class: type[OwnAgent]) -> None:
        super().__init__(work, sandbox)
        self._class = own_class

    def install(self) -> None:
        options = {name: value for name, value in self.work.options.items() if name != "api_base"}
        try:
            self._own = interruptible(lambda: self._class(**options), self.work.stop, self.deadline)
        except (OutOfTime, Stopped):
            raise
        except (Exception, SystemExit) as error:
            raise Fault(Reason.AGENT_SETUP_FAILED, f"{type(error).__name__}: {error}") from None
        self.version = str(self._own.version)
        if self.service.model:
            interruptible(load_litellm, self.work.stop, self.deadline)
        if self._own.setup:
            self.install_with(self._own.setup)

    def model_hosts(self) -> list[str]:
        return []  # the worker makes its calls

    def run(self, instruction: str) -> Ending:
        self.recorder.step({"source": "user", "message": instruction, "timestamp": now()})
        task = self._task = Task(self, instruction)
        try:
            ending = self._ending_of_own_code(task)
        finally:
            # A thread cannot be killed, but once its last command has ended, it gets no other.
            with task._busy:
                self.save_header()
        if self.deadline.passed:
            raise OutOfTime
        # An outage or a lost container that the agent's own code swallowed still ended its run.
        if task._fault:
            return Ending(task._fault.reason, task._fault.evidence, task._fault.status)
        # An agent that ends on a reply that was cut, or on a full context, has not finished.
        last = task._client.log.last_fault
        return Ending(last.reason, last.line, last.status) if last and not ending.reason else ending

    def at_timeout(self, ending: Ending) -> Ending:
        evidence = self._task._client.log.outage_evidence(self.deadline.seconds)
        return Ending(Reason.SERVER_ERROR, evidence) if evidence else ending

    def _ending_of_own_code(self, task: Task) -> Ending:
        try:
            interruptible(lambda: self._own.run(task), self.work.stop, self.deadline)
        except (OutOfTime, Stopped):
            raise
        except Fault as fault:
            return Ending(fault.reason, fault.evidence, fault.status)
        except ContextFull as error:
            return Ending(Reason.AGENT_LIMIT, f"The model's context is full: {error}")
        except (Exception, SystemExit) as error:
            self.recorder.say(trace := traceback.format_exc(), PLAIN)
            raised = fault_in_raised(f"{type(error).__module__}.{type(error).__name__}", str(error))
            return self.ending_for(raised) if raised else Ending(Reason.AGENT_CRASH, last_lines(trace, 6))
        return Ending()
