"""What a format finds in result files."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Protocol

from trials.core.outcomes import Phase, Reason
from trials.core.records import TestOutcome, Usage

UNKNOWN_AGENT = "unknown"


class Notes(Protocol):
    """Where a format says what it could not read, left out or had to guess."""

    def unreadable(self, path: Path, cause: str) -> None: ...
    def skipped(self, path: Path, why: str) -> None: ...
    def guessed(self, what: str) -> None: ...


@dataclass(frozen=True)
class FoundEntry:
    agent: str
    model: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    overrides: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Fault:
    reason: Reason = Reason.NONE
    phase: Phase | None = None
    evidence: str = ""


@dataclass(frozen=True)
class Section:
    """One phase: when it ran, and the files or text that make up its part of the log."""

    phase: Phase
    started_at: datetime | None = None
    finished_at: datetime | None = None
    output: list[Path | str] = field(default_factory=list)
    step: str = ""


@dataclass(frozen=True)
class FoundGrade:
    rewards: dict[str, float]
    tests: list[TestOutcome] = field(default_factory=list)
    output: str = ""
    step: str = ""


@dataclass(frozen=True)
class Contents:
    """All that an attempt left. It is read only when the attempt is new here."""

    fault: Fault  # as the files record it
    rewards: dict[str, float]
    grades: list[FoundGrade] = field(default_factory=list)
    reward_text: bytes | None = None  # of reward.txt, where `rewards` may be those of another file
    cancelled: bool = False
    agent_started: bool = False
    judged: bool = False  # by Evalsite, which exported it: `fault` and `suspect` stand as they are
    suspect: str = ""
    agent_output: str = ""  # the end of what the agent itself printed or said, never a task's own output
    usage: Usage = field(default_factory=Usage)
    started_at: datetime | None = None
    finished_at: datetime | None = None
    sections: list[Section] = field(default_factory=list)
    trajectory: dict[str, Any] = field(default_factory=dict)  # ATIF, with its steps
    files: Iterable[tuple[str, Path | None]] = ()


@dataclass(frozen=True)
class FoundAttempt:
    key: str  # the same wherever its files are copied
    path: Path
    dataset: str
    task: str
    entry: FoundEntry
    config: dict[str, Any]
    read: Callable[[], Contents]
    order: float = 0  # among the repeats of its task and entry
    suite: str = ""
    checksum: str = ""  # of the task's content
    regrade_of: str = ""  # the tool's id, or else its name, of the trial that this one graded again


@dataclass(frozen=True)
class FoundJob:
    format: str
    name: str
    path: Path
    key: str  # empty if the files give the job no id: then it is known by its attempts
    size: int  # about how many attempts there are
    attempts: Iterator[FoundAttempt]
    config: dict[str, Any] = field(default_factory=dict)
    repeats: int | None = None  # as planned
    planned_trials: int | None = None
    planned_entries: int = 1
    times: tuple[datetime | None, ...] = ()  # the job's own, for when its trials have none
    whole: bool = True  # False if only some of its trials were asked for


def key_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:32]


def is_unnamed(agent: str, model: str, options: dict[str, Any]) -> bool:
    """Whether the entry only stands for one run, because the files do not say what ran."""
    return "run" in options and (agent == UNKNOWN_AGENT or (agent, model) == ("goose", ""))


def entry_options(settings: dict[str, Any]) -> dict[str, Any]:
    """The agent's settings without those that say where its model is served, or at what price.

    They make no other entry, and an address from someone else's file must not receive our keys in a re-run.
    """
    return {
        name: value
        for name, value in settings.items()
        if value is not None
        and name not in ("model_name", "model_info", "api_base", "base_url")
        and "://" not in json.dumps(value)
    }


def differing(**limits: float | None) -> dict[str, float]:
    """The limits that replace the tasks' own."""
    return {name: value for name, value in limits.items() if value and (name, value) != ("timeout_multiplier", 1)}
