"""A worker that is stopped in mid-trial, as by Ctrl-Z, changes no verdict."""

import signal
import time
from contextlib import closing

import pytest

from tests.factories import reward_if, write_task
from tests.harness import wait_for
from tests.trials.runner.writing import write_terminal_bench_task

pytestmark = pytest.mark.slow

STALL_SEC = 20
GO = "echo under''-way"
LATE, IN_TIME = f"{GO}; sleep 16; touch /app/done", f"{GO}; sleep 8"
PASS = reward_if("true")
LOOP_IN_THE_WORKER = """
from evalsite.agents import Agent

class Loop(Agent):
    def run(self, task):
        task.shell("echo is-$((6 * 7)); sleep 8")
        task.shell("sleep 8; touch /app/done")
"""
CASES = {
    "late-agent": ("failed", "agent_timeout", {"solve": LATE, "toml": "agent.timeout_sec = 12"}),
    "agent-in-time": ("passed", "", {"solve": f"{IN_TIME}; touch done", "toml": "agent.timeout_sec = 15"}),
    "late-tests": ("error", "verifier_timeout", {"test": f"{LATE}; {PASS}", "toml": "verifier.timeout_sec = 12"}),
    "tests-in-time": ("passed", "", {"test": f"{IN_TIME}; {PASS}", "toml": "verifier.timeout_sec = 15"}),
    "late-hook": (
        "failed",
        "",
        {"solve": "true", "toml": f'verifier.collect = [{{command="{LATE}", timeout_sec=12}}]'},
    ),
    "healthy-in-time": (
        "passed",
        "",
        {"toml": f'environment.healthcheck = {{command = "{IN_TIME}", timeout_sec = 15, retries = 1}}'},
    ),
}


@pytest.fixture(scope="module")
def stalled(new_site, tmp_path_factory):
    """Two runs are stopped at once: one of the oracle, and one of an agent that works in the worker."""
    tasks, own = tmp_path_factory.mktemp("tasks"), tmp_path_factory.mktemp("own")
    for name, (_, _, options) in CASES.items():
        write_task(tasks, name, **options)
    write_task(
        tasks, "much-output", solve=f"{IN_TIME}; head -c 9M /dev/zero; touch done", toml="agent.timeout_sec = 15"
    )
    write_terminal_bench_task(tasks, "typed", [{"command": LATE, "block": True, "max_timeout_sec": 12}])
    write_task(own, "task", toml="agent.timeout_sec = 14")
    (own / "loop.py").write_text(LOOP_IN_THE_WORKER)
    with closing(new_site()) as site, closing(new_site(PYTHONPATH=str(own))) as other:
        site.run("run", "-p", tasks / "typed", "-a", "nop", expect=None)  # so that no trial waits for a build
        site.run("run", "-p", tasks / "late-agent", "-a", "nop", expect=None)
        oracle = site.start("run", "-p", tasks, "-a", "oracle", "-n", "8", "--job-name", "job")
        loop = other.start("run", "-p", own / "task", "-a", "loop:Loop", "--job-name", "job")
        runs = {oracle: (site, b"under-way", 8), loop: (other, b"is-42", 1)}

        def stop_those_under_way():
            for run, (place, sign, count) in list(waiting.items()):
                assert run.poll() is None, run.output.read_text()
                if sum(sign in place.log(attempt["id"]) for attempt in place.attempts("job")) >= count:
                    run.send_signal(signal.SIGSTOP)
                    del waiting[run]
            return not waiting

        waiting = dict(runs)
        try:
            wait_for(stop_those_under_way)
            time.sleep(STALL_SEC)
        finally:
            for run in runs:
                run.send_signal(signal.SIGCONT)
        for run in runs:
            run.wait(240)
        endings = {}
        for attempt in [*site.attempts("job"), *other.attempts("job")]:
            endings.setdefault(attempt["task"], []).append((attempt["outcome"], attempt["reason"]))
        return endings


@pytest.mark.parametrize("name", CASES)
def test_the_sandbox_keeps_the_limit(stalled, name):
    assert stalled[name] == [CASES[name][:2]]


@pytest.mark.parametrize(
    ("name", "ending"),
    [("task", ("failed", "agent_timeout")), ("typed", ("failed", "agent_timeout")), ("much-output", ("passed", ""))],
)
def test_where_it_cannot_the_attempt_is_run_again(stalled, name, ending):
    assert stalled[name] == [("error", "worker_lost"), ending]
