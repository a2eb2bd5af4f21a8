"""A web server and workers that share PostgreSQL, Redis and S3, and nothing else."""

import shutil
import signal
import subprocess
from collections import Counter

import pytest
import requests

from tests.browser import browser, page  # noqa: F401
from tests.factories import write_task
from tests.harness import wait_for

pytestmark = pytest.mark.slow

WAITS_FOR_GO = "echo waiting on $HOSTNAME; until [ -e /go ]; do sleep 0.1; done; echo let go; touch /app/done"


def running(site):
    return site.query(
        "SELECT a.id, a.trial_id, w.pid FROM trials_attempt a JOIN trials_worker w ON w.id = a.worker_id"
        " WHERE a.outcome = 'running' AND EXISTS (SELECT 1 FROM trials_logchunk c"
        " WHERE c.attempt_id = a.id AND position('waiting' IN c.data) > 0)"
    )


def let_go(host):
    """Lets every agent on this host's engine finish."""
    with host.engine().api as api:
        for container in api.containers(filters={"label": f"evalsite.installation={host.label}", "status": "running"}):
            subprocess.run(["docker", "exec", container["Id"], "touch", "/go"], env=host.env, capture_output=True)


def outcomes(site):
    return Counter(row["outcome"] for row in site.query("SELECT outcome FROM trials_trial"))


def test_two_workers_finish_one_job_through_a_kill_and_restarts(
    new_host,
    postgres,
    redis,
    second_engine,
    page,  # noqa: F811
    tmp_path,
):
    web = new_host("web", DOCKER_HOST="unix:///nowhere").serve("--concurrency", "0")
    one, two = new_host("one"), new_host("two", DOCKER_HOST=second_engine.host)
    survivor, victim = one.start("worker", "-n", "2"), two.start("worker", "-n", "2")
    write_task(tmp_path / "tasks", "task", solve=WAITS_FOR_GO + "; echo kept > /logs/artifacts/note.txt")
    web.launch(tmp_path / "tasks", "oracle", repeats=8, concurrency=3)
    shutil.rmtree(tmp_path / "tasks")

    wait_for(lambda: len(running(web)) == 3)
    assert {row["pid"] for row in running(web)} == {survivor.pid, victim.pid}
    assert outcomes(web) == {"running": 3, "pending": 5}  # the job's limit holds over the four slots
    watched = next(row for row in running(web) if row["pid"] == victim.pid)
    page.goto(web.link)
    page.goto(f"{web.url}/trials/{watched['trial_id']}/?tab=log")
    page.locator("log-terminal").get_by_text("waiting on").wait_for()
    let_go(two)
    page.locator("log-terminal").get_by_text("let go").wait_for()
    wait_for(lambda: outcomes(web)["passed"] and len(running(web)) == 3)
    page.goto("about:blank")

    # Trials end while the broker is away, and then while the database is.
    redis.crash()
    passed = outcomes(web)["passed"]
    let_go(one)
    wait_for(lambda: outcomes(web)["passed"] > passed)
    redis.start()
    wait_for(lambda: len(running(web)) == 3)
    lost = [row["id"] for row in running(web) if row["pid"] == victim.pid]
    victim.kill()
    label = one.label
    postgres.crash()
    try:
        assert requests.get(f"{web.url}/healthz", timeout=30).status_code == 503
        with one.engine().api as api:
            for container in api.containers(filters={"label": f"evalsite.installation={label}"}):
                api.exec_start(api.exec_create(container["Id"], "touch /go"))
        wait_for(lambda: "database is away; trying again" in survivor.output.read_text())
    finally:
        postgres.start()
    wait_for(lambda: let_go(one) or outcomes(web) == {"passed": 8}, 180)

    attempts = web.attempts()
    assert lost
    assert [(a["id"], a["reason"]) for a in attempts if a["outcome"] != "passed"] == [
        (number, "worker_lost") for number in sorted(lost)
    ]
    assert Counter(Counter(a["trial_id"] for a in attempts if a["outcome"] == "passed").values()) == {1: 8}
    assert requests.get(f"{web.url}/healthz", timeout=30).text == "ok\n"
    wait_for(lambda: not web.query("SELECT 1 FROM trials_logchunk"))
    evidence = f"{web.url}/attempts/{watched['id']}"
    assert "let go" in page.request.get(f"{evidence}/log/").text()
    assert page.request.get(f"{evidence}/file/?path=artifacts/note.txt").text() == "kept\n"

    # A new worker on the killed one's engine clears it, and takes work that arrives through the restarted broker.
    survivor.send_signal(signal.SIGTERM)
    assert survivor.wait(60) == 0
    two.start("worker")
    wait_for(lambda: not two.in_engine())


def test_a_workers_connections_do_not_grow_with_its_trials(new_host, engine, tmp_path):
    host = new_host("one")
    host.start("worker", "-n", "12")
    wait_for(lambda: host.query("SELECT id FROM trials_worker"))
    host.launch(write_task(tmp_path, "task", solve=WAITS_FOR_GO), "oracle", repeats=12, concurrency=12)
    wait_for(lambda: len(running(host)) == 12, 180)
    ours = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'evalsite'"
    assert 0 < len(host.query(ours)) <= 6


def test_web_servers_on_two_machines_honour_one_login(new_host):
    first, second = (new_host(name).serve("--concurrency", "0") for name in ("first", "second"))
    with requests.Session() as visitor:
        assert visitor.get(f"{second.url}/jobs/", allow_redirects=False).status_code == 302
        visitor.get(first.link)
        assert visitor.get(f"{second.url}/jobs/", allow_redirects=False).status_code == 200


def test_a_restart_of_the_engine_costs_a_retry_and_no_trial(new_site, second_engine, tmp_path):
    site = new_site(DOCKER_HOST=second_engine.host)
    try:
        task = write_task(tmp_path, "task", solve=WAITS_FOR_GO)
        command = site.start("run", "-p", task, "-a", "oracle", "-k", "3", "-n", "2")
        wait_for(lambda: [b"waiting" in site.log(attempt["id"]) for attempt in site.attempts()] == [True, True])
        second_engine.stop()
        wait_for(lambda: "No Docker engine answers" in command.output.read_text())
        second_engine.start()
        wait_for(lambda: let_go(site) or command.poll() is not None)
        assert command.returncode == 0
        assert {(a["outcome"], a["reason"]) for a in site.attempts()} == {
            ("error", "environment_failed"),
            ("passed", ""),
        }
        assert [row["outcome"] for row in site.export("trials")] == ["passed"] * 3
        assert site.in_engine() == []
    finally:
        site.close()
