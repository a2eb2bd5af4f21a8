"""Goose: the `<provider>-<model>/run-<N>/...` folders of `goose bench`, and the single files of `run-benchmarks.sh`."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from trials.formats.results import goose_eval
from trials.formats.results.fields import Record, parse
from trials.formats.results.folders import NOWHERE, Folder, Unreadable, read_bytes, read_object
from trials.formats.results.found import FoundAttempt, FoundEntry, FoundJob, Notes, key_of
from trials.formats.results.goose_eval import Eval

FORMAT = "Goose"
DATASET = "goose-bench"
EVAL_FILE = "eval-results.json"
SUMMARY_FILE = "run-results-summary.json"
RUN = re.compile(r"run-(\d{1,6})\b.*")  # a copy's name may go on, as "run-0 (1)" does


class Suite(Record):
    name: str = ""
    evaluations: list[Any]


class Summary(Record):
    provider: str = ""
    start_time: str = ""
    suites: list[Suite]


class Model(Record):
    provider: str
    name: str


class Config(Record):
    models: list[Model] = []


class RunMarks(TypedDict):
    """What tells one run from another, as Goose gives nothing an id. An empty value is unknown."""

    command: str  # that wrote it: `goose bench`, or `run-benchmarks.sh`
    provider: str
    start_time: str
    model: str
    model_is_listed: bool  # in config.cfg, and so more than a folder's name
    number: str


class EvalMarks(TypedDict):
    content: str
    error_times: str
    session: str


@dataclass(frozen=True)
class Run:
    names: tuple[str, ...]  # of its folders or its file
    command: str
    number: str
    entry: FoundEntry | None  # None if the files name no model
    model_is_listed: bool
    summary: Summary
    started_at: datetime | None


class Placed(NamedTuple):
    path: Path
    suite: str
    result: Eval
    folder: Folder


def is_summary(document: dict[str, Any]) -> bool:
    return isinstance(document.get("suites"), list)


def is_eval(document: dict[str, Any]) -> bool:
    return "name" in document and "metrics" in document and "errors" in document


def _is_run(folder: Folder) -> bool:
    if folder.file(SUMMARY_FILE):
        return True
    if not RUN.fullmatch(folder.name) or any(inner.file(SUMMARY_FILE) for inner in folder.folders()):
        return False
    return bool(_eval_folders(folder))


def _runs(model: Folder) -> list[Folder]:
    return [run for run in model.folders() if _is_run(run)]


def runs_in(folder: Folder) -> list[Folder]:
    """The runs of a benchmark's folder, of one model's folder, or the run that this folder is."""
    if _is_run(folder):
        return [folder]
    return _runs(folder) or [run for model in folder.folders() for run in _runs(model)]


def read_benchmark(folder: Folder, runs: list[Folder], notes: Notes) -> FoundJob:
    top = Folder(runs[0].path.parent.parent)
    recorded: dict[str, Any] = {}
    config = Config()
    try:
        for path in top.named("config.cfg"):
            recorded = read_object(path)
            config = parse(Config, recorded, path)
    except Unreadable as error:
        notes.unreadable(error.path, error.cause)
    unnamed: dict[Path, FoundEntry] = {}
    attempts = (attempt for run in runs for attempt in _run_attempts(run, config, unnamed, notes))
    size = sum(len(_eval_folders(run)) or 1 for run in runs)
    name = top.name if recorded else folder.name
    return FoundJob(FORMAT, name, folder.path, "", size, attempts, recorded, whole=folder.path == top.path)


def read_file(path: Path, document: dict[str, Any], folder: Folder, notes: Notes) -> FoundJob:
    """A summary or one eval, on its own."""
    if is_eval(document):
        document = {"suites": [{"evaluations": [document]}]}
    summary = parse(Summary, document, path)
    entry = None if path.name in (SUMMARY_FILE, EVAL_FILE) else _guessed_entry(path.stem, summary.provider, notes)
    place = folder if path.name == EVAL_FILE and folder.files(".jsonl") else NOWHERE
    evals = [Placed(path, suite, result, place) for suite, result in _evals(summary, path, notes)]
    command = "run-benchmarks.sh" if entry else ""  # any other file may have come out of a run's folder
    run = Run((path.stem, summary.start_time), command, "", entry, False, summary, _start(summary, path, notes))
    attempts = _attempts(run, entry or _unnamed_entry(run, evals, notes), evals, notes)
    return FoundJob(FORMAT, path.stem, path, "", len(evals), attempts, whole=False)


def _listed_entry(folder: str, config: Config) -> FoundEntry | None:
    for model in sorted(config.models, key=lambda model: -len(model.name)):
        # A model's tool shim follows its name, and makes another entry.
        if f"{folder}-shim-model-".startswith(named := f"{model.provider}-{model.name}-shim-model-"):
            shim = folder[len(named) :]
            return FoundEntry("goose", f"{model.provider}/{model.name}", {"tool_shim": shim} if shim else {})
    return None


def _guessed_entry(name: str, provider: str, notes: Notes) -> FoundEntry | None:
    """From the name of a model's folder or file, if it has the form `<provider>-<model>`."""
    name = re.sub(r"(?: \(\d+\)| (?:- )?copy(?: \d+)?)+$", "", name, flags=re.IGNORECASE)
    provider = provider.strip().lower()
    if not provider and "-" in name and not RUN.fullmatch(name):
        provider = name.partition("-")[0]
        notes.guessed(f"In {name}, the provider is taken to be {provider}.")
    if not provider or not name.lower().startswith(f"{provider.lower()}-"):
        return None
    model, _, shim = name[len(provider) + 1 :].partition("-shim-model-")
    return FoundEntry("goose", f"{provider}/{model}", {"tool_shim": shim} if shim else {})


def _unnamed_entry(run: Run, evals: list[Placed], notes: Notes) -> FoundEntry:
    notes.guessed(
        "A Goose run that names no model, and is not here already, is an entry of its own."
        " --model names it, and so does importing its whole benchmark."
    )
    mark = key_of(run.summary.start_time, [placed.result.model_dump() for placed in evals])[:6]
    return FoundEntry("goose", "", {"run": f"{run.summary.provider} {mark}".strip()})


def _start(summary: Summary, path: Path, notes: Notes) -> datetime | None:
    if (time := goose_eval.read_time(summary.start_time)) is None and summary.start_time:
        notes.skipped(path, f"its start_time {summary.start_time!r} is left out, as it is not YYYY-MM-DD HH:MM:SS")
    return time


def _eval_folders(run: Folder) -> list[Folder]:
    return [folder for folder in run.walk(5) if folder.file(EVAL_FILE)]


def _evals(summary: Summary, path: Path, notes: Notes) -> Iterator[tuple[str, Eval]]:
    for suite in summary.suites:
        for number, document in enumerate(suite.evaluations, 1):
            try:
                yield suite.name, parse(Eval, document, path, f"suite {suite.name}, eval {number}")
            except Unreadable as error:
                notes.unreadable(error.path, error.cause)


def _run_attempts(
    folder: Folder, config: Config, unnamed: dict[Path, FoundEntry], notes: Notes
) -> Iterator[FoundAttempt]:
    """`unnamed` has the entry of each model's folder that names no model, which its runs share."""
    summary, summary_path = Summary(suites=[]), folder.path / SUMMARY_FILE
    try:
        if folder.file(SUMMARY_FILE):
            summary = parse(Summary, read_object(summary_path), summary_path)
    except Unreadable as error:
        notes.unreadable(error.path, error.cause)
    summarised = {result.name: (suite, result) for suite, result in _evals(summary, summary_path, notes)}
    evals = []
    for place in _eval_folders(folder):
        path = place.path / EVAL_FILE
        try:
            result = parse(Eval, read_object(path), path)
        except Unreadable as error:
            notes.unreadable(error.path, error.cause)
            continue
        suite = summarised.pop(result.name, (":".join(place.path.relative_to(folder.path).parts[:-1]), None))[0]
        evals.append(Placed(path, suite, result, place))
    evals += [Placed(summary_path, suite, result, NOWHERE) for suite, result in summarised.values()]

    # An archive of a run often unpacks into a folder of the run's own name.
    model = next((above for above in folder.path.parents if not RUN.fullmatch(above.name)), folder.path)
    listed = _listed_entry(model.name, config)
    numbered = RUN.fullmatch(folder.name)
    run = Run(
        names=(folder.path.parent.parent.name, folder.path.parent.name, folder.name),
        command="goose bench",
        number=numbered[1] if numbered else "",
        entry=listed or _guessed_entry(model.name, summary.provider, notes),
        model_is_listed=listed is not None,
        summary=summary,
        started_at=_start(summary, summary_path, notes),
    )
    # Runs that only lie side by side, under names of a person's choosing, may be of different models.
    shared = model if numbered else folder.path
    return _attempts(run, run.entry or unnamed.setdefault(shared, _unnamed_entry(run, evals, notes)), evals, notes)


def _attempts(run: Run, entry: FoundEntry, evals: list[Placed], notes: Notes) -> Iterator[FoundAttempt]:
    """Their keys depend on the folders' names. `trials.importing.goose_runs` finds those that are here under others."""
    marks = RunMarks(
        command=run.command,
        provider=run.summary.provider.strip().lower(),
        start_time=run.summary.start_time,
        model=" ".join([entry.model, *entry.options.values()]) if run.entry else "",
        model_is_listed=run.model_is_listed,
        number=run.number,
    )
    for path, suite, result, folder in evals:
        prefix, _, short_name = result.name.rpartition(":")
        suite = prefix or suite
        values = result.model_dump(mode="json", include={"metrics": True, "errors": {"__all__": {"level", "message"}}})
        recorded = {"suite": suite, "eval": short_name, **values}
        times = [problem.timestamp for problem in result.errors if problem.timestamp]
        own = EvalMarks(content=key_of(recorded), error_times=key_of(times) if times else "", session=_digest(folder))
        yield FoundAttempt(
            key=key_of(FORMAT, run.names, recorded),
            path=path,
            dataset=DATASET,
            task=":".join(filter(None, [suite, short_name])),
            entry=entry,
            config={"goose": recorded, "goose_run": marks, "goose_eval": own},
            read=partial(goose_eval.contents, result, entry, run.started_at, folder, notes),
            order=int(run.number or 0),
            suite=suite,
        )


def _digest(folder: Folder) -> str:
    """Of an eval's sessions, whatever their line endings."""
    with suppress(Unreadable):
        if lines := [line for path in folder.files(".jsonl") for line in read_bytes(path).splitlines()]:
            return hashlib.sha256(b"".join(lines)).hexdigest()[:32]
    return ""
