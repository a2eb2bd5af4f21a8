"""Entries that were stored before limits and variables made rows of their own."""

import hashlib
import json

import pytest
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from trials.formats.tasks.spec import TaskSpec
from trials.jobs.entries import merging
from trials.models import Entry, Trial

SPEC = TaskSpec(format="harbor", name="a", instruction="", environment={}, agent={"timeout_sec": 10}, verifier={})
SLOW, FAST = {"timeout_multiplier": 2.0}, {"MODE": "fast"}


def store(apps):
    def new(model_name, **columns):
        return apps.get_model("trials", model_name).objects.create(**columns)

    def entry(agent, **columns):
        fields = {"agent": agent, "model": "", "options": {}}
        identity = hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
        return new("Entry", identity=identity, **fields, **columns)

    def job(name, *trials, env=None, **columns):
        """Each trial is its entry, its repeat, and the agent that ran."""
        made = new("Job", name=name, **columns)
        made.versions.add(version)
        for counted in dict.fromkeys(trial[0] for trial in trials):
            new("Lane", job=made, entry=counted)
        for counted, repeat, agent in trials:
            trial = new("Trial", job=made, task=task, entry=counted, repeat=repeat, outcome="passed")
            config = {"agent": {"name": agent, "env": env}} if env else {"agent": agent, "model": "", "options": {}}
            new("Attempt", trial=trial, number=1, outcome="passed", config=config, import_key=name if env else "")

    dataset = new("Dataset", name="set")
    version = new("DatasetVersion", dataset=dataset, number=1)
    version.tasks.add(task := new("Task", dataset=dataset, name="a", digest="d", spec=SPEC.model_dump()))
    base, lone = entry("base", label="Baseline"), entry("lone", label="Lone")
    alias = entry("alias", merged_into=base)
    job("slow", (base, 1, "base"), (base, 2, "alias"), overrides=SLOW)
    job("plain", (base, 1, "base"), (lone, 1, "lone"), variables={"MY_API_KEY": "${MY_API_KEY}"})
    job("same", (base, 1, "base"), overrides={"timeout_multiplier": 1.0, "agent_timeout_sec": 10.0})
    job("after-the-merge", (alias, 1, "alias"), (base, 1, "base"))
    job("fast", (base, 1, "base"), (entry("only", label="Only"), 1, "only"), variables=FAST)
    unrecorded = {
        "MY_TOKEN": "abc",
        "API_BASE": "gateway",
        "HOME": "${HOME}",
        "SEEN": "[masked]",
        "AT": "http://a.test",
    }
    job("imported", (lone, 1, "lone"), env=FAST | unrecorded, imported_as="Harbor")


@pytest.mark.django_db(transaction=True)
def test_mixed_rows_are_split_and_keep_their_labels_and_merges():
    try:
        store(MigrationExecutor(connection).migrate([("trials", "0001_initial")]).apps)
    finally:
        executor = MigrationExecutor(connection)
        executor.migrate(executor.loader.graph.leaf_nodes())

    trials = Trial.objects.order_by("job_id", "entry__agent", "repeat")
    assert [(trial.job.name, str(trial.entry), trial.repeat, trial.own_entry.agent) for trial in trials] == [
        ("slow", "Baseline #2", 1, "base"),
        ("slow", "Baseline #2", 2, "alias"),
        ("plain", "Baseline", 1, "base"),
        ("plain", "Lone", 1, "lone"),
        ("same", "Baseline", 1, "base"),
        ("after-the-merge", "Baseline", 1, "base"),
        ("after-the-merge", "Baseline", 2, "alias"),
        ("fast", "Baseline #3", 1, "base"),
        ("fast", "Only", 1, "only"),
        ("imported", "Lone #2", 1, "lone"),
    ]
    assert all(trial.job.lanes.filter(entry=trial.entry).exists() for trial in trials)
    assert len({entry.public_name for entry in Entry.objects.all()}) == Entry.objects.count()
    # The same launches find the same rows.
    assert (str(Entry.of("base", overrides=SLOW)), str(Entry.of("only", variables=FAST))) == ("Baseline #2", "Only")
    assert str(Entry.of("lone", variables=FAST)) == "Lone #2"
    assert merging.unmerge(Entry.of("alias", overrides=SLOW)) == 1
