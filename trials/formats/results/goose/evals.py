"""One eval of a Goose run: its metrics, its errors and its session."""

import json
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from pydantic import field_validator

from trials.core.faults import fault_patterns
from trials.core.faults.agent_endings import fault_in_goose_notice
from trials.core.outcomes import Phase, Reason
from trials.core.records import Grade, TestOutcome
from trials.formats import atif, goose_messages
from trials.formats.results.fields import Name, Record, in_utc
from trials.formats.results.files import Folder, Unreadable, parse_json, read_bytes
from trials.formats.results.found import Contents, Fault, FoundEntry, PhaseLog
from trials.formats.results.notes import Notes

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
    if isinstance(value, int | float) and abs(value) < 1e13:
        return value
    return str(value)


def read_time(text: str) -> datetime | None:
    with suppress(ValueError):
        return in_utc(datetime.fromisoformat(text))
    return None


class _Session:
    """An eval's session files, which hold one JSON message on each line."""

    def __init__(self, files: list[Path], notes: Notes) -> None:
        self.steps: list[atif.Step] = []
        self.last = goose_messages.read({})
        # A model that only speaks of a fault has not met one, so its words are left out.
        self.own_words: list[str] = []
        for path in files:
            with notes.reading():
                for number, line in enumerate(read_bytes(path).splitlines(), 1):
                    try:
                        self._add(atif.as_object(parse_json(line.strip() or b"{}", path)))
                    except Unreadable as error:
                        notes.unreadable(path, f"line {number}: {error.cause}")

    def _add(self, document: dict[str, Any]) -> None:
        message = goose_messages.read(document)
        if message.results and self.steps:
            self.steps[-1].setdefault("observation", {"results": []})["results"] += message.results
        if not (message.text or message.calls or message.reasoning or message.fault):
            return
        self.last = message
        if message.source != "user":
            self.own_words.append("(the model's words)" if message.from_model else message.text)
        step: atif.Step = {"reasoning_content": message.reasoning, "tool_calls": message.calls}
        if isinstance(created := document.get("created"), int) and 0 < created < 1 << 33:
            step["timestamp"] = datetime.fromtimestamp(created, UTC).isoformat()
        filled = {name: value for name, value in step.items() if value}
        self.steps.append({"source": message.source, "message": message.text, **filled})

    def transcript(self) -> str:
        lines = []
        for step in self.steps:
            lines.append(f"\x1b[1m{step['source']}:\x1b[0m {step['message']}")
            lines += [
                f"> {call['function_name']} {json.dumps(call['arguments'])}" for call in step.get("tool_calls", [])
            ]
            lines += [result["content"] for result in step.get("observation", {}).get("results", [])]
        return "".join(f"{line}\n" for line in lines)


def _fault(result: Eval, metrics: dict[str, Value], last: goose_messages.Message) -> Fault:
    if last.fault:
        return Fault(last.fault.reason, Phase.AGENT, last.fault.line)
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
    session = _Session(sessions, notes)
    suspect = fault_patterns.suspicion("\n".join(problem.message for problem in result.errors))
    started_at = (read_time(session.steps[0].get("timestamp", "")) if session.steps else None) or run_started_at
    seconds = numbers.get(SECONDS, -1)
    finished_at = started_at + timedelta(seconds=seconds) if started_at and 0 <= seconds < 1e7 else None
    # The usage stays unknown: Goose records one total of tokens, which is neither the input nor the output.
    return Contents(
        fault=_fault(result, metrics, session.last),
        rewards=rewards,
        grades=[Grade(rewards, tests=tests, output=output)] if metrics else [],
        suspect="The model service gave only empty replies" if session.last.reports_empty_replies else suspect,
        agent_started=True,
        agent_output="\n".join(session.own_words),
        started_at=started_at,
        finished_at=finished_at,
        phases=[
            PhaseLog(Phase.AGENT, started_at, finished_at, [session.transcript()]),
            PhaseLog(Phase.VERIFIER, finished_at, finished_at, [output]),
        ],
        trajectory=atif.from_steps(sessions[0].stem if sessions else "", entry.agent, entry.model, session.steps),
        files=(
            (name.replace("artifacts/", "agent/", 1) if path in sessions else name, path)
            for name, path in folder.tree("artifacts")
        ),
    )
