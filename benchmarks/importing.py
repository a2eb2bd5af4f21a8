"""Imports a Harbor job of N trials and one of ten times as many: time, memory, and the longest wait of another writer.

python benchmarks/importing.py [--trials 50000]
"""

import argparse
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

EVALSITE = [sys.executable, str(Path(__file__).resolve().parent.parent / "manage.py")]
ENTRIES, REPEATS, STEPS = 10, 5, 5


def write_job(folder: Path, trials: int) -> None:
    """Each trial has a result, a log, test output and a short trajectory."""
    span = {"started_at": "2026-03-01T10:00:00Z", "finished_at": "2026-03-01T10:01:00Z"}
    for number in range(trials):
        task, name = f"task-{number // (ENTRIES * REPEATS)}", f"trial-{number}"
        result = {
            "id": name,
            "task_name": task,
            "source": "bench",
            "config": {"job_id": "bench", "agent": {"name": "scout", "model_name": f"acme/m{number % ENTRIES}"}},
            "agent_result": {"n_input_tokens": 9000, "n_output_tokens": 300, "cost_usd": 0.02},
            "verifier_result": {"rewards": {"reward": number % 3 == 0}},
            **span,
            **dict.fromkeys(["environment_setup", "agent_setup", "agent_execution", "verifier"], span),
        }
        steps = [{"step_id": step, "source": "agent", "message": f"{name} " * 10} for step in range(1, STEPS + 1)]
        for path, text in {
            "result.json": json.dumps(result),
            "agent/trajectory.json": json.dumps({"steps": steps}),
            "agent/scout.txt": f"$ make {name}\n" * 10,
            "verifier/test-stdout.txt": "1 passed\n",
        }.items():
            (folder / name / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / name / path).write_text(text)


def bare_copy(job: Path) -> float:
    """The floor: seconds to read each file and write it elsewhere."""
    started = time.monotonic()
    shutil.copytree(job, job.with_name("copy"), copy_function=shutil.copyfile)
    return time.monotonic() - started


def measure(job: Path, home: Path) -> tuple[float, float, float, float]:
    """Seconds, those on the processor, peak memory in MB, and a second connection's longest wait to write."""
    env = {name: value for name, value in os.environ.items() if name != "DATABASE_URL"} | {"EVALSITE_HOME": str(home)}
    subprocess.run([*EVALSITE, "migrate"], env=env, check=True, capture_output=True)
    started, longest_wait = time.monotonic(), 0.0
    process = subprocess.Popen([*EVALSITE, "import", str(job)], env=env, stdout=subprocess.DEVNULL)
    with closing(sqlite3.connect(home / "evalsite.sqlite3", timeout=600, isolation_level=None)) as writer:
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            asked = time.monotonic()
            writer.execute("BEGIN IMMEDIATE")
            writer.execute("COMMIT")
            longest_wait = max(longest_wait, time.monotonic() - asked)
            time.sleep(0.05)
        imported = writer.execute("SELECT count(*) FROM trials_trial").fetchone()[0]
    if ended[1] or imported != sum(1 for _ in job.iterdir()):
        sys.exit(f"The import failed: it left {imported} trials.")
    megabytes = ended[2].ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)
    return time.monotonic() - started, ended[2].ru_utime + ended[2].ru_stime, megabytes, longest_wait


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=50_000, help="in the larger job")
    largest = parser.parse_args().trials
    for trials in (largest // 10, largest):
        with tempfile.TemporaryDirectory() as scratch:
            job, home = Path(scratch, "job"), Path(scratch, "home")
            write_job(job, trials)
            os.sync()  # Otherwise the import would share the disk with the writing of its input.
            seconds, used, megabytes, wait = measure(job, home)
            again = measure(job, home)[0]
            print(f"{trials:,} trials: {seconds:.1f} s ({used:.1f} of CPU), at most {megabytes:.0f} MB")
            print(f"  Another writer waited at most {wait:.2f} s. Importing it again: {again:.1f} s")
            print(f"  Floor, a bare copy of its files: {bare_copy(job):.1f} s")


if __name__ == "__main__":
    main()
