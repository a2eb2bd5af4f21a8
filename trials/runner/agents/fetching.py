"""Lets a worker download an agent once, however many attempts ask for it at the same time."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from trials.core.outcomes import Reason
from trials.runner.assignment import Assignment
from trials.runner.control import POLL_SEC, Deadline, Fault, OutOfTime

FETCH_TIMEOUT_SEC = 1800
_failures: dict[Path, tuple[float, str]] = {}  # When each download last failed, and why.


def once(work: Assignment, done: Path, what: str, make: Callable[[Deadline], None]) -> None:
    """Call `make` to create `done`, unless it exists. Attempts that waited for it share its result, even a failure."""
    if done.exists():
        return
    done.parent.mkdir(parents=True, exist_ok=True)
    work.recorder.say(f"Fetching {what}. A worker does this once.")
    asked_at = time.monotonic()
    while not done.exists():
        work.stop.check()
        with suppress(Timeout), FileLock(f"{done}.lock", timeout=POLL_SEC):
            failed_at, evidence = _failures.get(done, (0, ""))
            if failed_at > asked_at:
                raise Fault(Reason.AGENT_SETUP_FAILED, evidence)
            try:
                if not done.exists():
                    make(Deadline(FETCH_TIMEOUT_SEC))
            except (Fault, OutOfTime) as error:
                evidence = str(error) or f"Fetching {what} took over {FETCH_TIMEOUT_SEC} s."
                _failures[done] = time.monotonic(), evidence
                raise Fault(Reason.AGENT_SETUP_FAILED, evidence) from None
