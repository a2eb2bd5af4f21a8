"""What a worker fetches once, and then keeps for all its attempts."""

import time
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock, Timeout

from trials.core.outcomes import Reason
from trials.runner.assignment import Assignment
from trials.runner.control import POLL_SEC, Deadline, Fault, OutOfTime

FETCH_TIMEOUT_SEC = 1800
_failures: dict[Path, tuple[float, Fault]] = {}


def once(work: Assignment, done: Path, what: str, make: Callable[[Deadline], None]) -> None:
    """Call `make`, unless `done` exists. Attempts that waited for it share its result, even a failure."""
    if done.exists():
        return
    done.parent.mkdir(parents=True, exist_ok=True)
    work.recorder.say(f"Fetching {what}. A worker does this once.")
    lock, asked_at = FileLock(f"{done}.lock"), time.monotonic()
    while not _acquired(lock):
        work.stop.check()
    try:
        if (failure := _failures.get(done)) and failure[0] > asked_at:
            raise Fault(failure[1].reason, failure[1].evidence)
        if not done.exists():
            _make(done, what, make)
    finally:
        lock.release()


def _acquired(lock: FileLock) -> bool:
    try:
        lock.acquire(timeout=POLL_SEC)
    except Timeout:
        return False
    return True


def _make(done: Path, what: str, make: Callable[[Deadline], None]) -> None:
    try:
        try:
            make(Deadline(FETCH_TIMEOUT_SEC))
        except OutOfTime:
            raise Fault(Reason.AGENT_SETUP_FAILED, f"Fetching {what} took over {FETCH_TIMEOUT_SEC} s.") from None
    except Fault as fault:
        _failures[done] = time.monotonic(), fault
        raise
