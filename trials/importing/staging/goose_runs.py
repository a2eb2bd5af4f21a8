"""Recognises a Goose run that is here already, whatever its folders are called.

Goose gives nothing an id. So two runs are taken as one if they share an eval and nothing in their files disagrees.
The whole run is compared, because two runs may well share one eval, such as a crash with the same message.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from trials.formats.results.found import FoundAttempt, key_of
from trials.formats.results.goose import runs as goose
from trials.formats.results.goose.evals import SECONDS
from trials.formats.results.goose.runs import EvalIdentity, RunIdentity
from trials.models import Attempt, Job


@dataclass(frozen=True)
class _Eval:
    key: str
    name: tuple[str, str]
    identity: EvalIdentity
    has_metrics: bool
    timed: bool  # It holds a measured time, which another run would not repeat.


@dataclass
class _Run:
    id: str
    identity: RunIdentity
    evals: dict[str, _Eval] = field(default_factory=dict)  # The keys are digests of their content.
    in_this_job: str | None = None  # Its number, if the job that is being read holds it too.


def recognised(attempts: Iterable[FoundAttempt]) -> Iterator[FoundAttempt]:
    """Gives each attempt the key under which it is stored already, or else a key that no other run has."""
    known, old_keys = _runs_here()
    # The attempts of one run share the same identity object.
    for _, group in groupby(attempts, key=lambda found: id(found.config["goose_run"])):
        found = list(group)
        identity = found[0].config["goose_run"]
        evals = [_eval(attempt.key, attempt.config) for attempt in found]
        run = _Run(key_of(identity, [(own.key, own.identity) for own in evals]), identity)
        run.evals = {own.identity["content"]: own for own in evals}
        same = _match(run, known)
        if same is None:
            known.append(same := replace(run, evals={}))
        same.in_this_job = identity["number"]
        by_name = _known_by_name(evals, old_keys)
        for attempt, own in zip(found, evals, strict=True):
            content = own.identity["content"]
            key = same.evals.setdefault(content, replace(own, key=key_of(same.id, content))).key
            config = attempt.config | {"goose_run": identity | {"id": same.id}}
            yield replace(attempt, key=own.key if own.key in by_name else key, config=config)


def _eval(key: str, config: dict[str, Any]) -> _Eval:
    recorded = config["goose"]
    identity = config.get("goose_eval") or EvalIdentity(content=key_of(recorded), error_times="", session="")
    timed = bool(identity["error_times"]) or any(name == SECONDS for name, _ in recorded["metrics"])
    return _Eval(key, (recorded["suite"], recorded["eval"]), identity, bool(recorded["metrics"]), timed)


def _runs_here() -> tuple[list[_Run], set[str]]:
    """Also returns the keys of attempts that the first release stored with no identity. Each repeat is one run."""
    runs: dict[str, _Run] = {}
    old_keys = set()
    jobs = Job.objects.filter(imported_as=goose.FORMAT.name)
    attempts = Attempt.objects.filter(trial__job__in=jobs, config__has_key="goose").order_by("pk")
    columns = ("import_key", "config", "trial__entry__model", "trial__job", "trial__entry", "trial__repeat")
    for key, config, model, *place in attempts.values_list(*columns):
        if identity := config.get("goose_run"):
            run_id = identity["id"]
        else:
            old_keys.add(key)
            run_id = key_of(place)
            provider = model.partition("/")[0].lower()
            identity = RunIdentity(
                command="", provider=provider, start_time="", model=model, model_is_listed=False, number=""
            )
        own = _eval(key, config)
        runs.setdefault(run_id, _Run(run_id, identity)).evals[own.identity["content"]] = own
    return list(runs.values()), old_keys


def _known_by_name(evals: list[_Eval], old_keys: set[str]) -> set[str]:
    """The first release made keys from folders' names. A shared crash alone does not show that it is the same run."""
    hits = [own for own in evals if own.key in old_keys]
    return {own.key for own in hits} if len(hits) == len(evals) or any(own.has_metrics for own in hits) else set()


def _match(run: _Run, known: list[_Run]) -> _Run | None:
    def likeness(other: _Run) -> tuple[int, bool, bool]:
        shared = len(run.evals.keys() & other.evals.keys())
        return (
            shared,
            other.identity["model"] == run.identity["model"],
            other.identity["number"] == run.identity["number"],
        )

    return max((other for other in known if _is_same(run, other)), key=likeness, default=None)


def _is_same(run: _Run, other: _Run) -> bool:
    shared = [(own, other.evals[content]) for content, own in run.evals.items() if content in other.evals]
    if not shared or _differ(run.identity, other.identity, "command", "provider", "start_time"):
        return False
    if any(_differ(ours.identity, theirs.identity, "error_times", "session") for ours, theirs in shared):
        return False
    names = {own.name for own in run.evals.values()} & {own.name for own in other.evals.values()}
    if names != {own.name for own, _ in shared}:
        return False
    # Within one benchmark, only a copy of a folder repeats a run, and a copy keeps the run's number and start.
    is_copy = run.identity["start_time"] and other.in_this_job == run.identity["number"]
    if other.in_this_job is not None and not is_copy:
        return False
    both_listed = run.identity["model_is_listed"] and other.identity["model_is_listed"]
    if both_listed and _differ(run.identity, other.identity, "model"):
        return False
    # Without a measured time, two runs can come out exactly alike, and only their names tell them apart.
    return any(own.timed for own, _ in shared) or not _differ(run.identity, other.identity, "model", "number")


def _differ(first: Any, second: Any, *names: str) -> bool:
    return any(first[name] and second[name] and first[name] != second[name] for name in names)
