"""One eval of a Goose run: its metrics, its errors and its session."""

import math
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from pydantic import field_validator

from trials.core.faults import fault_patterns
from trials.core.faults.agent_endings import GOOSE_EMPTY_REPLY, fault_in_goose_notice
from trials.core.outcomes import Phase, Reason
from trials.core.records import TestOutcome, Usage
from trials.formats.results import atif, goose_session
from trials.formats.results.fields import Name, Record, in_utc
from trials.formats.results.folders import Folder
from trials.formats.results.found import Contents, Fault, FoundEntry, FoundGrade, Notes, Section

SECONDS = "prompt_execution_time_seconds"

Value = bool | int | float | str


class Problem(Record):
    level: str = ""
    message: str = ""
    timestamp: Any = None


class Eval(Record):
    name: Name
    metrics: list[tuple[str, Value]]
    errors: list[Problem] = []

    @field_validator("metrics", mode="before")
    @classmethod
    def _plain(cls, metrics: Any) -> Any:
        pairs = list(metrics.items()) if isinstance(metrics, dict) else metrics or []
        if not isinstance(pairs, list) or not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
            raise ValueError("each metric must be a pair of a name and a value")
        return [(name, _plain_value(value)) for name, value in pairs]


def _plain_value(value: Any) -> Value:
    tag = ""
    if isinstance(value, dict) and len(value) == 1:
        [(tag, value)] = value.items()
    tag, spelled = tag.lower(), str(value).strip().lower()
    if tag == "boolean" or (not tag and spelled in ("true", "false")):
        if spelled not in ("true", "false", "1", "0", "1.0", "0.0"):
            raise ValueError(f"{value!r} is not a Boolean")
        return spelled in ("true", "1", "1.0")
    if tag in ("integer", "float") and isinstance(value, str):
        value = float(value)
    if isinstance(value, int | float) and abs(value) < 1e13 and math.isfinite(value):
        return value
    return str(value)


def read_time(text: str) -> datetime | None:
    with suppress(ValueError):
        return in_utc(datetime.fromisoformat(text))
    return None


def _fault(result: Eval, metrics: dict[str, Value], steps: list[atif.Step]) -> Fault:
    if fault := goose_session.ending_fault(steps):
        return Fault(fault.reason, Phase.AGENT, fault.line)
    # An eval that has metrics got over whatever it logged.
    messages = [] if metrics else [problem.message for problem in result.errors]
    if isinstance(prompt_error := metrics.get("prompt_error"), str) and prompt_error:
        messages.append(prompt_error)
    for message in messages:
        if fault := fault_in_goose_notice(message) or fault_patterns.fault_in_exception(message):
            return Fault(fault.reason, Phase.AGENT, fault.line)
    if not metrics:
        return Fault(Reason.UNKNOWN, Phase.AGENT, "\n".join(["The eval crashed, and left no metrics.", *messages]))
    if isinstance(score := metrics.get("score"), str):
        return Fault(Reason.REWARD_INVALID, Phase.VERIFIER, f"The score is {score!r}")
    return Fault()


def _suspicion(result: Eval, steps: list[atif.Step]) -> str:
    if goose_session.own_last_words(steps).startswith(GOOSE_EMPTY_REPLY):
        return "The model service gave only empty replies"
    return fault_patterns.suspicion("\n".join(problem.message for problem in result.errors))


def _words(step: atif.Step) -> str:
    """A model that only speaks of a fault has not met one."""
    return "(the model's words)" if step.get("extra", {}).get("of_model") else step["message"]


def contents(
    result: Eval, entry: FoundEntry, run_started_at: datetime | None, folder: Folder, notes: Notes
) -> Contents:
    metrics = dict(result.metrics)
    numbers = {name: value for name, value in metrics.items() if not isinstance(value, str)}
    checks = [(name, value) for name, value in result.metrics if isinstance(value, bool)]
    rewards = {}
    if "score" in numbers:
        rewards = {"reward": float(numbers["score"])}
    elif checks:
        rewards = {"reward": float(all(value for _, value in checks))}
    tests = [TestOutcome(name=name, status="passed" if value else "failed", message="") for name, value in checks]
    lines = [f"{name}: {value}" for name, value in result.metrics]
    output = "".join(f"{line}\n" for line in lines + [f"{error.level}: {error.message}" for error in result.errors])

    sessions = folder.files(".jsonl")
    steps = [step for path in sessions for step in goose_session.steps(path, notes)]
    trajectory = atif.document(sessions[0].stem if sessions else "", entry, steps)
    started_at = (read_time(steps[0].get("timestamp", "")) if steps else None) or run_started_at
    seconds = numbers.get(SECONDS, -1)
    finished_at = started_at + timedelta(seconds=seconds) if started_at and 0 <= seconds < 1e7 else None
    return Contents(
        fault=_fault(result, metrics, steps),
        rewards=rewards,
        grades=[FoundGrade(rewards, tests, output)] if metrics else [],
        suspect=_suspicion(result, steps),
        agent_started=True,
        agent_output="\n".join(_words(step) for step in steps if step["source"] == "agent"),
        # Goose records one total, which must not pass for either input or output.
        usage=Usage(),
        started_at=started_at,
        finished_at=finished_at,
        sections=[
            Section(Phase.AGENT, started_at, finished_at, [goose_session.transcript(steps)]),
            Section(Phase.VERIFIER, finished_at, finished_at, [output]),
        ],
        trajectory=trajectory,
        files=(
            (name.replace("artifacts/", "agent/", 1) if path in sessions else name, path)
            for name, path in folder.tree("artifacts")
        ),
    )
