"""Descriptors and memory of `evalsite run` while many long conversations go on at once, against a scripted model.

python -m benchmarks.long_conversations [--at-once 16] [--steps 80] [--rounds 3]

Each round is one batch of trials, so the later ones show whether anything is left over from the earlier ones.
"""

import argparse
import time
from contextlib import closing, suppress

import psutil

from benchmarks.serving import installation
from tests.model_server import ModelServer, bash, say, turn
from tests.task_folders import write_task

OUTPUT_BYTES = 2_000  # Each command prints this much.
PARTS = 6


def use_of(process: psutil.Process) -> tuple[int, float]:
    """Open descriptors and resident megabytes, with those of its child processes."""
    descriptors, megabytes = 0, 0.0
    with suppress(psutil.Error):
        for each in (process, *process.children(recursive=True)):
            with suppress(psutil.Error):
                descriptors += each.num_fds()
                megabytes += each.memory_info().rss / 1e6
    return descriptors, megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--at-once", type=int, default=16)
    parser.add_argument("--steps", type=int, default=80)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    trials, calls = options.at_once * options.rounds, []

    def model(request: dict) -> dict:
        calls.append(turn(request))
        server.requests.clear()
        if turn(request) < options.steps - 1:
            return bash(f"touch /app/done; yes a line of output | head -c {OUTPUT_BYTES}")
        return say("Done.")

    with closing(ModelServer()) as server, installation() as site:
        server.models["long"] = model
        # Small enough that one machine admits them all at once.
        task = write_task(site.home.parent, "task", toml="[environment]\nmemory_mb = 64")
        job = ["-p", task, "-a", "shell", "-m", "openai/long", "-k", trials, "-n", options.at_once, "--min-score", "1"]
        command = site.start("run", *job, "--agent-timeout", "590", "--ak", f"api_base={server.url}")
        process, peaks, most_running = psutil.Process(command.pid), {}, 0
        while command.poll() is None:
            part = min(len(calls) * PARTS // (trials * options.steps), PARTS - 1)
            peaks[part] = tuple(map(max, peaks.get(part, (0, 0)), use_of(process)))
            most_running = max(most_running, calls.count(0) - calls.count(options.steps - 1))
            time.sleep(0.25)
        assert command.returncode == 0, command.output.read_text()

    print(f"{trials} trials of {options.steps} steps, up to {most_running} at once: {len(calls):,} model calls")
    for part, (descriptors, megabytes) in peaks.items():
        print(f"part {part + 1} of {PARTS}: at most {descriptors} descriptors and {megabytes:.0f} MB")


if __name__ == "__main__":
    main()
