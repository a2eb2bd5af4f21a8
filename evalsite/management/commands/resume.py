from argparse import ArgumentParser, BooleanOptionalAction
from typing import Any

from evalsite.management import following
from evalsite.management.base import EvalsiteCommand
from trials.core.errors import InputError
from trials.jobs import lifecycle
from trials.jobs.launch.planning import MAX_CONCURRENCY, check_count
from trials.models import Job


class Command(EvalsiteCommand):
    help = "Go on with a paused, interrupted or cancelled job. Trials that have their verdict never run again."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("job", metavar="JOB", help="a job's name or id")
        parser.add_argument("-n", "--n-concurrent", dest="concurrency", type=int, help="trials at once")
        cap = parser.add_mutually_exclusive_group()
        cap.add_argument("--max-cost", type=float, metavar="USD", help="a new cost cap")
        cap.add_argument("--no-max-cost", action="store_true", help="remove the cost cap")
        parser.add_argument(
            "--cancelled",
            action=BooleanOptionalAction,
            help="run the cancelled trials too (default: only if the job was cancelled or has ended)",
        )
        parser.add_argument(
            "--as-locked", action="store_true", help="if tasks have changed since, run the files that the job locked"
        )
        following.add_arguments(parser)

    def handle(self, *args: Any, concurrency: int | None, **options: Any) -> None:
        job = Job.find(options["job"])
        if concurrency is not None:
            check_count("Concurrency", concurrency, 1, MAX_CONCURRENCY)
        follower = following.Follower(options, slots=concurrency or job.concurrency)
        follower.choose_worker_for(job)
        try:
            resumed = lifecycle.resume(
                job,
                concurrency,
                options["max_cost"],
                options["as_locked"],
                follower.reserved,
                no_cost_cap=options["no_max_cost"],
                cancelled=options["cancelled"],
            )
        except lifecycle.LockChanged as error:
            raise InputError(f"{error} Launch a new job, or add --as-locked to run the tasks as they were.") from None
        for line in resumed.lines:
            self.stderr.write(line, style_func=str)
        follower.follow(job)
