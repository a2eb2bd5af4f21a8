import pytest

from tests.factories import entry_spec, job_spec, make_worker, play, write_task
from trials.datasets import versions
from trials.jobs import lifecycle as trials
from trials.jobs.launch import launching, planning
from trials.models import Attempt, Snapshot
from trials.regrading import lifecycle
from trials.regrading import planning as regrade_planning


class Story:
    """A job with snapshots on record, whose workers the test plays."""

    def __init__(self, folder):
        self.folder, self.worker = folder, make_worker(engine="here")

    def run(self, *verdicts, tasks=("one",), agent="oracle", **options):
        for name in tasks:
            if not (self.folder / name).exists():
                write_task(self.folder, name, **options)
        version, entries = versions.add(str(self.folder)).version, [entry_spec(agent)]
        request = job_spec(version, entries, repeats=len(verdicts) // len(tasks), retries=0, snapshots=True)
        self.job = launching.launch(planning.plan(request))
        for attempt in play(*verdicts, worker=self.worker):
            Snapshot.objects.create(attempt=attempt, image=f"image:{attempt.pk}", engine="here", size=3 << 20)
        self.job.refresh_from_db()
        return self.job

    def change(self, name="one", **options):
        write_task(self.folder, name, **{"test": "echo fixed"} | options)
        return versions.add(str(self.folder)).version

    def plan(self, **options):
        return regrade_planning.plan(self.job, **options)

    def start(self, **options):
        return lifecycle.start(self.plan(**options), "me")

    def grade(self, *verdicts):
        for verdict in verdicts:
            lifecycle.finish(trials.claim(self.worker), verdict, "a log")
        self.job.refresh_from_db()

    def outcomes(self):
        trials = list(self.job.trials.order_by("pk").values_list("outcome", flat=True))
        assert trials == list(Attempt.objects.filter(trial__job=self.job).values_list("outcome", flat=True))
        return trials


@pytest.fixture
def story(db, tmp_path, settings):
    settings.BACKOFF_SEC = 0
    return Story(tmp_path / "set")
