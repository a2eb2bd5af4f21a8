"""Recognises a Goose run that is here already, whatever its folders are called.

Goose gives nothing an id. So two runs are taken as one if they share an eval and nothing in their files disagrees.
The whole run is compared, because two runs may well share one eval, such as a crash with the same message.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from trials.formats.results import goose
from trials.formats.results.found import FoundAttempt, key_of
from trials.formats.results.goose import EvalMarks, RunMarks
from trials.formats.results.goose_eval import SECONDS
from trials.models import Attempt, Job


@dataclass(frozen=True)
class _Eval:
    key: str
    name: tuple[str, str]
    marks: EvalMarks
    has_metrics: bool
    timed: bool  # it holds a measured time, which another run would not repeat


@dataclass
class _Run:
    id: str
    marks: RunMarks
    evals: dict[str, _Eval] = field(default_factory=dict)  # by their content
    in_this_job: str | None = None  # the number under which the files being read hold it


def recognised(attempts: Iterable[FoundAttempt]) -> Iterator[FoundAttempt]:
    """The attempts, each under the key that it has here, or else under one that no other run has."""
    known, unmarked_keys = _runs_here()
    # The attempts of one run share one object of marks.
    for _, group in groupby(attempts, key=lambda found: id(found.config["goose_run"])):
        found = list(group)
        marks = found[0].config["goose_run"]
        evals = [_eval(attempt.key, attempt.config) for attempt in found]
        run = _Run(key_of(marks, [(own.key, own.marks) for own in evals]), marks)
        run.evals = {own.marks["content"]: own for own in evals}
        same = _match(run, known)
        if same is None:
            known.append(same := replace(run, evals={}))
        same.in_this_job = marks["number"]
        by_name = _known_by_name(evals, unmarked_keys)
        for attempt, own in zip(found, evals, strict=True):
            content = own.marks["content"]
            key = same.evals.setdefault(content, replace(own, key=key_of(same.id, content))).key
            config = attempt.config | {"goose_run": marks | {"id": same.id}}
            yield replace(attempt, key=own.key if own.key in by_name else key, config=config)


def _eval(key: str, config: dict[str, Any]) -> _Eval:
    recorded = config["goose"]
    marks = config.get("goose_eval") or EvalMarks(content=key_of(recorded), error_times="", session="")
    timed = bool(marks["error_times"]) or any(name == SECONDS for name, _ in recorded["metrics"])
    return _Eval(key, (recorded["suite"], recorded["eval"]), marks, bool(recorded["metrics"]), timed)


def _runs_here() -> tuple[list[_Run], set[str]]:
    """Also the keys of attempts that were stored without marks. Their runs are pieced together from their repeats."""
    runs: dict[str, _Run] = {}
    unmarked = set()
    jobs = Job.objects.filter(imported_as=goose.FORMAT)
    attempts = Attempt.objects.filter(trial__job__in=jobs, config__has_key="goose").order_by("pk")
    columns = ("import_key", "config", "trial__entry__model", "trial__job", "trial__entry", "trial__repeat")
    for key, config, model, *place in attempts.values_list(*columns):
        if marks := config.get("goose_run"):
            run_id = marks["id"]
        else:
            unmarked.add(key)
            run_id = key_of(place)
            provider = model.partition("/")[0].lower()
            marks = RunMarks(
                command="", provider=provider, start_time="", model=model, model_is_listed=False, number=""
            )
        own = _eval(key, config)
        runs.setdefault(run_id, _Run(run_id, marks)).evals[own.marks["content"]] = own
    return list(runs.values()), unmarked


def _known_by_name(evals: list[_Eval], unmarked_keys: set[str]) -> set[str]:
    """Attempts without marks have keys made from their folders' names. A crash alone does not show the same run."""
    hits = [own for own in evals if own.key in unmarked_keys]
    return {own.key for own in hits} if len(hits) == len(evals) or any(own.has_metrics for own in hits) else set()


def _match(run: _Run, known: list[_Run]) -> _Run | None:
    def likeness(other: _Run) -> tuple[int, bool, bool]:
        shared = len(run.evals.keys() & other.evals.keys())
        return shared, other.marks["model"] == run.marks["model"], other.marks["number"] == run.marks["number"]

    return max((other for other in known if _is_same(run, other)), key=likeness, default=None)


def _is_same(run: _Run, other: _Run) -> bool:
    shared = [(own, other.evals[content]) for content, own in run.evals.items() if content in other.evals]
    if not shared or _differ(run.marks, other.marks, "command", "provider", "start_time"):
        return False
    if any(_differ(ours.marks, theirs.marks, "error_times", "session") for ours, theirs in shared):
        return False
    names = {own.name for own in run.evals.values()} & {own.name for own in other.evals.values()}
    if names != {own.name for own, _ in shared}:
        return False
    # Within one benchmark, only a copy of a folder repeats a run, and a copy keeps the run's number and start.
    if other.in_this_job is not None and not (run.marks["start_time"] and other.in_this_job == run.marks["number"]):
        return False
    if run.marks["model_is_listed"] and other.marks["model_is_listed"] and _differ(run.marks, other.marks, "model"):
        return False
    # Without a measured time, two runs can come out exactly alike, and only their names tell them apart.
    return any(own.timed for own, _ in shared) or not _differ(run.marks, other.marks, "model", "number")


def _differ(first: Any, second: Any, *marks: str) -> bool:
    return any(first[mark] and second[mark] and first[mark] != second[mark] for mark in marks)
