"""Processes are killed, frozen and interrupted. Every trial still ends exactly once, and nothing is left behind."""

import re
import signal
import time
from collections import Counter
from contextlib import closing

import psutil
import pytest

from tests.factories import write_task
from tests.harness import wait_for

pytestmark = pytest.mark.slow

WAITS_FOR_GO = "echo waiting; until [ -e /go ]; do sleep 0.05; done; touch /app/done"


@pytest.fixture
def tasks(tmp_path):
    write_task(tmp_path / "tasks", "a-quick")
    write_task(tmp_path / "tasks", "b-waits", solve=WAITS_FOR_GO)
    return tmp_path / "tasks"


def waiting_attempt(site, number):
    """Wait until the quick trial has passed, and this attempt at the other is in its agent's hands."""

    def found():
        attempts = site.attempts()
        ready = any(attempt["outcome"] == "passed" for attempt in attempts)
        wanted = [attempt for attempt in attempts if (attempt["task"], attempt["number"]) == ("b-waits", number)]
        return ready and wanted and b"waiting" in site.log(wanted[0]["id"]) and wanted[0]

    return wait_for(found, what=f"attempt {number}")


def container_of(site, engine, attempt):
    labels = [f"evalsite.installation={site.label}", f"evalsite.attempt={attempt['id']}"]
    return engine.containers.list(filters={"label": labels})[0]


def let_go(site, engine, number):
    container_of(site, engine, waiting_attempt(site, number)).exec_run("touch /go")


def history(site):
    return [(attempt["task"], attempt["outcome"], attempt["reason"]) for attempt in site.attempts()]


QUICK, PASSED, LOST = ("a-quick", "passed", ""), ("b-waits", "passed", ""), ("b-waits", "error", "worker_lost")


def test_killing_the_worker_twice_is_survived_and_others_containers_are_untouched(site, engine, tasks):
    labels = {"evalsite.installation": "someone-else", "evalsite.attempt": "1"}
    other = engine.containers.run("debian:bookworm-slim", "sleep 300", detach=True, labels=labels)
    try:
        site.serve()
        command = site.start("run", "-p", tasks, "-a", "oracle")
        for number in (1, 2):
            waiting_attempt(site, number)
            site.children("worker")[0].kill()
        let_go(site, engine, 3)
        assert command.wait(60) == 0
        assert history(site) == [QUICK, LOST, LOST, PASSED]
        assert b"waiting" in site.log(site.attempts()[1]["id"])
        wait_for(lambda: not site.in_engine())
        other.reload()
        assert other.status == "running"
    finally:
        other.remove(force=True)


def test_resume_after_kill_runs_only_what_has_no_verdict_and_retries_are_capped(site, tasks):
    command = site.start("run", "-p", tasks, "-a", "oracle", "--job-name", "job", "--retries", "1")
    for number in (1, 2):
        waiting_attempt(site, number)
        command.kill()
        command.wait()
        command = site.start("resume", "job", "-n", "2")
    assert command.wait(90) == 3
    assert history(site) == [QUICK, LOST, LOST]
    assert site.in_engine() == []


def test_a_worker_presumed_dead_cannot_write_a_late_verdict(new_site, engine, tasks):
    with closing(new_site(EVALSITE_LOST_AFTER_SEC="3")) as site:
        frozen = site.start("run", "-p", tasks, "-a", "oracle")
        first = waiting_attempt(site, 1)
        freeze(site, frozen)
        try:
            container_of(site, engine, first).exec_run("touch /go")
            site.start("worker")
            waiting_attempt(site, 2)
        finally:
            frozen.send_signal(signal.SIGCONT)
        let_go(site, engine, 2)
        assert frozen.wait(60) == 0
        assert history(site) == [QUICK, LOST, PASSED]
        assert len(site.query("SELECT id FROM trials_verifierresult")) == 2


def freeze(site, process):
    """At a moment when it does not hold SQLite's write lock, which would freeze everyone else too."""
    with site.write_lock():
        process.send_signal(signal.SIGSTOP)
        wait_for(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)


def test_a_machine_that_slept_loses_no_healthy_trial(new_site, engine, tasks):
    with closing(new_site(EVALSITE_LOST_AFTER_SEC="5")) as site:
        command = site.start("run", "-p", tasks, "-a", "oracle")
        waiting_attempt(site, 1)
        watcher = site.start("worker")
        wait_for(lambda: site.query("SELECT id FROM trials_worker WHERE pid = ? AND images != '{}'", watcher.pid))
        for process in (command, watcher):
            freeze(site, process)
        time.sleep(7)
        for process in (watcher, command):
            process.send_signal(signal.SIGCONT)
            time.sleep(0.5)
        let_go(site, engine, 1)
        assert command.wait(60) == 0
        assert history(site) == [QUICK, PASSED]


def test_a_container_removed_from_under_its_agent_is_retried_not_failed(site, engine, tasks):
    command = site.start("run", "-p", tasks, "-a", "oracle")
    container_of(site, engine, waiting_attempt(site, 1)).remove(force=True)
    let_go(site, engine, 2)
    assert command.wait(60) == 0
    assert history(site) == [QUICK, ("b-waits", "error", "environment_failed"), PASSED]
    assert Counter(row["attempts"] for row in site.export("trials")) == {"1": 1, "2": 1}


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_ending_the_server_ends_its_children_and_costs_no_retry(site, engine, tasks, how):
    site.serve()
    site.launch(tasks, "oracle", retries=0)
    waiting_attempt(site, 1)
    children = site.children("worker") + site.children("evalsite.web")
    site.server.send_signal(how)
    wait_for(lambda: not any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children))
    assert site.in_engine() == []

    site.serve()
    let_go(site, engine, 2)
    wait_for(lambda: history(site) == [QUICK, LOST, PASSED])


def test_ctrl_c_pauses_a_run_and_resume_finishes_it(site, engine, tasks):
    command = site.start("run", "-p", tasks, "-a", "oracle", "--job-name", "job", "--retries", "0")
    waiting_attempt(site, 1)
    command.send_signal(signal.SIGINT)
    assert command.wait(60) == 3
    assert "evalsite resume job" in command.output.read_text()
    assert site.in_engine() == []

    command = site.start("resume", "job")
    let_go(site, engine, 2)
    assert command.wait(60) == 0


def test_sigterm_lets_a_workers_trials_finish(site, engine, tasks):
    worker = site.start("worker")
    site.launch(tasks, "oracle")
    waiting_attempt(site, 1)
    worker.terminate()
    wait_for(lambda: site.query("SELECT id FROM trials_worker WHERE draining"))
    let_go(site, engine, 1)
    assert worker.wait(60) == 0
    assert history(site) == [QUICK, PASSED]


def test_cancel_stops_an_agent_and_a_build(site, engine, tasks):
    write_task(tasks, "c-builds", dockerfile="RUN echo building && sleep 62")
    command = site.start("run", "-p", tasks, "-a", "oracle", "--job-name", "job")
    waiting_attempt(site, 1)
    wait_for(lambda: re.search(rb"#\d+ [\d.]+ building", site.log(site.attempts()[2]["id"])))
    site.run("cancel", "job")
    assert history(site) == [QUICK, ("b-waits", "cancelled", ""), ("c-builds", "cancelled", "")]
    assert command.wait(60) == 3
    assert site.in_engine() == []
    wait_for(lambda: not [found for found in engine.api.containers() if "sleep 62" in found["Command"]], timeout=20)
