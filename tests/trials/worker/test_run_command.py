"""`run`, `resume`, `rerun` and `doctor`, from the outside."""

import uuid

import pytest

from tests.factories import write_task
from tests.harness import wait_for


@pytest.fixture
def task(tmp_path):
    return write_task(tmp_path, "task")


def test_it_gives_up_on_trials_that_a_full_disk_holds_back(site, task):
    env = {"EVALSITE_MIN_FREE_DISK_MB": str(2**40)}
    done = site.run("run", "-p", task, "-a", "oracle", "--max-wait", "1", env=env, expect=3)
    assert "disk is nearly full" in done.stderr
    assert site.attempts() == []


@pytest.mark.slow
def test_two_jobs_at_once_build_a_shared_image_once(site, tmp_path):
    task = write_task(tmp_path, "task", dockerfile=f"RUN sleep 2 # {uuid.uuid4()}")
    commands = [site.start("run", "-p", task, "-a", agent, "-k", "2") for agent in ("oracle", "nop")]
    assert [command.wait(120) for command in commands] == [0, 0]
    assert sum(b"Building the image" in site.log(attempt["id"]) for attempt in site.attempts()) == 1


@pytest.mark.slow
def test_a_running_worker_is_used_and_prunes_only_old_images(site, engine, task):
    worker = site.start("worker")
    wait_for(lambda: site.query("SELECT id FROM trials_worker"))
    site.run("run", "-p", task, "-a", "nop", "--min-score", "0.5", expect=1)
    (task / "environment/Dockerfile").write_text("FROM debian:bookworm-slim\nWORKDIR /app\nENV NEW=1\n")
    site.run("run", "-p", task, "-a", "oracle", "--min-score", "1")
    assert [row["pid"] for row in site.query("SELECT pid FROM trials_worker")] == [worker.pid]

    with site.write_lock() as database:
        database.execute("UPDATE trials_worker SET prune_requested = 1")
    wait_for(lambda: len(engine.api.images(f"evalsite-{site.label}")) == 1)
    assert engine.api.images(f"evalsite-{site.label}")[0]["Id"] == site.attempts()[1]["image_id"]


def test_a_missing_key_is_reported_before_anything_starts(site, task):
    done = site.run("run", "-p", task, "-a", "shell", "-m", "anthropic/claude", expect=2)
    assert "ANTHROPIC_API_KEY" in done.stderr
    assert site.query("SELECT id FROM trials_job") == []


def test_doctor_and_run_say_when_no_engine_answers(site, task):
    assert "PROBLEM" not in site.run("doctor").stdout
    no_engine = {"DOCKER_HOST": f"unix://{site.home}/none.sock"}
    assert "PROBLEM No Docker engine answers" in site.run("doctor", env=no_engine, expect=3).stdout
    assert "No Docker engine answers" in site.run("run", "-p", task, "-a", "nop", env=no_engine, expect=3).stderr
