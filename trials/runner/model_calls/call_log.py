"""Keeps each model call's status and duration, and says whether a timeout was the service's doing."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

from trials.core.faults.provider_faults import ProviderFault
from trials.core.records import ModelCall
from trials.runner.recorder import ALERT, Recorder

_FAILURES_SHOWN = 4


class CallLog:
    """The calls of one run of an agent."""

    def __init__(self, recorder: Recorder) -> None:
        self.calls: list[ModelCall] = []
        self.seconds_lost = 0.0
        self.last_fault: ProviderFault | None = None  # What was wrong with the latest call.
        self._recorder = recorder

    @property
    def has_reply(self) -> bool:
        return any(not call["error"] for call in self.calls)

    def add_reply(self, seconds: float, cut_short: ProviderFault | None = None) -> None:
        self.last_fault = cut_short
        self._add(seconds, 200, "")

    def add_failure(self, seconds: float, fault: ProviderFault) -> None:
        self.last_fault = fault
        self._add(seconds, fault.status, fault.line)

    def _add(self, seconds: float, status: int | None, error: str) -> None:
        started_at = (datetime.now(UTC) - timedelta(seconds=seconds)).isoformat()
        call = ModelCall(started_at=started_at, seconds=round(seconds, 3), status=status, error=error)
        self.calls.append(call)
        self._recorder.model_call(call)
        if error:
            self.seconds_lost += seconds
            self._recorder.say(describe(call), ALERT)

    def failures(self) -> str:
        """The latest failed calls, one a line."""
        return "\n".join([describe(call) for call in self.calls if call["error"]][-_FAILURES_SHOWN:])

    def ending_fault(self) -> ProviderFault | None:
        """An agent that stops after a call that failed or was cut short has not finished its work."""
        if self.last_fault and self.calls[-1]["error"]:
            return replace(self.last_fault, line=self.failures())
        return self.last_fault

    def outage_evidence(self, limit_sec: float) -> str:
        """Why a timeout was the service's doing, or an empty string if it was the agent's."""
        if self.calls and not self.has_reply:
            return f"No model call returned within the limit of {limit_sec:g} s.\n{self.failures()}"
        if self.seconds_lost > limit_sec / 2:
            return f"Failed calls took {self.seconds_lost:.1f} s of the limit of {limit_sec:g} s.\n{self.failures()}"
        return ""


def describe(call: ModelCall) -> str:
    status = f"HTTP {call['status']}" if call["status"] else "No answer"
    return f"{status} after {call['seconds']:.1f} s: {call['error']}"
