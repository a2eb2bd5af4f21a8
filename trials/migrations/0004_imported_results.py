"""Brings imported results in line with how they are read today, as far as the stored rows allow."""

import json
from collections import defaultdict
from pathlib import PurePosixPath
from typing import Any

from django.db import migrations
from django.db.models import F, OuterRef, Q, Subquery, Sum
from django.db.models.functions import Coalesce

_MAX_JSON_DEPTH = 64


def update_imports(apps: Any, schema_editor: Any) -> None:
    jobs = apps.get_model("trials", "Job").objects.exclude(imported_as="")
    trials = apps.get_model("trials", "Trial").objects.filter(job__in=jobs)
    attempts = apps.get_model("trials", "Attempt").objects.filter(trial__in=trials).exclude(import_key="")
    jobs.exclude(pk__in=trials.exclude(started_at=None, finished_at=None).values("job")).update(undated=True)
    _correct_usage(apps, jobs, trials, attempts)
    _split_tasks(apps, _read_configs(attempts))
    for entry in apps.get_model("trials", "Entry").objects.filter(lanes__job__in=jobs).distinct():
        if (options := _shallow(entry.options)) != entry.options:
            entry.options = options
            entry.save(update_fields=["options"])
    # Leaderboards count a job again when its revision has grown.
    jobs.update(revision=F("revision") + 1)
    trials.update(revision=Subquery(jobs.filter(pk=OuterRef("job")).values("revision")))


def _correct_usage(apps: Any, jobs: Any, trials: Any, attempts: Any) -> None:
    given = Coalesce("input_tokens", 0)
    attempts.filter(cached_tokens__gt=given).update(input_tokens=given + F("cached_tokens"))
    unpriced = attempts.filter(Q(input_tokens__gt=0) | Q(output_tokens__gt=0), cost_usd=0)
    unpriced.exclude(import_key__startswith="evalsite-").update(cost_usd=None)
    own = apps.get_model("trials", "Attempt").objects.filter(trial=OuterRef("pk")).order_by().values("trial")
    trials.update(
        **{name: Subquery(own.annotate(total=Sum(name)).values("total")) for name in ("input_tokens", "cost_usd")}
    )
    of_job = trials.model.objects.filter(job=OuterRef("pk")).order_by().values("job")
    jobs.update(cost_usd=Subquery(of_job.annotate(total=Sum("cost_usd")).values("total")))


def _read_configs(attempts: Any) -> dict[int, dict[int, str]]:
    """Mark regrades, and cut what is nested too deeply. Returns each task's trials, with their checksums."""
    checksums: dict[int, dict[int, str]] = defaultdict(dict)
    ids = list(attempts.filter(trial__job__imported_as="Harbor").order_by("pk").values_list("pk", flat=True))
    for start in range(0, len(ids), 500):
        batch = attempts.model.objects.filter(pk__in=ids[start : start + 500]).order_by("pk")
        for pk, trial, task, config in list(batch.values_list("pk", "trial", "trial__task", "config")):
            changes: dict[str, Any] = {}
            if isinstance(source := config.get("source_trial"), dict):
                changes["regrade_of"] = str(source.get("trial_id") or PurePosixPath(str(source.get("path"))).name)[:300]
            if (shallow := _shallow(config)) != config:
                changes["config"] = shallow
            if changes:
                attempts.model.objects.filter(pk=pk).update(**changes)
            if checksum := config.get("task_checksum"):
                checksums[task][trial] = checksum[:100]
    return checksums


def _split_tasks(apps: Any, checksums: dict[int, dict[int, str]]) -> None:
    """A task keeps its first content, and each other content that was pooled with it gets a row of its own."""
    tasks, trials = (apps.get_model("trials", model).objects for model in ("Task", "Trial"))
    for task_id, of_trials in checksums.items():
        task = tasks.get(pk=task_id)
        first, *others = dict.fromkeys(checksum for checksum in of_trials.values() if checksum != task.digest) or [""]
        tasks.filter(pk=task_id).update(checksum=first)
        labels = {label: getattr(task, label) for label in ("category", "difficulty", "suite", "tags")}
        for checksum in others:
            row = {"dataset_id": task.dataset_id, "name": task.name, "digest": "", "checksum": checksum}
            apart, _ = tasks.get_or_create(**row, defaults=labels)
            if not task.digest:
                apart.versions.set(task.versions.all())
            for trial in (trial for trial, its in of_trials.items() if its == checksum):
                trials.filter(pk=trial).update(task=apart)


def _shallow(value: Any, room: int = _MAX_JSON_DEPTH) -> Any:
    if not isinstance(value, dict | list):
        return value
    if not room:
        return json.dumps(value)
    if isinstance(value, dict):
        return {name: _shallow(inner, room - 1) for name, inner in value.items()}
    return [_shallow(inner, room - 1) for inner in value]


class Migration(migrations.Migration):
    dependencies = [("trials", "0003_stored_trials_and_tasks")]

    operations = [migrations.RunPython(update_imports, migrations.RunPython.noop)]
