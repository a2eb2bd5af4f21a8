"""What the first release imported follows today's rules."""

import json

import pytest
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from trials.models import Attempt, Entry, Job, Trial

DEEP = json.loads("[" * 300 + "]" * 300)


def store(apps):
    def make(model, **columns):
        return apps.get_model("trials", model).objects.create(**columns)

    dataset = make("Dataset", name="set")
    version, task = make("DatasetVersion", dataset=dataset, number=1), make("Task", dataset=dataset, name="a")
    version.tasks.add(task)
    job = make("Job", name="job", imported_as="Harbor", cost_usd=0)
    entry = make("Entry", agent="scout", identity="x", options={"deep": DEEP})
    make("Lane", job=job, entry=entry)
    result = {"outcome": "passed", "input_tokens": 5, "cached_tokens": 90, "cost_usd": 0}
    configs = [{"task_checksum": "old"}, {"task_checksum": "new", "source_trial": {"trial_id": "the-id"}}]
    for repeat, config in enumerate(configs, 1):
        trial = make("Trial", job=job, task=task, entry=entry, repeat=repeat, attempt_count=1, **result)
        make("Attempt", trial=trial, number=1, import_key=f"key-{repeat}", config=config, **result)


@pytest.mark.django_db(transaction=True)
def test_stored_imports_are_brought_up_to_date():
    try:
        store(MigrationExecutor(connection).migrate([("trials", "0001_initial")]).apps)
    finally:
        executor = MigrationExecutor(connection)
        executor.migrate(executor.loader.graph.leaf_nodes())
    columns = ("task__name", "task__checksum", "task__versions__number", "input_tokens", "cost_usd")
    assert list(Trial.objects.order_by("repeat").values_list(*columns)) == [
        ("a", "old", 1, 95, None),
        ("a", "new", 1, 95, None),
    ]
    assert list(Attempt.objects.order_by("pk").values_list("regrade_of", flat=True)) == ["", "the-id"]
    assert list(Job.objects.values_list("undated", "cost_usd")) == [(True, None)]
    assert '"[[[' in json.dumps(Entry.objects.get().options)
