"""Gives stored trials the rules for cancelling, and stored tasks the rules for labels and Compose variables."""

import re
import unicodedata
from typing import Any

from django.db import migrations
from django.db.models import Exists, F, OuterRef, Q, Subquery

_KEY_NAME = re.compile(r"(?i)(^|[_.-])((api)?key|token|secret|password|passwd|credentials?|authorization|pat)($|[_.-])")
_AT_WORK = ["agent", "verifier"]
_VERDICT = ("outcome", "reason", "phase", "suspect", "reward", "finished_at")


def count_cancelled_trials(apps: Any, schema_editor: Any) -> None:
    attempts, trials, jobs = (apps.get_model("trials", name).objects for name in ("Attempt", "Trial", "Job"))
    # An attempt that was cancelled while its worker was away has its phase only in the list of its phases.
    for pk, phases in list(attempts.filter(outcome="cancelled", phase="").values_list("pk", "phases")):
        if phases:
            attempts.filter(pk=pk).update(phase=phases[-1]["phase"])

    # Since its trial was last queued, a lost worker was an interruption, unless the trial ended with that error.
    lost = attempts.filter(reason="worker_lost", finished_at__gt=F("trial__queued_at"))
    lost.exclude(trial__outcome="error", number=F("trial__attempt_count")).update(interrupted=True)

    own = attempts.filter(trial=OuterRef("pk"))
    worked = Q(outcome__in=["passed", "failed"]) | Q(phase__in=_AT_WORK) | Q(output_tokens__gt=0)
    trials.filter(Exists(own.filter(worked))).update(agent_started=True)

    cancelled = trials.filter(outcome="cancelled")
    jobs.filter(pk__in=cancelled.values("job")).update(revision=F("revision") + 1)
    cancelled.update(revision=Subquery(jobs.filter(pk=OuterRef("job")).values("revision")))
    errors = own.filter(outcome="error", interrupted=False).order_by("-number")
    cancelled.filter(Exists(errors)).update(**{column: Subquery(errors.values(column)[:1]) for column in _VERDICT})


def unify_labels(apps: Any, schema_editor: Any) -> None:
    tasks = apps.get_model("trials", "Task").objects
    spellings: dict[tuple[int, str, str], str] = {}

    def spelled(dataset: int, label: str, value: str) -> str:
        folded = " ".join(unicodedata.normalize("NFKC", value).lower().split()).removesuffix(".") or value
        return spellings.setdefault((dataset, label, folded), value)

    rows = tasks.order_by("pk").values("pk", "dataset", "category", "difficulty", "suite", "tags")
    for row in list(rows):
        pk, dataset = row.pop("pk"), row.pop("dataset")
        unified: dict[str, Any] = {label: spelled(dataset, label, row[label]) for label in row if label != "tags"}
        unified["tags"] = list(dict.fromkeys(spelled(dataset, "tags", str(tag)) for tag in row["tags"]))
        if unified != row:
            tasks.filter(pk=pk).update(**unified)


def make_compose_variables_optional(apps: Any, schema_editor: Any) -> None:
    """Of the variables that a Compose file reads, only keys must be set."""
    tasks = apps.get_model("trials", "Task").objects
    for pk in list(tasks.exclude(digest="").values_list("pk", flat=True)):
        spec = tasks.get(pk=pk).spec
        verifiers = [part["verifier"] for part in (spec, *spec.get("steps", ())) if "verifier" in part]
        places = [spec.get("environment"), *(verifier["environment"] for verifier in verifiers)]
        files = [place["compose"] for place in places if place and place["compose"]]
        for compose in files:
            names = [text.strip("${:-}") for text in compose["reads"] if text != "${TEST_DIR}"]
            compose["reads"] = [f"${{{name}}}" if _KEY_NAME.search(name) else f"${{{name}:-}}" for name in names]
        if files:
            tasks.filter(pk=pk).update(spec=spec)


class Migration(migrations.Migration):
    dependencies = [("trials", "0002_entry_setups_and_job_states")]

    operations = [
        migrations.RunPython(step, migrations.RunPython.noop)
        for step in (count_cancelled_trials, unify_labels, make_compose_variables_optional)
    ]
