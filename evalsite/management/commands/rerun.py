from argparse import ArgumentParser
from typing import Any

from django.db.models import QuerySet

from evalsite.management import following
from evalsite.management.base import EvalsiteCommand
from trials.core.errors import InputError
from trials.core.names import printable
from trials.core.outcomes import RULES, Outcome
from trials.jobs import lifecycle
from trials.jobs.launch.planning import matches
from trials.models import Job, Task, Trial

_REASONS = [reason.value for reason, rule in RULES.items() if rule.outcome is Outcome.ERROR]


class Command(EvalsiteCommand):
    help = "Run again a job's trials that could not be judged: all of them, or a selection."

    def add_arguments(self, parser: ArgumentParser) -> None:
        many: dict[str, Any] = {"action": "append", "default": []}
        parser.add_argument("job", metavar="JOB", help="a job's name or id")
        parser.add_argument("--reason", **many, choices=_REASONS, metavar="REASON", help=", ".join(_REASONS))
        parser.add_argument("--trial", **many, type=int, metavar="ID")
        parser.add_argument("-i", "--include-task-name", **many, dest="include", metavar="TASK-GLOB")
        following.add_arguments(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        job = Job.find(options["job"])
        trials = _selection(job, options)
        if not trials.exists():
            self.stdout.write(f"{job} has no such trial that needs a re-run.")
            if job.state == "paused":
                self.stdout.write(f"It is paused, with trials left to run. Go on with: evalsite resume {job.pk}")
            return
        follower = following.Follower(options, slots=job.concurrency)
        follower.choose_worker_for(job)
        requeued = lifecycle.rerun(trials, follower.reserved)
        skipped = [printable(f"Left as they are: {count}. {why}") for why, count in requeued.skipped.items()]
        notes = [printable(note) for note in requeued.notes]
        if not requeued.count:
            raise InputError("\n".join(["Nothing can be re-run.", *skipped]))
        self.stderr.write("\n".join([f"Queued again: {requeued.count}.", *notes, *skipped]), style_func=str)
        follower.follow(job)


def _selection(job: Job, options: dict[str, Any]) -> QuerySet[Trial]:
    trials = job.trials.filter(outcome=Outcome.ERROR)
    if options["trial"]:
        trials = job.trials.filter(pk__in=options["trial"])
        if unknown := set(options["trial"]) - {trial.pk for trial in trials}:
            raise InputError(f"{job} has no trial {min(unknown)}.")
    if options["reason"]:
        trials = trials.filter(reason__in=options["reason"])
    if options["include"]:
        tasks = Task.objects.filter(pk__in=trials.values("task"))
        trials = trials.filter(task__in=[task for task in tasks if matches(task, options["include"])])
    return trials
