"""What the first release stored follows today's rules for cancels and labels."""

from datetime import timedelta

import pytest
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.utils import timezone

from trials.models import Job, Task, Trial

LOST, OUTAGE = ("error", "worker_lost", "agent"), ("error", "server_error", "agent")
# A cancelled trial's attempts, and what it becomes.
CASES = [
    ([], ("cancelled", "", False)),
    ([("cancelled", "", "environment")], ("cancelled", "", False)),
    ([("cancelled", "", "verifier")], ("cancelled", "", True)),
    ([("cancelled", "", "")], ("cancelled", "", True)),
    ([LOST, ("cancelled", "", "environment")], ("cancelled", "", True)),
    ([OUTAGE, ("cancelled", "", "environment")], ("error", "server_error", True)),
]


def store(apps):
    def make(model, **columns):
        return apps.get_model("trials", model).objects.create(**columns)

    now, dataset = timezone.now(), make("Dataset", name="set")
    task = make("Task", dataset=dataset, name="a", category="games", tags=["CLI"])
    make("Task", dataset=dataset, name="b", category="Games", tags=["cli", "Cli", "new"])
    job, entry = make("Job", name="job"), make("Entry", agent="nop", identity="x")
    make("Lane", job=job, entry=entry)
    shared = {"job": job, "task": task, "entry": entry, "outcome": "cancelled", "queued_at": now - timedelta(hours=1)}
    for repeat, (attempts, _) in enumerate(CASES, 1):
        trial = make("Trial", repeat=repeat, attempt_count=len(attempts), **shared)
        for number, (outcome, reason, phase) in enumerate(attempts, 1):
            columns = {"outcome": outcome, "reason": reason, "phase": phase, "phases": [{"phase": phase or "agent"}]}
            make("Attempt", trial=trial, number=number, finished_at=now, **columns)


@pytest.mark.django_db(transaction=True)
def test_stored_cancels_and_labels_are_brought_up_to_date():
    first = [("trials", "0001_initial")]
    try:
        store(MigrationExecutor(connection).migrate(first).apps)
    finally:
        executor = MigrationExecutor(connection)
        executor.migrate(executor.loader.graph.leaf_nodes())
    trials = Trial.objects.order_by("repeat")
    assert list(trials.values_list("outcome", "reason", "agent_started")) == [after for _, after in CASES]
    assert 0 < trials[0].revision <= Job.objects.get().revision
    assert list(Task.objects.values_list("category", "tags")) == [("games", ["CLI"]), ("games", ["CLI", "new"])]
