"""Small builders for task folders and database rows."""

from itertools import count

from tests.task_folders import reward_if, write_task  # noqa: F401
from trials.core.outcomes import Phase, Reason
from trials.core.records import Grade, Verdict
from trials.datasets import versions
from trials.jobs import lifecycle
from trials.jobs.launch import launching, planning
from trials.jobs.launch.job_specs import EntrySpec, JobSpec
from trials.models import Worker

PASS = Verdict(reward=1.0, grades=(Grade({"reward": 1.0}, "reward"),))
FAIL = Verdict(reward=0.0, grades=(Grade({"reward": 0.0}, "reward"),))
OUTAGE = Verdict(Reason.SERVER_ERROR, Phase.AGENT, "HTTP 502 after 0.1 s", status=502)

_numbers = count(1)


def entry_spec(agent, model="", options=None):
    return EntrySpec(agent=agent, model=model, options=options or {})


def job_spec(version, entries=("nop",), **settings):
    """An entry is an agent's name or an EntrySpec."""
    entries = [entry_spec(entry) if isinstance(entry, str) else entry for entry in entries]
    return JobSpec.checked({"datasets": [version.reference], "entries": entries, **settings})


def make_job(tmp_path, tasks=("one",), entries=("oracle",), **settings):
    """Launch a job on a new dataset."""
    folder = tmp_path / f"set{next(_numbers)}"
    for name in tasks:
        write_task(folder, name)
    return launching.launch(planning.plan(job_spec(versions.add(str(folder)).version, entries, **settings)))


def make_worker(**columns):
    """A worker's row, with no process behind it: the test makes its claims."""
    return Worker.objects.create(**{"host": "test", "pid": 1, "slots": 8, "cpus": 4, "memory_mb": 8192} | columns)


def play(*verdicts, worker=None):
    """Claim the next trials and end them with these verdicts. Returns the attempts."""
    worker = worker or make_worker()
    attempts = []
    for verdict in verdicts:
        attempt = lifecycle.claim(worker)
        lifecycle.finish(attempt.pk, verdict)
        attempt.refresh_from_db()
        attempts.append(attempt)
    return attempts
