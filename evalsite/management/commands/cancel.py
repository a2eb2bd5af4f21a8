import time
from argparse import ArgumentParser
from typing import Any

from evalsite.management.base import EvalsiteCommand
from trials.core.figures import counted
from trials.core.outcomes import UNFINISHED, Outcome
from trials.jobs import lifecycle
from trials.models import Job

_PATIENCE_SEC = 15


class Command(EvalsiteCommand):
    help = "Cancel a job, or some of its trials. The verdicts that it has stay."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("job", metavar="JOB", help="a job's name or id")
        parser.add_argument("--trial", type=int, action="append", metavar="ID", help="only this trial; repeatable")

    def handle(self, *args: Any, **options: Any) -> None:
        job = Job.find(options["job"])
        trials = job.trials_with_ids(options["trial"]) if options["trial"] else job.trials.all()
        unfinished = trials.filter(outcome__in=UNFINISHED)
        count = unfinished.count()
        if options["trial"]:
            for trial in trials:
                lifecycle.cancel_trial(trial)
        else:
            lifecycle.cancel_job(job)
        end = time.monotonic() + _PATIENCE_SEC
        while unfinished.exists() and time.monotonic() < end:
            time.sleep(0.05)
        self.stdout.write(f"Cancelled {counted(count, 'unfinished trial')} of {job}.")
        if started := trials.filter(outcome=Outcome.CANCELLED, agent_started=True).count():
            self.stdout.write(f"Counted as not passed until resumed, because the agent had started: {started:,}.")
        if left := unfinished.count():
            self.stdout.write(f"The worker has yet to stop {left} of them.")
