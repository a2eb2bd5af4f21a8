"""The launch page's forms. They turn text into a `JobRequest`; `planning.plan` judges it."""

import re
import secrets
from typing import Any

from django import forms
from django.forms import BoundField
from django.http import QueryDict

from trials.core import variables
from trials.core.errors import InputError
from trials.datasets import versions as datasets
from trials.formats.tasks.limits import OVERRIDES
from trials.jobs.launch.job_specs import dataset_text
from trials.jobs.launch.planning import MAX_ENTRIES, EntryRequest, JobRequest
from trials.models import Dataset
from trials.web.common.forms import PlainForm
from trials.web.launch import launch_fields

_OPTION = "option_"
_ROW_KEY = re.compile(r"entry-\w{1,16}", re.ASCII)


def _words(text: str) -> list[str]:
    return [word for word in re.split(r"[\s,;]+", text) if word]


def _text(placeholder: str, **attributes: str) -> forms.TextInput:
    return forms.TextInput({"placeholder": placeholder, "autocomplete": "off", "spellcheck": "false", **attributes})


def _override(label: str, placeholder: str = "the task's own") -> forms.FloatField:
    return forms.FloatField(label=label, required=False, widget=forms.NumberInput({"placeholder": placeholder}))


class EntryForm(PlainForm):
    """One agent, its models and its options. Which fields it has depends on the agent."""

    use_required_attribute = False

    def __init__(self, data: QueryDict | None = None, prefix: str = "", initial: dict[str, Any] | None = None) -> None:
        super().__init__(data, prefix=prefix or f"entry-{secrets.token_hex(4)}", initial=initial)
        agents = launch_fields.agents_with(data.get(self.add_prefix("agent")) if data else self.initial.get("agent"))
        self.fields["agent"] = forms.ChoiceField(label="Agent", choices=launch_fields.agent_choices(agents))
        self.kind = agents.get(self["agent"].value()) or next(iter(agents.values()))
        if self.kind.model != "none":
            self.fields["model"] = forms.CharField(
                label="Model" if self.kind.model == "required" else "Model (optional)",
                required=False,
                help_text="Several, separated by commas, are compared with each other.",
                widget=_text("provider/model", list="known-models"),
            )
        for option in self.kind.options:
            self.fields[_OPTION + option.name] = launch_fields.field_for(option)
        if self.kind.takes_other_options:
            self.fields[launch_fields.OTHERS] = launch_fields.others_field()

    @classmethod
    def like(cls, entry: EntryRequest) -> "EntryForm":
        options = {_OPTION + name: value for name, value in entry.options.items()}
        options[launch_fields.OTHERS] = launch_fields.others_as_text(entry.agent, entry.options)
        return cls(initial={"agent": entry.agent, "model": entry.model, **options})

    @classmethod
    def all_in(cls, data: QueryDict) -> list["EntryForm"]:
        return [
            cls(data, key) for key in dict.fromkeys(data.getlist("entry")[: MAX_ENTRIES + 1]) if _ROW_KEY.fullmatch(key)
        ]

    def another(self) -> "EntryForm":
        """The same set-up, waiting for another model."""
        return EntryForm(initial={name: self[name].value() for name in self.fields if name != "model"})

    def required_options(self) -> list[BoundField]:
        return [self[_OPTION + option.name] for option in self.kind.options if option.required]

    def other_options(self) -> list[BoundField]:
        listed = [self[_OPTION + option.name] for option in self.kind.options if not option.required]
        return [*listed, self[launch_fields.OTHERS]] if self.kind.takes_other_options else listed

    def has_other_options_set(self) -> bool:
        return any(field.value() not in (None, "") for field in self.other_options())

    def entries(self) -> list[EntryRequest]:
        data = self.checked()
        options = {option.name: text for option in self.kind.options if (text := data[_OPTION + option.name])}
        others = launch_fields.others_in(data)
        if twice := sorted(name for name in options if others.get(name, options[name]) != options[name]):
            raise InputError(f"Option {twice[0]} is given twice, with different values. Give it once.")
        options = others | options
        return [EntryRequest(data["agent"], model, options) for model in _words(data.get("model", "")) or [""]]


class LaunchForm(PlainForm):
    use_required_attribute = False

    datasets = forms.MultipleChoiceField(
        label="Datasets", widget=forms.CheckboxSelectMultiple, error_messages={"required": "Choose at least one."}
    )
    include = forms.CharField(
        label="Only these tasks",
        required=False,
        help_text="Names or patterns, separated by commas.",
        widget=_text("all, or such as fix-*"),
    )
    exclude = forms.CharField(label="Leave out", required=False, widget=_text("none"))
    labels = forms.CharField(
        label="With these labels",
        required=False,
        help_text="A category, difficulty, suite or tag.",
        widget=_text("any, or such as difficulty=hard"),
    )
    task_count = forms.IntegerField(
        label="Only the first",
        required=False,
        min_value=1,
        help_text="So many tasks, by name.",
        widget=forms.NumberInput({"placeholder": "all"}),
    )
    repeats = forms.IntegerField(label="Repeats", initial=1, min_value=1, help_text="pass@k needs k of them.")
    concurrency = forms.IntegerField(label="Trials at once", initial=4, min_value=1)
    retries = forms.IntegerField(
        label="Retries", initial=2, min_value=0, help_text="After a fault that is not the agent's."
    )
    max_cost_usd = forms.FloatField(
        label="Cost cap ($)",
        required=False,
        help_text="The job pauses there.",
        widget=forms.NumberInput({"placeholder": "none"}),
    )
    snapshots = forms.BooleanField(
        label="Keep snapshots, for a regrade",
        required=False,
        help_text="Fixed tests can then grade these trials again, without the agent. Each takes the disk space of what "
        "the agent wrote, and holds files, not running servers.",
    )
    name = forms.CharField(label="Job name", required=False, widget=_text("from the dataset and the time"))

    timeout_multiplier = _override("Multiply timeouts by", "1")
    agent_timeout_sec = _override("Agent timeout (s)")
    verifier_timeout_sec = _override("Verifier timeout (s)")
    cpus = _override("CPUs")
    memory_mb = _override("Memory (MB)")
    variables = forms.CharField(
        label="Variables for the agent",
        required=False,
        help_text="NAME=VALUE, one a line. Keys are never stored: write NAME=${NAME} to pass one from the worker.",
        widget=forms.Textarea({"rows": 3, "spellcheck": "false"}),
    )

    def __init__(self, data: QueryDict | None = None, initial: dict[str, Any] | None = None) -> None:
        with_files = Dataset.objects.filter(tasks__digest__gt="").order_by("-created_at").distinct()
        names = list(dict.fromkeys([*with_files.values_list("name", flat=True), datasets.STARTER_NAME]))
        super().__init__(data, initial={"datasets": names[:1], **(initial or {})})
        # An older version is offered only if a link or a job file names it.
        names += [text for text in self["datasets"].value() or [] if text not in names and _is_dataset(text)]
        self.fields["datasets"].choices = [(name, name) for name in sorted(names)]  # type: ignore[attr-defined]

    @classmethod
    def like(cls, request: JobRequest) -> "LaunchForm":
        return cls(
            initial={
                "datasets": [dataset_text(version) for version in request.versions],
                "include": ", ".join(request.include),
                "exclude": ", ".join(request.exclude),
                "labels": ", ".join(request.labels),
                "task_count": request.task_count,
                "repeats": request.repeats,
                "concurrency": request.concurrency,
                "retries": request.retries,
                "snapshots": request.snapshots,
                "max_cost_usd": request.max_cost_usd,
                "variables": "\n".join(f"{name}={value}" for name, value in request.variables.items()),
                **request.overrides,
            }
        )

    def overrides(self) -> list[BoundField]:
        return [self[name] for name in OVERRIDES if name in self.fields]

    def has_overrides_set(self) -> bool:
        return any(field.value() for field in [*self.overrides(), self["variables"]])

    def job_request(self, rows: list[EntryForm]) -> JobRequest:
        data = self.checked()
        entries = [entry for row in rows for entry in row.entries()]
        return JobRequest(
            versions=[datasets.find(name) for name in data["datasets"]],
            entries=entries,
            include=_patterns(data["include"]),
            exclude=_patterns(data["exclude"]),
            labels=_patterns(data["labels"]),
            task_count=data["task_count"],
            repeats=data["repeats"],
            concurrency=data["concurrency"],
            retries=data["retries"],
            snapshots=data["snapshots"],
            max_cost_usd=data["max_cost_usd"],
            name=data["name"],
            overrides={name: data[name] for name in OVERRIDES if data.get(name) is not None},
            variables=variables.parse_pairs(filter(str.strip, data["variables"].splitlines()), "variable"),
        )


def _is_dataset(text: str) -> bool:
    try:
        return "@" in text and text.isprintable() and bool(datasets.find(text))
    except InputError:
        return False


def _patterns(text: str) -> list[str]:
    """Split at commas only: a task's name may hold a space."""
    return [pattern.strip() for pattern in re.split("[,;]", text) if pattern.strip()]
