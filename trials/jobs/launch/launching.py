"""Turns a plan into a job with its trials."""

from collections.abc import Iterator
from itertools import count

from django.utils import timezone

from trials.core import variables
from trials.datasets import versions
from trials.events import activity, outbox
from trials.jobs.entries import pins, regrouping
from trials.jobs.launch.lockfile import lock_of
from trials.jobs.launch.planning import EntryRequest, JobRequest, Plan, plan
from trials.jobs.waking import wake_workers
from trials.models import Entry, Job, Lane, Trial, Worker
from trials.storage import bulk, mutex


@mutex.changing_state()
def launch(planned: Plan, by: str = "", reserved: bool = False) -> Job:
    request = planned.request
    job = Job.objects.create(
        name=request.name.strip() or _fresh_name(planned),
        repeats=request.repeats,
        overrides=dict(request.overrides),
        variables=dict(request.variables),
        lock=lock_of(planned),
        selection={
            "include": list(request.include),
            "exclude": list(request.exclude),
            "labels": list(request.labels),
            "task_count": request.task_count,
        },
        concurrency=request.concurrency,
        retries=request.retries,
        snapshots=request.snapshots,
        max_cost_usd=request.max_cost_usd,
        reserved=reserved,
        launched_by=by,
    )
    job.versions.set(request.versions)
    given, limits = variables.without_keys(request.variables), planned.changed_limits
    lanes = [
        Lane(
            job=job,
            entry=Entry.of(entry.agent, entry.model, entry.options, variables=given, overrides=limits),
            needs=entry.needs,
            pinned=not pins.apply_to(entry.agent, request.variables),
        )
        for entry in planned.entries
    ]
    Lane.objects.bulk_create(lanes)
    pattern = Trial(job=job, queued_at=job.created_at)
    bulk.insert_alike(pattern, ["task_id", "entry_id", "repeat", "position"], _samples(job, planned, lanes))
    regrouping.follow_merges(job)
    entries = "; ".join(str(lane.entry) for lane in lanes)
    activity.record("launched", job, f"{planned.trial_count:,} trial{'s' * (planned.trial_count != 1)} of {entries}")
    outbox.job_event("job.started", job.pk)
    wake_workers()
    return job


def launch_starter(by: str = "") -> Job:
    """The first job: it needs no key, and shows that the set-up works."""
    return launch(plan(JobRequest([versions.add_starter()], [EntryRequest("oracle"), EntryRequest("nop")])), by)


def request_like(job: Job) -> JobRequest:
    """What would launch this job again, on today's versions of its datasets."""
    asked = (entry for lane in job.lanes.all() for entry in pins.own_entries(lane))
    entries = [EntryRequest(entry.agent, entry.model, entry.options) for entry in asked]
    return JobRequest(
        versions=list(dict.fromkeys(version.dataset.current_version for version in job.versions.all())),
        entries=[entry for at, entry in enumerate(entries) if entry not in entries[:at]],
        include=job.selection.get("include", []),
        exclude=job.selection.get("exclude", []),
        labels=job.selection.get("labels", []),
        task_count=job.selection.get("task_count"),
        repeats=job.lock.get("repeats", job.repeats),
        concurrency=job.concurrency,
        retries=job.retries,
        snapshots=job.snapshots,
        max_cost_usd=job.max_cost_usd,
        overrides=job.overrides,
        variables=job.variables,
    )


def missing_keys(planned: Plan) -> list[str]:
    """Variables that the plan needs and no running worker has. With no worker, there is nothing to tell yet."""
    workers = list(Worker.objects.serving())
    if not workers:
        return []
    lacking = (min((worker.lacks(entry.needs) for worker in workers), key=len) for entry in planned.entries)
    return sorted({name for names in lacking for name in names})


def _samples(job: Job, planned: Plan, lanes: list[Lane]) -> Iterator[tuple[int, ...]]:
    """Entries take turns on each task, and every task runs before any repeats: half a job still compares fairly."""
    positions = count()
    tasks_of = [
        (lane.entry.pk, {task.pk for task in entry.tasks}) for lane, entry in zip(lanes, planned.entries, strict=True)
    ]
    for repeat in range(1, job.repeats + 1):
        for task in planned.tasks:
            for entry_id, tasks in tasks_of:
                if task.pk in tasks:
                    yield task.pk, entry_id, repeat, next(positions)


def _fresh_name(planned: Plan) -> str:
    stem = f"{planned.request.versions[0].dataset.name[:150]}-{timezone.now():%m%d-%H%M%S}"
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(name for name in names if not Job.objects.filter(name=name).exists())
