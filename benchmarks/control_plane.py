"""Attempts per second with sandboxes in memory, and real workers, queue, logs, storage and verdicts. It runs on SQLite,
and on a PostgreSQL (with fsync) and a Redis that it starts.

python -m benchmarks.control_plane [--trials 1000] [--workers 1 2 4]
"""

import argparse
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psutil

from tests.evalsite.hosts import Host
from tests.harness import Site, wait_for
from tests.servers import Postgres, Redis
from tests.task_folders import write_task

SLOTS = 8


def cpu_seconds(*pids: int) -> float:
    family = [psutil.Process(pid) for pid in pids]
    family += [child for process in family for child in process.children()]
    return sum(sum(process.cpu_times()[:4]) for process in family)


def measure(name: str, site: Site, trials: int, count: int, database_pids: list[int]) -> None:
    site.run("migrate")
    workers = [site.in_memory().start("worker", "--concurrency", SLOTS) for _ in range(count)]
    try:
        wait_for(lambda: len(site.query("SELECT id FROM trials_worker")) == count)
        for number in range(10):
            write_task(site.home.parent / "tasks", f"task-{number}", solve="echo a line of output; touch /app/done")
        time.sleep(1)
        groups = {"workers": [worker.pid for worker in workers], "database": database_pids}
        before = {group: cpu_seconds(*pids) for group, pids in groups.items()}
        site.launch(site.home.parent / "tasks", "oracle", repeats=trials // 10, concurrency=count * SLOTS)
        while not site.query("SELECT id FROM trials_job WHERE finished_at IS NOT NULL"):
            time.sleep(0.5)
        used = [f"{group} {(cpu_seconds(*pids) - before[group]) / trials * 1000:.1f}" for group, pids in groups.items()]
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()
    rate = site.python(
        "from trials.models import Attempt, Job\n"
        f"assert Attempt.objects.filter(outcome='passed').count() == {trials}\n"
        f"print({trials} / (Job.objects.get().finished_at - Attempt.objects.earliest('pk').started_at).total_seconds())"
    )
    print(f"{name:11}{count} workers {float(rate):5.0f} attempts/s; CPU ms per attempt: {', '.join(used)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2, 4])
    options = parser.parse_args()
    trials = options.trials // 10 * 10
    for count in options.workers:
        with tempfile.TemporaryDirectory() as folder, closing(Site(Path(folder, "home"))) as site:
            measure("SQLite", site, trials, count, [])
    with closing(Postgres(durable=True)) as postgres, closing(Redis()) as redis:
        postgres.start()
        redis.start()
        for count in options.workers:
            env = {"DATABASE_URL": postgres.new_database(), "CELERY_BROKER_URL": redis.url}
            with tempfile.TemporaryDirectory() as folder, closing(Host(Path(folder, "home"), env)) as site:
                measure("PostgreSQL", site, trials, count, [postgres.process.pid])


if __name__ == "__main__":
    main()
