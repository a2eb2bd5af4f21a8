"""A Goose run counts once, however its folder is named, nested or packed, and two runs never count as one."""

import shutil
from pathlib import Path

import pytest

from tests.trials.importing.files import goose_eval, goose_folder, goose_says, write
from tests.trials.importing.results import everything
from trials.formats.results.found import key_of
from trials.models import Attempt, Entry, Job, Lane, Trial

CRASH = goose_eval("core:files:make", errors=["the extension did not start"])


def write_run(folder, seconds, summary=True):
    evals = [goose_eval(score=1, prompt_execution_time_seconds=seconds), CRASH]
    for result in evals:
        goose_folder(folder, result, goose_says("Done."))
    if summary:
        suites = [{"name": "core:files", "evaluations": evals}]
        content = {"provider": "acme", "start_time": "2026-03-01 10:00:00", "suites": suites}
        write(folder / "run-results-summary.json", content)
    return folder


@pytest.fixture
def bench(tmp_path):
    folder = tmp_path / "bench"
    write(folder / "config.cfg", {"models": [{"provider": "acme", "name": name} for name in ("one", "two")]})
    for seconds, run in enumerate(["acme-one/run-0", "acme-one/run-1", "acme-two/run-0"]):
        write_run(folder / run, seconds + 0.37)
    return folder


def copies(bench, elsewhere):
    """The benchmark and its parts, as people pass them on."""
    for number, part in enumerate([bench, bench / "acme-one", bench / "acme-one/run-1"]):
        yield part
        yield shutil.copytree(part, elsewhere / f"{number}" / "deep" / "from-a-colleague")
        yield shutil.copytree(part, elsewhere / f"{number}" / part.name / part.name).parent
        yield Path(shutil.make_archive(elsewhere / f"{number}" / "results", "zip", part))
    yield bench / "acme-one/run-1/run-results-summary.json"
    yield bench / "acme-one/run-1/core/files/list"


def counts():
    return {entry.model: entry.trials.count() for entry in Entry.objects.all()}


def test_no_copy_of_a_benchmark_is_new(load, bench, tmp_path):
    load(bench)
    before = everything()
    for copy in copies(bench, tmp_path / "copies"):
        assert load(copy).summary.startswith("Nothing is new."), copy
    assert everything() == before


def test_a_lone_run_has_no_model_until_its_benchmark_comes(load, bench, tmp_path):
    load(Path(shutil.make_archive(tmp_path / "run-1", "zip", bench / "acme-one/run-1")))
    assert counts() == {"": 2}
    assert load(bench).new_trials == 4
    assert counts() == {"acme/one": 4, "acme/two": 2}


def test_copies_within_a_benchmark(load, bench):
    shutil.copytree(bench / "acme-one/run-0", bench / "acme-one/run-0 (1)")
    shutil.copytree(bench / "acme-two", bench / "acme-two copy")
    load(bench)
    assert counts() == {"acme/one": 4, "acme/two": 2}


@pytest.mark.parametrize("summary", [True, False])
def test_like_named_folders_with_the_same_crash_are_both_kept(load, tmp_path, summary):
    for place, seconds in (("monday", 1.5), ("tuesday", 2.5)):
        model = write_run(tmp_path / place / "acme-one/run-0", seconds, summary).parent
        load(Path(shutil.make_archive(model, "zip", model)))
    assert sorted(Trial.objects.values_list("outcome", flat=True)) == ["error", "error", "passed", "passed"]


def test_runs_that_only_crashed_are_told_apart_by_their_numbers(load, tmp_path):
    for run in ("run-0", "run-1"):
        load(goose_folder(tmp_path / "acme-one" / run, CRASH).parents[2])
    load(tmp_path)
    assert Trial.objects.count() == 2


def test_what_was_stored_without_marks_is_not_doubled(load, bench, tmp_path):
    load(bench)
    runs = [("acme-one", "run-0"), ("acme-one", "run-1"), ("acme-two", "run-0")]
    for position, attempt in enumerate(Attempt.objects.order_by("pk")):
        recorded = attempt.config["goose"]
        attempt.config, attempt.import_key = (
            {"goose": recorded},
            key_of("Goose", ("bench", *runs[position // 2]), recorded),
        )
        attempt.save()
    for copy in copies(bench, tmp_path / "copies"):
        assert load(copy).new_trials == 0, copy
    assert load(write_run(tmp_path / "other/bench/acme-one/run-0", 9.5)).new_trials == 2


def test_parts_are_no_longer_unfinished_once_the_whole_benchmark_is_here(load, bench):
    write(bench / "config.cfg", {"models": [{"provider": "acme", "name": "one"}], "repeat": 2})
    shutil.rmtree(bench / "acme-two")
    load(bench / "acme-one/run-0", bench / "acme-one/run-1")
    assert [job.missing_trials for job in Job.objects.all()] == [2, 2]
    load(bench)
    assert [row.missing_trials for row in (*Job.objects.all(), *Lane.objects.all())] == [0] * 4
