"""Splits the stored entries that pool jobs of different limits or variables, and completes their merges."""

import hashlib
import json
import re
from collections import Counter, defaultdict
from typing import Any

from django.db import migrations
from django.db.models import F, Max, Q

_KEY_NAME = re.compile(r"(?i)(^|[_.-])((api)?key|token|secret|password|passwd|credentials?|authorization|pat)($|[_.-])")
_LEFT_OUT = re.compile(r"(?i)^(\w*_)?(host|url|base|proxy|endpoint)=|://|\$\{|\[masked]")
_PLAIN = json.dumps({"overrides": {}, "variables": {}}, sort_keys=True)
# Where an attempt's configuration names its agent and model: in ours, Harbor's and Terminal-Bench's.
_RECORDED_NAMES = (("agent", "model"), ("agent__name", "agent__model_name"), ("run__agent_name", "run__model_name"))


def split_entries(apps: Any, schema_editor: Any) -> None:
    entries, lanes = (apps.get_model("trials", name).objects for name in ("Entry", "Lane"))
    set_ups: dict[int, str] = {}
    for entry in list(entries.filter(merged_into=None)):
        family = [entry, *entries.filter(merged_into=entry)]
        if any(member.variables or member.overrides or member.pins for member in family):
            continue
        _recover_origins(apps, entry, family[1:])
        by_set_up = defaultdict(list)
        for lane in lanes.filter(entry__in=family).select_related("job").defer("job__lock").order_by("job_id", "pk"):
            if lane.job_id not in set_ups or lane.job.imported_as:
                set_ups[lane.job_id] = _set_up_of(apps, lane.job, lane.entry_id)
            by_set_up[set_ups[lane.job_id]].append(lane)
        # The plain set-up keeps the row with its id and label. If there is none, the oldest does.
        for position, set_up in enumerate(sorted(by_set_up, key=lambda set_up: set_up != _PLAIN)):
            variants = _variants(entries, family, json.loads(set_up), position)
            for lane in sorted(by_set_up[set_up], key=lambda lane: lane.entry_id != entry.pk):
                _move(apps, lane, variants, variants[entry.pk])
    _number(entries)


def _set_up_of(apps: Any, job: Any, entry: int) -> str:
    overrides = job.overrides
    if overrides and not job.imported_as:
        tasks = apps.get_model("trials", "Task").objects.filter(versions__jobs=job).exclude(digest="")
        own = [_own_limits(task.spec, part) for task in tasks for part in (task.spec, *task.spec.get("steps", ()))]
        overrides = {name: value for name, value in overrides.items() if any(its.get(name) != value for its in own)}
    overrides = {name: int(value) if value == int(value) else value for name, value in overrides.items()}
    variables = {name: text for name, text in job.variables.items() if not _is_key(name, text)}
    if job.imported_as == "Harbor":
        variables = _imported_variables(apps, job, entry)
    return json.dumps({"overrides": overrides, "variables": variables}, sort_keys=True)


def _imported_variables(apps: Any, job: Any, entry: int) -> dict[str, str]:
    """The variables that all of the entry's attempts in the job had, without keys, addresses and references."""
    attempts = apps.get_model("trials", "Attempt").objects.filter(trial__job=job, trial__entry=entry)
    rows = attempts.exclude(import_key="").values_list("config__environment__env", "config__agent__env")
    each = [{(name, str(text)) for name, text in ((outer or {}) | (own or {})).items()} for outer, own in rows]
    shared = set.intersection(*each or [set()])
    return {name: text for name, text in shared if not (_KEY_NAME.search(name) or _LEFT_OUT.search(f"{name}={text}"))}


def _own_limits(spec: dict[str, Any], part: dict[str, Any]) -> dict[str, Any]:
    timeouts = {f"{phase}_timeout_sec": part[phase]["timeout_sec"] for phase in ("agent", "verifier")}
    return {"timeout_multiplier": 1, **spec["environment"], **timeouts}


def _is_key(name: str, text: str) -> bool:
    """A key was stored as a reference, such as `${NAME}`."""
    found = re.fullmatch(r"\$\{(\w+)(:-[^}]*)?\}", text)
    return bool(found and (_KEY_NAME.search(name) or _KEY_NAME.search(found[1])))


def _recover_origins(apps: Any, entry: Any, aliases: list[Any]) -> None:
    """A merge did not note whose trials it moved, but their first attempts mostly tell."""
    trials, attempts = (apps.get_model("trials", name).objects for name in ("Trial", "Attempt"))
    names = Counter((member.agent, member.model) for member in [entry, *aliases])
    first_attempts = attempts.filter(trial__entry=entry, number=1)
    for alias in aliases:
        named = Q(config__agent=alias.agent, config__model=alias.model, config__options=alias.options)
        for agent, model in _RECORDED_NAMES if names[alias.agent, alias.model] == 1 else ():
            named |= Q(**{f"config__{agent}": alias.agent, f"config__{model}": alias.model})
        trials.filter(pk__in=first_attempts.filter(named).values("trial")).update(merged_from=alias)


def _variants(entries: Any, family: list[Any], set_up: dict[str, Any], position: int) -> dict[int, Any]:
    """For each member of the family, by its id, the entry that has this set-up. The first member heads the merge."""
    if not any(set_up.values()):
        return {member.pk: member for member in family}
    variants: dict[int, Any] = {}
    for member in family:
        fields = {"agent": member.agent, "model": member.model, "options": member.options}
        fields |= {name: value for name, value in set_up.items() if value}
        identity = hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
        if position == 0 and not entries.filter(identity=identity).exists():
            entries.filter(pk=member.pk).update(identity=identity, **fields)
        label = f"{member.label} #{position + 1}" if member.label else ""
        defaults = fields | {"label": label, "merged_into": variants.get(family[0].pk)}
        variants[member.pk] = entries.get_or_create(identity=identity, defaults=defaults)[0]
    return variants


def _move(apps: Any, lane: Any, variants: dict[int, Any], head: Any) -> None:
    if lane.entry_id == head.pk:
        return
    jobs, lanes, trials = (apps.get_model("trials", name).objects for name in ("Job", "Lane", "Trial"))
    job, trials = jobs.filter(pk=lane.job_id), trials.filter(job=lane.job_id)
    job.update(revision=F("revision") + 1)
    moving, columns = trials.filter(entry=lane.entry_id), {"entry": head, "revision": job.get().revision}
    for former, variant in variants.items():
        moving.filter(merged_from=former).update(merged_from=variant)
    if (own := variants[lane.entry_id]) != head:  # It was launched after its merge.
        moving.update(merged_from=own)
    for task, last in list(trials.filter(entry=head).order_by().values_list("task").annotate(Max("repeat"))):
        moving.filter(task=task).update(repeat=F("repeat") + last, **columns)
    moving.update(**columns)
    if other := lanes.filter(job=lane.job_id, entry=head).first():
        other.needs += [need for need in lane.needs if need not in other.needs]
        other.save(update_fields=["needs"])
        lane.delete()
        job.update(repeats=trials.aggregate(most=Max("repeat", default=1))["most"])
    else:
        lanes.filter(pk=lane.pk).update(entry=head)


def _number(entries: Any) -> None:
    """Entries whose public names would be the same get different numbers."""
    seen: Counter[str] = Counter()
    for entry in list(entries.order_by("pk")):
        shown = {name: value for name, value in (entry.options | entry.overrides).items() if _is_public(name, value)}
        name = json.dumps([entry.agent, entry.model, shown], sort_keys=True)
        seen[name] += 1
        entries.filter(pk=entry.pk).update(number=seen[name])


def _is_public(name: str, value: object) -> bool:
    is_word = name in ("version", "reasoning_effort", "parser_name") and not set(str(value)) & set("/: ")
    return is_word or isinstance(value, int | float)


class Migration(migrations.Migration):
    dependencies = [("trials", "0004_imported_results")]

    operations = [migrations.RunPython(split_entries, migrations.RunPython.noop)]
