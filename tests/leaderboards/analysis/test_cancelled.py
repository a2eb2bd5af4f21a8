"""Cancelling and voiding raise no score, and show in the row."""

import io

import pytest
from rich.console import Console

from leaderboards.reports import reporting
from leaderboards.reports.terminal import print_leaderboard
from tests import factories
from tests.leaderboards.results import address_of, export, job_of, read_csv, rows_of, selected, words
from trials.jobs import lifecycle

pytestmark = pytest.mark.django_db


@pytest.mark.parametrize("errors", ["fail", "exclude"])
def test_a_trial_cancelled_after_its_agent_started_counts_exactly_as_an_error(errors):
    job = job_of({"cancelled": "PXC XX PF", "broken": "PB BB PF"})
    own = {"agent", "entry", "entry_id", "cancelled", "trials_without_cost", "model_name"}
    for layout in (["--format", "csv"], ["--format", "goose", "--pass-rule", "any"]):
        rows = read_csv(export("leaderboard", "--job", job.name, "--errors", errors, *layout))
        first, second = ({name: cell for name, cell in row.items() if name not in own} for row in rows)
        assert first == second
    row = rows_of(jobs=[job])["cancelled"]
    assert (row.score, row.trials, row.errors, row.cancelled) == (1 / 3, 6, 3, 4)


def test_a_run_with_such_a_trial_cannot_be_judged():
    assert [reporting.exit_code(job_of({"a": trials})) for trials in ("PX", "PC")] == [3, 0]


def test_a_row_shows_its_voided_and_cancelled_trials_also_after_a_rerun(tmp_path, get):
    job = factories.make_job(tmp_path, tasks=("one", "two"))
    factories.play(factories.FAIL)
    voided, cancelled = job.trials.get(outcome="failed"), job.trials.get(outcome="pending")
    lifecycle.cancel_trial(cancelled)
    lifecycle.void(voided, "bad luck", "someone")
    lifecycle.rerun(job.trials.all())
    factories.play(factories.PASS)

    for page in (get("/leaderboard/"), get(f"/jobs/{job.pk}/").partition('id="job-leaderboard"')[2]):
        assert selected(address_of(page, "1 voided")).get() == voided
        assert selected(address_of(page, "1 cancelled")).get() == cancelled
    print_leaderboard(job, Console(file=(terminal := io.StringIO())))
    for text in (
        terminal.getvalue(),
        export("leaderboard", "--format", "md"),
        export("leaderboard", "--format", "html"),
    ):
        assert "1 voided" in words(text)
        assert "1 cancelled" in words(text)
    [row] = read_csv(export("leaderboard"))
    assert (row["voided"], row["cancelled"]) == ("1", "1")
