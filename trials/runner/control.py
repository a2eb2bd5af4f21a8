"""What ends an attempt early: a fault, a request to stop, or a deadline."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from trials.core.outcomes import Reason

Result = TypeVar("Result")

# How often anything that blocks looks up to see whether it should stop.
POLL_SEC = 0.1
# A worker that gets no turn for this long has stalled. Shorter gaps are ordinary on a busy machine.
_STALL_SEC = 3
# Stalls up to this share of a limit are no more than its noise.
_HARMLESS_SHARE = 0.01


class Fault(Exception):
    """The attempt cannot go on. Whoever raises this has the evidence, and so chooses the reason."""

    def __init__(self, reason: Reason, evidence: str, status: int | None = None) -> None:
        super().__init__(evidence)
        self.reason, self.evidence, self.status = reason, evidence, status


class Stopped(Exception):
    pass


class OutOfTime(Exception):
    pass


class Stop:
    def __init__(self) -> None:
        self._requested = threading.Event()

    def request(self) -> None:
        self._requested.set()

    def check(self) -> None:
        self.sleep(0)

    def sleep(self, seconds: float) -> None:
        if self._requested.wait(seconds):
            raise Stopped


class Clock:
    """The time in which this process ran. It stands still during a stall, as after Ctrl-Z, while containers go on."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._ticker: threading.Thread | None = None
        self._last_look = self._stalled_sec = 0.0

    def now(self) -> float:
        with self._lock:
            real = time.monotonic()
            if not (self._ticker and self._ticker.is_alive()):
                self._ticker = threading.Thread(target=self._tick, name="clock", daemon=True)
                self._ticker.start()
            elif real - self._last_look > _STALL_SEC:
                self._stalled_sec += real - self._last_look
            self._last_look = real
            return real - self._stalled_sec

    @property
    def stalled_sec(self) -> float:
        """The length of all stalls so far."""
        self.now()
        return self._stalled_sec

    def _tick(self) -> None:
        while True:
            time.sleep(_STALL_SEC / 10)
            self.now()


clock = Clock()


class Deadline:
    """A stall of the worker uses none of it up. Nor does a laptop's sleep, in which its containers sleep too."""

    def __init__(self, seconds: float | None) -> None:
        self.seconds = seconds or math.inf
        self._end = clock.now() + self.seconds
        self._stalled_before = clock.stalled_sec

    @property
    def left(self) -> float:
        return max(self._end - clock.now(), 0)

    @property
    def passed(self) -> bool:
        return self.left == 0

    @property
    def overdue(self) -> float:
        return max(clock.now() - self._end, 0)

    def check_undisturbed(self) -> None:
        """For work whose limit the sandbox does not keep. Raises if a stall let it run on beyond the limit."""
        stalled = clock.stalled_sec - self._stalled_before
        if stalled > max(self.left, self.seconds * _HARMLESS_SHARE):
            evidence = f"The worker stalled for {stalled:.0f} s, so it could not keep a limit of {self.seconds:g} s."
            raise Fault(Reason.WORKER_LOST, evidence)

    def within(self, seconds: float | None) -> "Deadline":
        return Deadline(seconds) if seconds and seconds < self.left else self


def interruptible(call: Callable[[], Result], stop: Stop, deadline: Deadline) -> Result:
    """Wait for a call that cannot be interrupted. On Stopped or OutOfTime it is left to end by itself."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    while not wait([future], min(POLL_SEC, deadline.left)).done:
        stop.check()
        if deadline.passed:
            raise OutOfTime
    return future.result()
