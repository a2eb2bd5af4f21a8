"""Passes or fails a job for CI, and says "cannot judge" while trials without a verdict could change the answer."""

import os
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path

import numpy as np

from leaderboards.analysis import wording
from leaderboards.analysis.differences import differing, shortened
from leaderboards.analysis.results import Results, load
from leaderboards.analysis.scope import Scope
from leaderboards.analysis.standings import Board
from leaderboards.analysis.wording import percent
from leaderboards.reports import markdown
from leaderboards.reports.terminal import printable
from trials.core import figures
from trials.core.errors import InputError
from trials.core.statistics import undecided
from trials.core.statistics.paired import difference
from trials.core.statistics.stats import TOLERANCE, Floats, ratio, task_mean
from trials.core.statistics.undecided import Prospects
from trials.models import Entry, Job


class Answer(IntEnum):
    """Valued by exit code."""

    PASSED = 0
    FAILED = 1
    CANNOT_JUDGE = 3


_TITLES = {Answer.PASSED: "Gate passed", Answer.FAILED: "Gate failed", Answer.CANNOT_JUDGE: "Cannot judge"}
_WORST_FIRST = [Answer.FAILED, Answer.CANNOT_JUDGE, Answer.PASSED]


@dataclass(frozen=True)
class GateResult:
    exit_code: int
    sentence: str
    markdown: str
    pairings: list[str] = field(default_factory=list)  # which entry of the baseline each was held against, and why

    def append_to_step_summary(self) -> None:
        """Show the summary on the run's page, when this is GitHub Actions."""
        if path := os.environ.get("GITHUB_STEP_SUMMARY"):
            with Path(path).open("a", encoding="utf-8") as file:
                file.write(f"{self.markdown}\n")


@dataclass(frozen=True)
class _Bounds:
    """One entry's pass rate on each task: as it stands, and as its trials without a verdict could leave it."""

    entry: Entry
    task_ids: list[int]
    now: Floats
    prospects: Prospects
    undecided: str
    missing: int  # trials that an imported job planned and lacks, whose tasks are unknown


def gate(job: Job, min_score: float | None = None, baseline: Job | None = None) -> GateResult:
    """Every entry must hold. With neither a minimum nor a baseline, the minimum is 1."""
    if min_score is None and baseline is None:
        min_score = 1.0
    if min_score is not None and not 0 <= min_score <= 1:
        raise InputError(f"The minimum score is a fraction from 0 to 1, such as 0.8 for 80%, not {min_score:g}.")
    results = load(Scope(jobs=[job]))
    entries = _bounds(results)
    checks = [_reaches(bounds, min_score) for bounds in entries] if min_score is not None else []
    pairings = []
    if baseline:
        earlier = {bounds.entry: bounds for bounds in _bounds(load(Scope(jobs=[baseline])))}
        for new in entries:
            if old := _counterpart(new.entry, list(earlier)):
                checks.append(_holds_up(new, earlier[old], baseline))
                pairings.append(_pairing(new.entry, old))
            else:
                checks.append((Answer.CANNOT_JUDGE, _unpaired(new.entry, list(earlier), baseline)))
    checks = sorted(dict.fromkeys(checks), key=lambda check: _WORST_FIRST.index(check[0]))
    checks = checks or [(Answer.CANNOT_JUDGE, "The job has no trials.")]

    answer = checks[0][0]
    sentence = f"{_TITLES[answer]}. {' '.join(why for given, why in checks if given == answer)}"
    board = Board(results)
    lines = [
        f"## {_TITLES[answer]}: {markdown.text(job)}\n",
        *(f"- **{given.name.replace('_', ' ').capitalize()}.** {markdown.text(why)}" for given, why in checks),
        *(f"- **Baseline.** {markdown.text(pairing)}" for pairing in pairings),
        f"\n{markdown.summary(board.overall, board.overall.usual_k)}{markdown.by_dataset(board)}",
    ]
    return GateResult(int(answer), printable(sentence), "\n".join(lines), list(map(printable, pairings)))


def _bounds(results: Results) -> list[_Bounds]:
    known = results.prospects
    # Trials that never started are left out, but cancelling all of a task's trials must not drop it from the gate.
    dropped = np.where(known.trials == 0, results["planned"], 0)
    prospects = Prospects(known.passed, known.undecided + dropped, known.trials + dropped)
    now = ratio(results["passed"], results.counted(False))
    kinds = {
        "error": results["errors"] - results["stopped"],
        "unfinished trial": results["unfinished"],
        "cancelled trial": results["stopped"] + dropped,
    }
    task_ids = [task.id for task in results.tasks]
    return [
        _Bounds(
            entry,
            task_ids,
            now[at],
            prospects[at],
            wording.listed(
                [figures.counted(int(grid[at].sum()), noun) for noun, grid in kinds.items() if grid[at].any()]
            ),
            int(results.missing[:, at].sum()),
        )
        for at, entry in enumerate(results.entries)
    ]


def _lacking(bounds: _Bounds, where: str) -> tuple[Answer, str]:
    lacks = figures.counted(bounds.missing, "planned trial")
    return Answer.CANNOT_JUDGE, f"{bounds.entry} lacks {lacks} in {where}. Import it again when it has finished."


def _reaches(bounds: _Bounds, minimum: float) -> tuple[Answer, str]:
    if bounds.missing:
        return _lacking(bounds, "this job")
    now, worst, best = (
        float(task_mean(rates)) for rates in (bounds.now, bounds.prospects.worst, bounds.prospects.best)
    )
    needed = f"the minimum of {minimum * 100:g}%"
    if np.isnan(now):
        return Answer.CANNOT_JUDGE, f"{bounds.entry} has no finished trial, only {bounds.undecided}."
    if worst >= minimum - TOLERANCE:
        return Answer.PASSED, f"{bounds.entry} scores {percent(now)}, which meets {needed}."
    if best < minimum - TOLERANCE:
        hope = f" Passing its {bounds.undecided} would give only {percent(best)}." if bounds.undecided else ""
        return Answer.FAILED, f"{bounds.entry} scores {percent(now)}, below {needed}.{hope}"
    return Answer.CANNOT_JUDGE, (
        f"{bounds.entry} has {bounds.undecided}: its score could end anywhere from {percent(worst)} to "
        f"{percent(best)}, on either side of {needed}."
    )


def _counterpart(entry: Entry, earlier: list[Entry]) -> Entry | None:
    return earlier[0] if len(earlier) == 1 else entry.counterpart_in(earlier)


def _pairing(new: Entry, old: Entry) -> str:
    if new == old:
        return f"{new} is paired with itself."
    if not _same_agent_and_model(new, old):
        return f"{new} is paired with {old}, the baseline's only entry."
    changes = [
        f"{name} from {shortened(before)} to {shortened(after)}"
        for name, (before, after) in differing([old, new]).items()
    ]
    return f"{new} is paired with {old} by agent and model. Changed: {'; '.join(changes)}."


def _unpaired(new: Entry, earlier: list[Entry], baseline: Job) -> str:
    if versions := [str(old) for old in earlier if _same_agent_and_model(new, old)]:
        return f"{new} is equally like several entries of the baseline {baseline}, among {wording.some(versions)}."
    return f"{new} has no trials in the baseline {baseline}, nor has another version of its agent and model."


def _same_agent_and_model(first: Entry, second: Entry) -> bool:
    return (first.agent, first.model) == (second.agent, second.model)


def _holds_up(new: _Bounds, old: _Bounds, baseline: Job) -> tuple[Answer, str]:
    if new.missing or old.missing:
        return _lacking(new, "this job") if new.missing else _lacking(old, f"the baseline {baseline}")
    _, ours, theirs = np.intersect1d(new.task_ids, old.task_ids, return_indices=True)
    now = difference(new.now[ours], old.now[theirs])
    against = f"the baseline {baseline}" if old.entry == new.entry else f"{old.entry} in the baseline {baseline}"
    if now.tasks < 2:
        common = figures.counted(now.tasks, "finished task")
        return Answer.CANNOT_JUDGE, f"{new.entry} has {common} in common with {against}; a comparison needs two."
    old_first = Prospects.pair(old.prospects[theirs], new.prospects[ours])
    drops_now = now.significant and now.mean < 0
    evidence = f"on {figures.counted(now.tasks, 'common task')} ({wording.gap(now)})"
    if drops_now and undecided.must_lead(old_first):
        return Answer.FAILED, f"{new.entry} is significantly below {against} {evidence}."
    if not drops_now and not undecided.could_lead(old_first):
        return Answer.PASSED, f"{new.entry} shows no significant drop from {against} {evidence}."
    sides = {"in this job": new.undecided, "in the baseline": old.undecided}
    open_trials = ", and ".join(f"{trials} {where}" for where, trials in sides.items() if trials)
    return Answer.CANNOT_JUDGE, f"Whether {new.entry} is below {against} {evidence} depends on {open_trials}."
