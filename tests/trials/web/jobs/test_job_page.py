from django.urls import reverse

from tests.factories import PASS, make_job, make_worker, play
from tests.leaderboards.results import job_of
from tests.pages import words
from trials.core.outcomes import Phase, Reason
from trials.core.records import Verdict
from trials.jobs import lifecycle
from trials.models import Job


def press(client, name, job, **data):
    return words(client.post(reverse(name, args=[job.pk]), {"next": job.get_absolute_url(), **data}, follow=True))


def test_the_grid_has_a_cell_for_each_trial_and_narrows_to_tasks(user_client):
    job = job_of({"a": "PP PF EE S.", "b": "PP PP PP CC"})
    page = user_client.get(job.get_absolute_url())
    kinds = {"passed": 9, "failed": 1, "error": 2, "failed suspect": 1, "pending": 1, "cancelled": 2}
    assert {kind: page.text.count(f'class="cell {kind}"') for kind in kinds} == kinds
    assert "13 of 16" in words(page)
    for query, tasks in {"show=error": ["t2"], "show=mixed": ["t1"], "show=suspect": ["t3"], "q=T0": ["t0"]}.items():
        grid = user_client.get(f"{job.get_absolute_url()}?{query}").context["grid"]
        assert [name for _, name in grid.page] == tasks


def test_a_live_page_is_sent_again_only_when_it_changed(user_client, tmp_path, monkeypatch):
    monkeypatch.setattr("trials.web.jobs.views.every", str)
    job = make_job(tmp_path, repeats=2)
    held = {"X-Live-Stamp": user_client.get(job.get_absolute_url()).context["live_stamp"]}
    assert user_client.get(job.get_absolute_url(), headers=held).status_code == 204
    play(PASS)
    assert "1 of 2" in words(user_client.get(job.get_absolute_url(), headers=held))


def test_pause_resume_and_cancel(user_client, tmp_path):
    job = make_job(tmp_path, repeats=3)
    assert "3 trials are waiting. No worker is running" in words(user_client.get(job.get_absolute_url()))
    assert "The job is paused. Owner paused it." in press(user_client, "job-pause", job)
    worker = make_worker()
    assert lifecycle.claim(worker) is None
    assert "2 at once" in press(user_client, "job-resume", job, concurrency=2)
    play(PASS, worker=worker)
    assert "1 passed 2 cancelled" in press(user_client, "job-cancel", job)
    assert "1 passed 2 pending" in press(user_client, "job-resume", job)


def test_the_cost_cap_pauses_a_job_until_it_is_raised(user_client, tmp_path):
    job = make_job(tmp_path, repeats=3, max_cost_usd=1)
    lifecycle.finish(lifecycle.claim(make_worker()).pk, PASS, cost_usd=1.25)
    assert "It has spent $1.25, which reaches its cost cap of $1.00" in words(user_client.get(job.get_absolute_url()))
    assert "Raise the cap" in press(user_client, "job-resume", job, max_cost_usd=1)
    assert "$1.25 of $5.00" in press(user_client, "job-resume", job, max_cost_usd=5)
    assert Job.objects.get().state == "running"


def test_a_refused_key_says_what_waits_and_why_on_the_job_and_at_home(user_client, tmp_path):
    job = make_job(tmp_path, repeats=3)
    play(Verdict(Reason.PROVIDER_REFUSED, Phase.AGENT, "HTTP 401: bad key", status=401))
    for address in (job.get_absolute_url(), "/"):
        page = words(user_client.get(address))
        assert f"{job.name} Waiting" in page
        for expected in ("2 trials are waiting. oracle is paused", "HTTP 401: bad key", "1 trial could not be judged"):
            assert expected in page


def test_resuming_after_a_task_changed_names_the_task(user_client, tmp_path):
    job = make_job(tmp_path, tasks=("kept", "edited"))
    lifecycle.pause(job, "For lunch.")
    next(tmp_path.glob("*/edited/instruction.md")).write_text("Something else.")
    page = press(user_client, "job-resume", job)
    assert "The tasks have changed" in page
    assert "edited" in page
    assert "goes on with the task files that it was launched with" in press(user_client, "job-resume", job, as_locked=1)


def test_the_gate_answers_as_the_command_does(user_client):
    address = reverse("job-gate", args=[job_of({"a": "PF EF"}).pk])
    for minimum, answer in {0.25: "exits 0", 0.5: "exits 3", 0.6: "exits 1"}.items():
        assert answer in words(user_client.get(address, {"min_score": minimum}))
    refused = user_client.get(address, {"min_score": 80})
    assert (refused.status_code, "a fraction from 0 to 1" in refused.text) == (400, True)
