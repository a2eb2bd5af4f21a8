from argparse import ArgumentParser
from typing import Any

from evalsite.management.base import EvalsiteCommand
from trials.importing import moving
from trials.models import Job


class Command(EvalsiteCommand):
    help = "Move an imported job to another dataset."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("job", metavar="JOB", help="a job's name or id")
        parser.add_argument("dataset", metavar="DATASET", help="NAME or NAME@VERSION; a new name makes a dataset")

    def handle(self, *args: Any, **options: Any) -> None:
        job = Job.find(options["job"])
        version, notes = moving.move(job, options["dataset"])
        self.say("\n".join([f"Moved {job} to {version.dataset}.", *notes]))
