"""Scheduling and changes of state, through real commands and workers whose sandboxes are in memory."""

from collections import Counter

import pytest

from tests.factories import write_task
from tests.harness import wait_for
from tests.model_server import Status, runs

SOLVES = runs("touch /app/done")


@pytest.fixture
def site(site):
    return site.in_memory()


@pytest.fixture
def task(tmp_path):
    return write_task(tmp_path, "task")


def shell(models, *names):
    return ["-a", "shell", "--ak", f"api_base={models.url}", "-m", ",".join(f"openai/{name}" for name in names)]


@pytest.mark.slow
def test_an_outage_holds_back_one_entry_until_its_service_recovers(site, models, task):
    models.models = {"down": lambda request: Status(503), "up": SOLVES}
    command = site.start("run", "-p", task, *shell(models, "down", "up"), "-k", "6", "--retries", "20")
    wait_for(lambda: "is held back" in command.output.read_text())
    wait_for(lambda: sum(attempt["outcome"] == "passed" for attempt in site.attempts()) == 6)
    models.models["down"] = SOLVES
    assert command.wait(120) == 0
    assert Counter((row["model"], row["outcome"]) for row in site.export("trials")) == {
        ("openai/down", "passed"): 6,
        ("openai/up", "passed"): 6,
    }


@pytest.mark.slow
def test_a_refused_key_pauses_its_entry_and_resume_goes_on_once_it_is_mended(site, models, task):
    models.models = {"m": lambda request: Status(401, "no such key")}
    done = site.run("run", "-p", task, *shell(models, "m"), "-k", "3", "-n", "1", "--job-name", "job", expect=3)
    assert "refused the key" in done.stdout
    assert "no such key" in done.stdout
    assert len(site.attempts()) == 1

    models.models["m"] = SOLVES
    assert "evalsite resume 1" in site.run("rerun", "job", "--reason", "server_error").stdout
    site.run("resume", "job", "--min-score", "1")
    assert [attempt["outcome"] for attempt in site.attempts()] == ["error", "passed", "passed", "passed"]


def test_two_workers_share_a_job_within_its_concurrency_and_run_each_trial_once(site, tmp_path):
    for _ in range(2):
        site.start("worker", "--concurrency", 2)
    wait_for(lambda: len(site.query("SELECT 1 FROM trials_worker")) == 2)
    task = write_task(tmp_path, "task", "sleep 0.2; touch /app/done")
    site.run("run", "-p", task, "-a", "oracle", "-a", "nop", "-k", 12, "-n", 3)

    attempts = site.attempts()
    assert Counter((row["agent"], row["outcome"], row["number"]) for row in attempts) == {
        ("oracle", "passed", 1): 12,
        ("nop", "failed", 1): 12,
    }
    assert len({row["worker_id"] for row in attempts}) == 2
    spans = [(row["started_at"], row["finished_at"]) for row in attempts]
    beside = [sum(start <= moment < end for start, end in spans) for moment, _ in spans]
    assert max(beside) <= 3


@pytest.mark.slow
def test_a_cancelled_trial_counts_against_the_score_until_it_is_resumed(site, models, task):
    models.models = {"m": runs("sleep 600")}
    command = site.start("run", "-p", task, *shell(models, "m"), "-k", 3, "-n", 1, "--job-name", "job")
    wait_for(lambda: models.requests)
    site.run("cancel", "job")
    assert command.wait(60) == 3
    assert [(row["trials"], row["errors"], row["score"]) for row in site.export("leaderboard")] == [("1", "1", "0.0")]

    models.models["m"] = SOLVES
    site.run("resume", "job", "--min-score", 1)
    assert [attempt["outcome"] for attempt in site.attempts()] == ["cancelled", "passed", "passed", "passed"]
