"""One Harbor trial: its `result.json`, and the folders beside it."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce
from operator import truediv
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import Field

from trials.core.outcomes import RULES, Phase, Reason
from trials.core.records import TestOutcome, Usage
from trials.formats.results import atif, harbor_faults, usage
from trials.formats.results.fields import Amount, Cost, Count, Name, Record, Time, Tokens, parse
from trials.formats.results.folders import NOWHERE, Folder, Unreadable, read_end, read_object
from trials.formats.results.found import Contents, Fault, FoundAttempt, FoundGrade, Notes, Section, differing, key_of
from trials.formats.results.harbor_setup import AgentInfo, Config, SourceTrial, entry_of, entry_variables
from trials.formats.rewards import CTRF, MAX_REWARD_BYTES, REWARD_TEXT, ctrf_tests

_NOT_OUTPUT = ("instruction", "prompt", "exit-code")
# Where our own export puts each phase's output.
EXPORTED_LOGS = {
    Phase.ENVIRONMENT: "trial.log",
    Phase.AGENT_SETUP: "agent/setup/stdout.txt",
    Phase.AGENT: "agent/output.txt",
    Phase.VERIFIER: "verifier/test-stdout.txt",
}


class Timing(Record):
    started_at: Time | None = None
    finished_at: Time | None = None


class AgentResult(Record):
    n_input_tokens: Tokens = None
    n_cache_tokens: Tokens = None
    n_output_tokens: Tokens = None
    cost_usd: Cost = None
    metadata: dict[str, Any] | None = None


class VerifierResult(Record):
    rewards: dict[str, Any] | None = None


class Policy(Record):
    has_valid_reward: bool | None = None


class Raised(Record):
    exception_type: str
    exception_message: str | None = None
    occurred_at: Time | None = None
    policy: Policy | None = None
    policy_override: Policy | None = None

    @property
    def reward_is_valid(self) -> bool:
        return not any(policy and policy.has_valid_reward is False for policy in (self.policy, self.policy_override))


class Turn(Record):
    """The agent's work and its grading: a whole trial, or one step of it."""

    step_name: str = ""
    agent_result: AgentResult | None = None
    verifier_result: VerifierResult | None = None
    exception_info: Raised | None = None
    agent_execution: Timing | None = None
    verifier: Timing | None = None


class Exported(Record):
    """What our own export adds, as Harbor's format has no words for it."""

    key: Name
    repeat: Count
    reason: Reason
    phase: Phase | None
    evidence: str
    suspect: str
    overrides: dict[str, Amount]
    variables: dict[str, str] = Field(default_factory=dict)
    agent_started: bool = False


class Result(Turn):
    task_name: Name
    id: str | None = None
    trial_name: str = ""
    source: str | None = None
    task_checksum: str | None = Field(default=None, max_length=100)
    config: Config | None = None
    agent_info: AgentInfo | None = None
    started_at: Time | None = None
    finished_at: Time | None = None
    environment_setup: Timing | None = None
    agent_setup: Timing | None = None
    step_results: list[Turn] | None = None
    evalsite: Exported | None = None


def read(path: Path, folder: Folder, versions: dict[str, str], notes: Notes) -> FoundAttempt | None:
    document = read_object(path)
    result = parse(Result, document, path)
    if not (result.finished_at or result.verifier_result or result.exception_info):
        notes.skipped(path, "the trial has not finished")
        return None
    config, info = result.config or Config(), result.agent_info or AgentInfo()
    entry = entry_of(config, info)
    dataset = result.source
    if not dataset:
        dataset = PurePosixPath(config.task.path or "").parent.name or "harbor-tasks"
        notes.guessed(f"Harbor trials that name no dataset are filed under {dataset}. --dataset chooses another.")
    identity = (result.id, result.trial_name or folder.name, config.job_id, result.started_at, result.finished_at)
    found = FoundAttempt(
        key=key_of("harbor", *identity, result.task_name, entry.agent, entry.model),
        path=path,
        dataset=f"{dataset}@{versions[dataset]}" if dataset in versions else dataset,
        task=result.task_name,
        entry=entry,
        config={
            **(document.get("config") or {}),
            "trial_id": result.id,
            "trial_name": result.trial_name or folder.name,
            "agent_version": info.version,
            "task_checksum": result.task_checksum,
        },
        read=partial(_contents, result, folder, notes),
        order=result.started_at.timestamp() if result.started_at else 0,
        checksum=result.task_checksum or "",
        regrade_of=source_of(config.source_trial) if config.source_trial else "",
    )
    if not (exported := result.evalsite):
        return found
    return replace(
        found,
        key=exported.key,
        entry=replace(
            entry,
            agent=config.agent.name or entry.agent,
            variables=entry_variables(exported.variables),
            overrides=differing(**exported.overrides),
        ),
        read=partial(_exported_contents, result, exported, folder, notes),
        order=exported.repeat,
    )


def source_of(source: SourceTrial) -> str:
    return (source.trial_id or PurePosixPath(source.path or "").name)[:300]


def _exported_contents(result: Result, exported: Exported, folder: Folder, notes: Notes) -> Contents:
    contents = _contents(result, folder, notes)

    def output(phase: Phase) -> list[Path | str]:
        *places, name = EXPORTED_LOGS[phase].split("/")
        return [*reduce(truediv, places, folder).named(name)]

    return replace(
        contents,
        judged=True,
        agent_started=exported.agent_started or contents.agent_started,
        usage=_recorded_usage(result),
        fault=Fault(exported.reason, exported.phase, exported.evidence),
        suspect=exported.suspect,
        sections=[replace(section, output=output(section.phase)) for section in contents.sections],
    )


def _contents(result: Result, folder: Folder, notes: Notes) -> Contents:
    turns: list[tuple[Turn, Folder]] = [(step, folder / "steps" / step.step_name) for step in result.step_results or []]
    turns = turns or [(result, folder)]
    homes = [_trajectory_home(place) for _, place in turns]
    trajectories = [list(_trajectories(home, notes)) for home in homes]
    trajectory = atif.joined([part for parts in trajectories for part in parts])
    used = [
        usage.of_agent(_recorded_usage(turn), parts, home, notes)
        for (turn, _), parts, home in zip(turns, trajectories, homes, strict=True)
    ]
    if result.step_results and result.agent_result:
        used = [usage.corrected(_recorded_usage(result))]
    agent_logs = [_agent_logs(place / "agent") for _, place in turns]
    setup = (folder / "agent" / "setup").named("stdout.txt", "stderr.txt")
    sections = [
        _section(Phase.ENVIRONMENT, result.environment_setup, []),
        _section(Phase.AGENT_SETUP, result.agent_setup, setup),
    ]
    grades = []
    for (turn, place), logs in zip(turns, agent_logs, strict=True):
        verifier = place / "verifier"
        printed = verifier.named("test-stdout.txt", "test-stderr.txt")
        sections.append(_section(Phase.AGENT, turn.agent_execution, logs, turn.step_name))
        sections.append(_section(Phase.VERIFIER, turn.verifier, printed, turn.step_name))
        if turn.verifier_result or printed:
            output = "".join(map(read_end, printed))
            grades.append(FoundGrade(_rewards(turn), _tests(verifier, notes), output, turn.step_name))
    if result.step_results and result.verifier_result:
        grades.append(FoundGrade(_rewards(result)))

    raising = [turn for turn in [result, *(result.step_results or [])] if turn.exception_info]
    fault = _fault(result, raising, sections)
    # A pane shows what the task's programs printed, and the oracle is a script of the task's.
    own_logs = [path for path in agent_logs[-1] if path.suffix != ".pane" and path.name != "oracle.txt"]
    said = atif.agent_messages(trajectory)
    never_answered = fault.reason is Reason.AGENT_TIMEOUT and all(map(_made_no_call, (turn for turn, _ in turns)))
    return Contents(
        fault=fault,
        rewards=_rewards(result),
        reward_text=None if result.step_results else _reward_text(folder / "verifier"),
        grades=grades,
        agent_started=bool(trajectory) or any(_agent_started(turn) for turn in [result, *(result.step_results or [])]),
        cancelled=bool(result.exception_info and result.exception_info.exception_type == "CancelledError"),
        suspect="The agent ran out of time, and no model call ever returned" if never_answered else "",
        agent_output="\n".join(map(read_end, own_logs)).strip() or "\n".join(said),
        usage=sum(used, Usage()),
        started_at=result.started_at,
        finished_at=result.finished_at,
        sections=sections,
        trajectory=trajectory,
        files=_files(folder, turns),
    )


def _section(phase: Phase, timing: Timing | None, output: list[Path], step: str = "") -> Section:
    timing = timing or Timing()
    return Section(phase, timing.started_at, timing.finished_at, [*output], step)


def _agent_logs(agent: Folder) -> list[Path]:
    commands = (agent / f"command-{number}" for number in range(len(agent.listing.folders)))
    printed = [path for command in commands for path in command.named("stdout.txt", "stderr.txt")]
    # What a command printed is as a rule also in the agent's own log.
    return [path for path in agent.files(".txt", ".pane", ".log") if path.stem not in _NOT_OUTPUT] or printed


def _agent_started(turn: Turn) -> bool:
    return bool((turn.agent_execution and turn.agent_execution.started_at) or turn.verifier_result)


def _trajectory_home(place: Folder) -> Folder:
    homes = [place / "agent", *(place / "artifacts").walk(3)]
    return next((home for home in homes if home.file("trajectory.json")), NOWHERE)


def _trajectories(home: Folder, notes: Notes) -> Iterator[dict[str, Any]]:
    continued = (f"trajectory.cont-{number}.json" for number in range(1, len(home.listing.files)))
    for path in home.named("trajectory.json", *continued):
        try:
            yield atif.read(path)
        except Unreadable as error:
            notes.skipped(error.path, error.cause)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < 1e300 and math.isfinite(value)


def _recorded_rewards(turn: Turn) -> dict[str, Any]:
    return (turn.verifier_result and turn.verifier_result.rewards) or {}


def _rewards(turn: Turn) -> dict[str, float]:
    rewards = _recorded_rewards(turn)
    return {name: float(value) for name, value in rewards.items()} if all(map(_is_number, rewards.values())) else {}


def _reward_text(verifier: Folder) -> bytes | None:
    if not (path := verifier.file(REWARD_TEXT)):
        return None
    with path.open("rb") as file:
        return file.read(MAX_REWARD_BYTES + 1)


def _tests(verifier: Folder, notes: Notes) -> list[TestOutcome]:
    if path := verifier.file(CTRF):
        try:
            return ctrf_tests(read_object(path))
        except Unreadable as error:
            notes.unreadable(error.path, error.cause)
        except ValueError as error:
            notes.unreadable(path, f"it {error}")
    return []


def _fault(result: Result, raising: list[Turn], sections: list[Section]) -> Fault:
    """The first fault that leaves no verdict, else the first. Each is also written to its phase's log."""
    faults = []
    for turn in raising:
        assert turn.exception_info
        kind, message = turn.exception_info.exception_type, turn.exception_info.exception_message or ""
        phase = _phase_of(turn, turn.exception_info, sections)
        fault = harbor_faults.classify(kind, message, phase, reward_is_valid=turn.exception_info.reward_is_valid)
        for section in sections:
            if (section.phase, section.step) == (fault.phase, turn.step_name):
                section.output.append(f"{kind}: {message}\n")
        faults.append(replace(fault, evidence=f"Step {turn.step_name}: {fault.evidence}") if turn.step_name else fault)
    if (recorded := _recorded_rewards(result)) and not _rewards(result):
        faults.append(Fault(Reason.REWARD_INVALID, Phase.VERIFIER, f"The rewards are {recorded}"[:500]))
    return next((fault for fault in faults if RULES[fault.reason].outcome), faults[0] if faults else Fault())


def _phase_of(turn: Turn, raised: Raised, sections: list[Section]) -> Phase | None:
    if turn.verifier_result:
        return Phase.AGENT  # the tests ran to their end, so the fault came before them
    begun = [
        section.phase
        for section in sections
        if section.started_at and turn.step_name in ("", section.step)
        # Older versions wrote the time of an exception without its zone, so it can only rule out the verifier.
        if not (section.phase is Phase.VERIFIER and raised.occurred_at and raised.occurred_at < section.started_at)
    ]
    return begun[-1] if begun else None


def _made_no_call(turn: Turn) -> bool:
    return bool(turn.agent_result and (turn.agent_result.metadata or {}).get("api_request_times_msec") == [])


def _recorded_usage(turn: Turn) -> Usage:
    used = turn.agent_result or AgentResult()
    return Usage(used.n_input_tokens, used.n_cache_tokens, used.n_output_tokens, used.cost_usd)


def _files(folder: Folder, turns: list[tuple[Turn, Folder]]) -> Iterator[tuple[str, Path | None]]:
    yield from ((path.name, path) for path in folder.named("trial.log", "exception.txt"))
    places = {"": folder} | {turn.step_name: place for turn, place in turns}
    # The verifier's files first: they are small, and the evidence that matters most if room runs out.
    for kind in ("verifier", "agent", "artifacts"):
        for step, place in places.items():
            yield from (place / kind).tree(f"{kind}/{step}")
