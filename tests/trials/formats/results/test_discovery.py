import sys

import pytest

from tests.trials.importing.files import harbor_job, harbor_trial, tb_row, tb_run, write
from tests.trials.importing.results import leaderboard
from trials.core.errors import InputError
from trials.formats import results

TINY_FORMAT = '''
"""Each line of a .scores file has a task and its reward. The file is named after the agent."""

from functools import partial

from trials.formats.results.found import Contents, FoundAttempt, FoundEntry, FoundJob, ResultFormat, key_of


def read_file(file, notes):
    entry = FoundEntry(file.path.stem)
    attempts = (
        FoundAttempt(key_of(entry, task), file.path, "quiz", task, entry, partial(Contents, {"reward": float(reward)}))
        for task, reward in map(str.split, file.path.read_text().splitlines())
    )
    return FoundJob(file.path.stem, file.path, attempts)


FORMAT = ResultFormat("Tiny", read_file, suffix=".scores")
'''


def test_a_new_format_is_one_file(load, tmp_path, monkeypatch, request):
    scores = write(tmp_path / "runs" / "scout.scores", "sort 1\ncount 0\n")
    with pytest.raises(InputError, match="No results of Goose, Harbor or Terminal-Bench 1 could"):
        load(scores.parent)

    module = write(tmp_path / "package" / "tiny.py", TINY_FORMAT)
    monkeypatch.setattr(results, "__path__", [*results.__path__, str(module.parent)])
    request.addfinalizer(lambda: sys.modules.pop(f"{results.__name__}.tiny"))

    assert [(job.format, job.passed, job.failed) for job in load(scores.parent).jobs] == [("Tiny", 1, 1)]
    assert [(row["agent"], row["score"]) for row in leaderboard()] == [("scout", "0.5")]
    assert load(scores).new_trials == 0


@pytest.mark.parametrize("stray", ["trial", "config"])
def test_jobs_are_found_beside_a_loose_trial_or_a_job_file(load, tmp_path, stray):
    harbor_trial(harbor_job(tmp_path / "nightly"), "sort__a")
    harbor_trial(harbor_job(tmp_path / "jobs" / "weekly"), "sort__b")
    tb_run(tmp_path / "old", [tb_row("sort")])
    if stray == "trial":
        harbor_trial(tmp_path, "count__a")
    else:
        write(tmp_path / "config.json", {"job_name": "next"})
    report = load(tmp_path)
    assert {"nightly", "weekly", "old"} <= {job.name for job in report.jobs}
    assert (report.new_trials, report.not_read.count) == (3 + (stray == "trial"), 0)


def test_an_archive_in_a_folder_is_not_passed_over_in_silence(load, tmp_path):
    tb_run(tmp_path / "runs" / "first", [tb_row("sort")])
    write(tmp_path / "runs" / "second.zip", b"PK")
    [line] = load(tmp_path / "runs").left_out.shown
    assert line.startswith("runs/second.zip: an archive inside a folder is not opened")
