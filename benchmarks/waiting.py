"""How long a person waits: for help, for the first page, for a large launch, and for a cancel.

python -m benchmarks.waiting
"""

import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import requests

from benchmarks.serving import installation, log_in
from tests.harness import Site, wait_for
from tests.task_folders import write_task

TASKS, REPEATS, ROUNDS = 1_000, 25, 5


def command_sec(*command: str | Path) -> float:
    def once() -> float:
        started = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(ROUNDS))


def first_page_sec(site: Site) -> float:
    started = time.perf_counter()
    server = site.start("serve", "--port", "0")
    site.printed_link = wait_for(lambda: re.search(r"http://\S+", server.output.read_text()))[0]
    log_in(site)
    taken = time.perf_counter() - started
    server.terminate()
    server.wait()
    return taken


def post(session: requests.Session, address: str, form: dict) -> requests.Response:
    token = next(cookie.value for cookie in session.cookies if "csrf" in cookie.name)
    response = session.post(address, form, headers={"X-CSRFToken": token})
    response.raise_for_status()
    return response


def launch_and_cancel(site: Site, session: requests.Session) -> tuple[float, float, float]:
    """Seconds until the job's page is back, until an agent's first output, and for the cancel."""
    form = {"datasets": "tasks", "repeats": REPEATS, "concurrency": 4, "retries": 2}
    form |= {"entry": ["entry-a", "entry-b"], "entry-a-agent": "oracle", "entry-b-agent": "nop"}
    running = "SELECT id FROM trials_attempt WHERE outcome = 'running'"

    started = time.perf_counter()
    job = post(session, f"{site.url}/launch/", form)
    page = time.perf_counter() - started
    wait_for(lambda: any(b"working" in site.log(row["id"]) for row in site.query(running)))
    agent = time.perf_counter() - started
    assert f"{2 * TASKS * REPEATS:,}" in job.text

    wait_for(lambda: sum(b"working" in site.log(row["id"]) for row in site.query(running)) == 4)
    started = time.perf_counter()
    post(session, f"{job.url}cancel/", {})
    wait_for(lambda: not site.query(running) and not [name for name in site.in_engine() if name.startswith("/")])
    return page, agent, time.perf_counter() - started


def time_launches(site: Site) -> None:
    for number in range(TASKS):
        write_task(site.home.parent / "tasks", f"task-{number:04}", solve="echo working; sleep 600")
    site.run("run", "-p", site.home.parent / "tasks", "-a", "nop", "-i", "task-0000")
    session = log_in(site.serve())
    session.get(f"{site.url}/launch/")
    rounds = [launch_and_cancel(site, session) for _ in range(ROUNDS)]
    print(f"A launch of {2 * TASKS * REPEATS:,} trials:")
    names = ("the job's page is back", "an agent's first output", "from a cancel until its 4 containers are gone")
    for name, times in zip(names, zip(*rounds, strict=True), strict=True):
        print(f"  {name}: median {statistics.median(times):.2f} s, worst {max(times):.2f} s")


def main() -> None:
    ours, floor = (
        command_sec(Path(sys.executable).with_name("evalsite"), "--help"),
        command_sec(sys.executable, "-c", ""),
    )
    print(f"evalsite --help: {ours:.2f} s (Python alone: {floor:.2f} s)")
    with installation() as site:
        first = first_page_sec(site)
        later = statistics.median(first_page_sec(site) for _ in range(ROUNDS))
        print(f"evalsite serve to the first page: {later:.2f} s ({first:.2f} s the first time, making the database)")
        time_launches(site)


if __name__ == "__main__":
    main()
