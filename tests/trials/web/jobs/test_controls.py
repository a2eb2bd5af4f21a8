"""A job's buttons, and its figures where they are not whole."""

import time

import pytest
from django.urls import reverse
from playwright.sync_api import expect

from evalsite.api.schemas import JobOut
from tests.factories import PASS, make_job, make_worker, play
from tests.pages import rows, words
from trials import operations
from trials.core.outcomes import Phase, Reason
from trials.core.records import Verdict
from trials.jobs import lifecycle
from trials.models import Job


def test_a_total_that_lacks_some_costs_is_a_lower_bound(user_client, tmp_path):
    job = make_job(tmp_path, tasks="abc", retries=0)

    def marks():
        job.refresh_from_db()
        [row] = rows(user_client.get(reverse("jobs"), {"export": "csv"}))
        assert row["cost_usd"] == "1.5"
        paths = (job.get_absolute_url(), reverse("jobs"))
        pages = ["≥ $1.50" in user_client.get(path).text.partition('id="standings"')[0] for path in paths]
        return {*pages, JobOut.from_orm(job).cost_is_lower_bound, row["cost_is_lower_bound"].lower() == "true"}

    for verdict, cost in ((PASS, 1.5), (Verdict(Reason.BUILD_FAILED, Phase.ENVIRONMENT), None)):
        lifecycle.finish(lifecycle.claim(make_worker()).pk, verdict, cost_usd=cost)
    assert marks() == {False}
    lifecycle.finish(lifecycle.claim(make_worker()).pk, PASS, cost_usd=None)
    assert marks() == {True}


def test_an_import_that_lacks_trials_and_dates_says_so(user_client, tmp_path):
    job = make_job(tmp_path, tasks="ab")
    play(PASS, PASS)
    Job.objects.update(imported_as="harbor", missing_trials=1, undated=True)
    page, listed = (words(user_client.get(path)) for path in (job.get_absolute_url(), reverse("jobs")))
    for text in ("Unfinished", "2 of 3"):
        assert (text in page, text in listed) == (True, True)
    assert ("date unknown" in page, "just now" in page + listed) == (True, False)


def test_the_page_of_a_cancelled_rerun_shows_the_error_that_stands(user_client, tmp_path):
    job = make_job(tmp_path)
    play(Verdict(Reason.REWARD_MISSING, Phase.VERIFIER, "nothing was written"))
    lifecycle.rerun(job.trials.all())
    play(Verdict(cancelled=True))
    assert "the error of attempt 1 stands" in words(user_client.get(job.trials.get().get_absolute_url()))
    for path in (job.trials.get().get_absolute_url(), reverse("reruns")):
        assert "nothing was written" in words(user_client.get(path))


def test_the_choices_of_a_resume_survive_the_question_about_changed_tasks(user_client, tmp_path):
    job = make_job(tmp_path, max_cost_usd=5)
    lifecycle.cancel_job(job)
    next(tmp_path.glob("*/one/instruction.md")).write_text("Changed.")
    asked = user_client.post(reverse("job-resume", args=[job.pk]), {"cancelled": ["false", "true"]}).text
    assert ('name="cancelled" value="true"' in asked, "max_cost_usd" in asked) == (True, False)


@pytest.mark.django_db(transaction=True)
def test_resume_asks_about_cancelled_trials_and_an_empty_cap_is_none(visitor, tmp_path):
    job = make_job(tmp_path, tasks="ab", max_cost_usd=5)
    lifecycle.cancel_trial(trial := job.trials.earliest("pk"))
    visitor.visit(job.get_absolute_url())

    def submit(menu, button, change):
        visitor.locator(f"{menu} summary").click()
        change(visitor.locator(menu))
        with visitor.expect_navigation():
            visitor.get_by_role("button", name=button).click()
        job.refresh_from_db()
        trial.refresh_from_db()
        return job.state, job.max_cost_usd, trial.outcome

    assert submit("#limits", "Apply", lambda menu: menu.get_by_label("Cost cap").fill("7")) == (
        "running",
        7,
        "cancelled",
    )
    visitor.get_by_role("button", name="Pause").click()
    expect(visitor.locator("#job-state")).to_have_text("Paused")
    emptied = submit("#resume", "Resume the job", lambda menu: menu.get_by_label("Cost cap").fill(""))
    assert emptied == ("running", None, "cancelled")
    ticked = submit("#resume", "Resume the job", lambda menu: menu.get_by_label("Run the 1 cancelled trial").check())
    assert ticked == ("running", None, "pending")


@pytest.mark.django_db(transaction=True)
def test_deleting_a_job_from_its_live_page_leads_to_the_list(visitor, tmp_path, monkeypatch):
    job = make_job(tmp_path)
    play(PASS)
    # The job is gone and the answer is late, so that the page would ask for itself in between.
    monkeypatch.setattr(operations, "in_background", lambda work: time.sleep(2.5))
    visitor.visit(job.get_absolute_url())
    visitor.on("dialog", lambda dialog: dialog.accept())
    visitor.locator("#more summary").click()
    visitor.get_by_role("button", name="Delete job").click()
    expect(visitor.get_by_text(f"Deleted {job}.")).to_be_visible()
    assert visitor.url.endswith("/jobs/")


def test_cancelling_a_failing_trial_does_not_raise_the_score(user_client, tmp_path):
    job = make_job(tmp_path, repeats=3)
    play(PASS, Verdict(phase=Phase.VERIFIER, cancelled=True))
    lifecycle.cancel_job(job)
    [row] = rows(user_client.get(reverse("export", args=["leaderboard"]), {"job": job.pk}))
    assert (float(row["score"]), float(row["score_max"])) == (0.5, 1)
    page = words(user_client.get(job.get_absolute_url()))
    assert ("50.0%" in page, "1 trial was cancelled after the agent had started" in page) == (True, True)


@pytest.mark.django_db(transaction=True)
def test_an_open_form_follows_the_server_except_in_the_field_that_was_edited(visitor, tmp_path):
    job = make_job(tmp_path, max_cost_usd=5)
    visitor.visit(job.get_absolute_url())
    visitor.locator("#limits summary").click()
    visitor.get_by_label("Trials at once").fill("3")
    visitor.get_by_label("Trials at once").blur()
    for cap in (None, 9.5):
        Job.objects.update(concurrency=7, max_cost_usd=cap)
        expect(visitor.get_by_label("Cost cap")).to_have_value(str(cap or ""))
    expect(visitor.get_by_label("Trials at once")).to_be_visible()
    expect(visitor.get_by_label("Trials at once")).to_have_value("3")
