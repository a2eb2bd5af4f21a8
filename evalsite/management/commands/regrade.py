import signal
import threading
import time
from argparse import ArgumentParser
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from evalsite.management.base import EvalsiteCommand, leave, system_user
from leaderboards.reports.terminal import print_standings
from trials.core.errors import Exit, InputError
from trials.core.figures import counted, reward
from trials.core.names import printable
from trials.core.outcomes import Outcome
from trials.datasets import versions as datasets
from trials.models import Dataset, Installation, Job, Regrade
from trials.regrading import lifecycle, planning, snapshots
from trials.regrading.standing import Standing

if TYPE_CHECKING:
    from trials.worker.service import WorkerService

_LOOK_SEC = 0.2
_CHANGES_NAMED = 50


class Command(EvalsiteCommand):
    help = (
        "Grade a job's trials again with fixed tests, without running the agents. Tests that share the agent's "
        "container need a job that ran with --snapshots. A snapshot holds files, not running servers."
    )
    _interrupted = False

    def add_arguments(self, parser: ArgumentParser) -> None:
        many: dict[str, Any] = {"action": "append", "default": []}
        add = parser.add_argument
        add("job", metavar="JOB", help="a job's name or id")
        add("-d", "--dataset", **many, metavar="NAME[@VERSION]", help="whose tests (default: read its folder again)")
        add("-i", "--include-task-name", **many, dest="include", metavar="TASK-GLOB", help="only these tasks")
        add("--all", action="store_true", help="tasks that have not changed too")
        add("--files-only", action="store_true", help="the tests need nothing that was left running")
        add("--max-wait", type=float, default=300, metavar="SECONDS", help="for a worker that can do it (default: 300)")
        instead = parser.add_mutually_exclusive_group()
        instead.add_argument("--cancel", action="store_true", help="stop the regrade that is under way")
        instead.add_argument("--prune", action="store_true", help="remove the job's snapshots")

    def handle(self, *args: Any, **options: Any) -> None:
        job = Job.find(options["job"])
        if not options["max_wait"] >= 0:
            raise InputError("--max-wait is a number of seconds.")
        regrade = job.regrades.filter(finished_at=None).first()
        if options["prune"]:
            self._prune(job)
        elif options["cancel"]:
            if not regrade:
                raise InputError(f"{job} is not being regraded.")
            lifecycle.cancel(regrade, system_user())
            self._say(Standing(regrade).sentence)
        elif regrade:
            self._note("Going on with the regrade that is under way, as it was asked for then.")
            self._follow(regrade, options["max_wait"])
        elif plan := self._plan(job, options):
            self._follow(lifecycle.start(plan, system_user(), options["files_only"]), options["max_wait"])

    def _say(self, text: str) -> None:
        self.stdout.write(printable(text))

    def _note(self, text: str) -> None:
        self.stderr.write(printable(text), style_func=str)

    def _plan(self, job: Job, options: dict[str, Any]) -> planning.RegradePlan | None:
        planning.check_can_start(job)
        versions = [datasets.find(name) for name in options["dataset"]]
        named = [version.dataset_id for version in versions]
        for dataset in Dataset.objects.filter(versions__jobs=job).exclude(pk__in=named).distinct():
            if datasets.has_its_folder(dataset):
                added = datasets.sync(dataset)
                if added.is_new:
                    self._note(f"Added {added.version}, from {added.version.source}.")
                for problem in added.version.problems:
                    self._note(f"Broken: {datasets.describe(problem)}")
        plan = planning.plan(job, versions, options["include"], options["all"])
        if not plan.tasks:
            self._say(f"No task has changed since {job} was graded. Fix its tests and sync the dataset, or give --all.")
        return plan if plan.tasks else None

    def _follow(self, regrade: Regrade, max_wait_sec: float) -> None:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: setattr(self, "_interrupted", True))
        console, worker = Console(stderr=True), _OwnWorker(regrade.job)
        columns = (BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
        moved_at, told = time.monotonic(), ""
        try:
            with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
                bar = progress.add_task("")
                while not regrade.finished_at and not self._interrupted:
                    standing = Standing(regrade)
                    progress.update(bar, completed=standing.done, total=standing.total)
                    waits_for = standing.waits_for()
                    if worker.start_if_needed(standing) or standing.is_moving or not waits_for:
                        moved_at = time.monotonic()
                    elif waits_for != told:
                        self._note(told := waits_for)
                    elif time.monotonic() - moved_at >= max_wait_sec or not standing.workers().exclude(engine=""):
                        break
                    time.sleep(_LOOK_SEC)
                    regrade.refresh_from_db(fields=["finished_at"])
        finally:
            worker.stop()
        leave(self._report(Standing(regrade)))

    def _report(self, standing: Standing) -> int:
        regrade, job = standing.regrade, Job.objects.get(pk=standing.regrade.job_id)
        self._say(standing.sentence)
        for turn in lifecycle.changed(regrade).select_related("attempt__trial")[:_CHANGES_NAMED]:
            trial, rewards = turn.attempt.trial, f"reward {reward(turn.former_reward)} → {reward(turn.reward)}"
            self._say(f"  {turn} ({rewards}): {trial} (trial {trial.pk})")
        for task in standing.left:
            self._say(f"Not regraded: {task}: {task.left_because}")
        for trial_id, why in standing.still_errors:
            self._say(f"Trial {trial_id} stays an error: {why}")
        if not regrade.finished_at:
            self._say(f"It is not finished. Workers go on with it, as does: evalsite regrade {job.pk}")
        print_standings(job, Console(markup=False, highlight=False))
        if errors := job.trials.filter(outcome=Outcome.ERROR).count():
            self._say(f"{counted(errors, 'trial')} of the job could not be judged.")
        return Exit.DONE if standing.is_whole and not errors else Exit.CANNOT_JUDGE

    def _prune(self, job: Job) -> None:
        from trials.runner.docker.engine import ENGINE_ERRORS, Engine, NoEngine  # late, as for the worker
        from trials.worker.db_pool import Clerk
        from trials.worker.background.snapshots import SnapshotKeeper

        freed = snapshots.prune(job, system_user())
        try:
            SnapshotKeeper(Engine(Installation.get().label), Clerk()).tidy()
        except (NoEngine, *ENGINE_ERRORS) as error:
            self._note(str(error))
        self._say(f"Pruned {counted(freed.count, 'snapshot')}, {decimal(freed.size)}.")
        if elsewhere := snapshots.awaiting_removal().filter(attempt__trial__job=job).count():
            self._say(f"Workers will remove the {elsewhere:,} that are in other Docker engines.")


class _OwnWorker:
    """Started at most once, when there is work that no running worker can take."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._running: tuple[WorkerService, threading.Thread] | None = None

    def start_if_needed(self, standing: Standing) -> bool:
        if self._running or not standing.needs_a_worker:
            return False
        from trials.worker.service import WorkerService  # late: with workers running, Docker is not needed here

        service = WorkerService(self._job.concurrency)
        service.register(only_job=self._job)
        self._running = service, threading.Thread(target=service.run, name="worker", daemon=True)
        self._running[1].start()
        return True

    def stop(self) -> None:
        if self._running:
            service, thread = self._running
            service.abort()
            thread.join()
