"""What `run`, `resume` and `rerun` share: find or start a worker, wait with a progress bar, and report."""

import signal
import threading
import time
from argparse import ArgumentParser
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

from django.db.models import Count
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from evalsite.management import own_code
from evalsite.management.base import leave
from leaderboards.reports.reporting import report
from trials.core import variables
from trials.core.errors import Exit, InputError
from trials.core.names import printable
from trials.core.outcomes import UNFINISHED, Outcome
from trials.jobs import lifecycle
from trials.jobs.entries import pins
from trials.jobs.status.waiting import waits
from trials.models import Job, Worker

if TYPE_CHECKING:
    from trials.worker.service import WorkerService

_POLL_SEC = 0.15
_LOOK_SEC = 1.5


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--ae",
        "--agent-env",
        action="append",
        default=[],
        dest="variables",
        metavar="VARIABLE=VALUE",
        help="a variable for the agent; a key stays in this process, and only its name is stored",
    )
    parser.add_argument("--min-score", type=float, metavar="X", help="be a gate: every entry must score X (0 to 1)")
    parser.add_argument(
        "--max-wait",
        type=float,
        default=300,
        metavar="SECONDS",
        help="give up when all that is left has been held back this long (default: %(default)s)",
    )


def check_arguments(options: Mapping[str, Any]) -> None:
    if options["min_score"] is not None and not 0 <= options["min_score"] <= 1:
        raise InputError("--min-score is a fraction from 0 to 1, such as 0.8 for 80%.")
    if not options["max_wait"] >= 0:
        raise InputError("--max-wait is a number of seconds.")


def default_options() -> dict[str, Any]:
    """For a command that follows a job but has none of these options."""
    add_arguments(parser := ArgumentParser())
    return vars(parser.parse_args([]))


class Follower:
    def __init__(self, options: Mapping[str, Any], slots: int) -> None:
        self.variables, self._keys = variables.split_secrets(variables.parse_pairs(options["variables"], "--ae"))
        self._min_score, self._max_wait, self._slots = options["min_score"], options["max_wait"], slots
        check_arguments(options)
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self._thread: threading.Thread | None = None
        self._needs_own_worker = self._interrupted = False
        self.reserved = False

    @cached_property
    def _service(self) -> "WorkerService":
        from trials.worker.service import WorkerService  # late: with workers running, Docker is not needed here

        return WorkerService(self._slots, self._keys)

    def choose_worker(
        self, needs: list[list[str]], models: Iterable[str], here: bool = False, read: Iterable[str] = ()
    ) -> None:
        """Before anything changes, make sure that some worker will be able to run the job."""
        # An address or a key set in this shell is meant for this job, so no worker with another value may take it.
        set_here = own_code.set_here(needs, models, read)
        takers = [worker for worker in Worker.objects.serving() if not worker.lacks(needs)]
        differing = own_code.differing(set_here, takers)
        if any(not worker.blocked_because for worker in takers) and not (differing or self._keys or here):
            return
        if missing := variables.missing(needs, self._service.variables, self._service.fingerprints):
            raise InputError(
                f"The job needs {', '.join(missing)}, and no worker has that. Export it, or give a key with "
                "--ae NAME=VALUE. A variable that is not a key must also be listed in EVALSITE_ALLOWED_ENV."
            )
        if differing:
            names = ", ".join(differing)
            self._console.print(f"A running worker lacks this shell's value of {names}, so this command runs the job.")
        if not self._service.janitor.report["engine_version"]:
            self._console.print(f"evalsite: {self._service.janitor.blocked_because}")
            leave(Exit.CANNOT_JUDGE)
        self._needs_own_worker, self.reserved = True, bool(self._keys or set_here or here)

    def choose_worker_for(self, job: Job) -> None:
        for name, value in self.variables.items():
            if name not in self._keys and job.variables.get(name) != value:
                raise InputError(f"{job} was launched with another value of {name}. Only keys may change.")
        lanes = list(job.lanes.select_related("entry"))
        entries = [entry for lane in lanes for entry in pins.own_entries(lane)]
        self.choose_worker(
            [need for lane in lanes for need in pins.needs_of(lane)],
            [entry.model for entry in entries],
            own_code.adopt(entries),
            variables.names_read(job.variables.values()),
        )

    def follow(self, job: Job, own_report: Callable[[], int] | None = None) -> NoReturn:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, self._interrupt)
        if self._needs_own_worker:
            self._start_own_worker(job)
        try:
            if (unfinished_because := self._wait(job)) and (self._interrupted or self._thread):
                # Else the next `evalsite serve` would go on with it, and spend money, unasked.
                lifecycle.pause(job, unfinished_because)
        finally:
            if self._thread:
                self._service.abort()
                self._thread.join()
        job.refresh_from_db()
        leave(own_report() if own_report else report(job, self._min_score))

    def _interrupt(self, *_: object) -> None:
        self._interrupted = True

    def _start_own_worker(self, job: Job) -> None:
        self._service.register(only_job=job)
        self._thread = threading.Thread(target=self._service.run, name="worker", daemon=True)
        self._thread.start()

    def _wait(self, job: Job) -> str:
        """Returns why the job is left unfinished, or an empty string."""
        columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn())
        progress = Progress(
            *columns,
            TimeRemainingColumn(),
            console=self._console,
            transient=True,
            disable=not self._console.is_terminal,
        )
        bar, watch, looked_at = progress.add_task(""), _Watch(self._console, self._max_wait), 0.0
        with progress:
            while not self._interrupted:
                if not Job.objects.filter(pk=job.pk, finished_at=None).exists():
                    return ""
                if time.monotonic() - looked_at >= _LOOK_SEC:
                    job.refresh_from_db(fields=["paused_because", "reserved"])
                    if not self._thread and not Worker.objects.serving(job).exists():
                        self._start_own_worker(job)
                    counts = dict(job.trials.order_by().values_list("outcome").annotate(Count("pk")))
                    done = sum(count for outcome, count in counts.items() if outcome not in UNFINISHED)
                    progress.update(bar, description=_tally(counts), completed=done, total=sum(counts.values()))
                    if stuck := watch.stuck(job, counts):
                        return stuck
                    looked_at = time.monotonic()
                time.sleep(_POLL_SEC)
        return "Its command was interrupted."


class _Watch:
    """Tells what waits, and decides when waiting has no point."""

    def __init__(self, console: Console, max_wait_sec: float) -> None:
        self._console, self._max_wait_sec = console, max_wait_sec
        self._told: set[str] = set()
        self._held_since: float | None = None
        self._tally_at = time.monotonic()

    def stuck(self, job: Job, counts: Mapping[str, int]) -> str:
        now = time.monotonic()
        if not self._console.is_terminal and now - self._tally_at >= 30:
            self._tally_at = now
            self._console.print(_tally(counts))
        blocked = [wait for wait in waits(job) if wait.kind != "retry"]
        for wait in blocked:
            if (topic := wait.message.partition(":")[0]) not in self._told:
                self._told.add(topic)
                self._console.print(printable(wait.message))
        if sum(wait.count for wait in blocked) < counts.get(Outcome.PENDING, 0):
            self._held_since = None
        elif blocked:
            self._held_since = self._held_since or now
            # Read again: a probe may have started since `counts` was taken.
            if job.trials.filter(outcome=Outcome.RUNNING).exists():
                return ""
            if all(wait.kind == "paused" for wait in blocked):
                return job.paused_because or "All that is left of it is paused."
            if now - self._held_since >= self._max_wait_sec:
                return f"All that is left of it was held back for {self._max_wait_sec:g} s."
        return ""


def _tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{counts[outcome]} {outcome}" for outcome in Outcome if counts.get(outcome))
