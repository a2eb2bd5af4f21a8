"""Reads a page's or a download's query string."""

from typing import Any

from django import forms
from django.http import QueryDict

from leaderboards.analysis.results import default_versions
from leaderboards.analysis.scope import CLUSTERINGS, LABELS, Scope
from leaderboards.exports import goose
from leaderboards.exports.formats import FORMATS, Choices
from trials.core.errors import InputError
from trials.models import Dataset, DatasetVersion, Entry, Job, Task, Trial


def _one_of(*values: str) -> forms.ChoiceField:
    message = f"%(value)s is not one of {', '.join(values)}."
    choices = [(value, value) for value in values]
    return forms.ChoiceField(choices=choices, required=False, error_messages={"invalid_choice": message})


_GONE = {"invalid_choice": "There is none with that id. It may have been deleted."}


def _row_of(rows: Any) -> forms.ModelChoiceField[Any]:
    return forms.ModelChoiceField(rows, required=False, error_messages=_GONE)


class _Rows(forms.ModelMultipleChoiceField[Any]):
    def clean(self, value: Any) -> Any:
        try:
            return super().clean(value)
        except OverflowError as error:  # SQLite's answer to an id of over 64 bits
            raise forms.ValidationError(_GONE["invalid_choice"]) from error


def _rows_of(rows: Any) -> _Rows:
    return _Rows(rows, required=False, error_messages=_GONE)


class Query(forms.Form):
    """A query string that has been checked. Raises InputError for one that cannot be followed."""

    dataset = _row_of(Dataset.objects.all())
    version = _row_of(DatasetVersion.objects.select_related("dataset"))
    job = _rows_of(Job.objects.defer("lock"))
    entry = _rows_of(Entry.objects.all())
    task = _rows_of(Task.objects.only("name"))
    agent = forms.Field(required=False, widget=forms.MultipleHiddenInput)
    model = forms.Field(required=False, widget=forms.MultipleHiddenInput)
    category = forms.CharField(required=False, strip=False)
    difficulty = forms.CharField(required=False, strip=False)
    tag = forms.CharField(required=False, strip=False)
    suite = forms.CharField(required=False, strip=False)

    by = _one_of(*CLUSTERINGS)
    errors_as = _one_of("fail", "exclude")
    k = forms.IntegerField(required=False, min_value=1, max_value=1_000_000)
    show = _one_of("score", "any", "all", "errors")
    format = _one_of(*FORMATS)
    layout = _one_of(*goose.LAYOUTS)
    pass_rule = _one_of(*goose.PASS_RULES)

    # The two sides of a comparison.
    a = _row_of(Entry.objects.all())
    b = _row_of(Entry.objects.all())
    job_a = _row_of(Job.objects.defer("lock"))
    job_b = _row_of(Job.objects.defer("lock"))
    trial_a = _row_of(Trial.objects.all())
    trial_b = _row_of(Trial.objects.all())

    def __init__(self, parameters: QueryDict) -> None:
        super().__init__(without_blanks(parameters))
        if any("\0" in value for _, values in parameters.lists() for value in values):
            raise InputError("The address holds a null character.")
        if problems := [f"{self.add_prefix(name)}: {messages[0]}" for name, messages in self.errors.items()]:
            raise InputError(" ".join(problems))
        self.given = self.cleaned_data
        self.notices = self._follow_merges()

    def _follow_merges(self) -> list[str]:
        """A saved address may name an entry that has been merged into another since."""
        given = self.given
        merged = {entry for entry in (given["a"], given["b"], *given["entry"]) if entry and entry.merged_into}
        given["entry"] = [entry.counts_as for entry in given["entry"]]
        given["a"], given["b"] = (entry and entry.counts_as for entry in (given["a"], given["b"]))
        return sorted(f"{entry} has been merged into {entry.merged_into}, which is shown instead." for entry in merged)

    def add_prefix(self, field_name: str) -> str:
        return "errors" if field_name == "errors_as" else field_name  # a form has `errors` of its own

    @property
    def exclude_errors(self) -> bool:
        return bool(self.given["errors_as"] == "exclude")

    @property
    def choices(self) -> Choices:
        given = self.given
        return Choices(
            given["format"] or "csv", given["by"], self.exclude_errors, given["k"], given["layout"], given["pass_rule"]
        )

    def scope(self) -> Scope:
        """When nothing is named, the dataset that ran last."""
        return self.scopes()[0]

    def scopes(self) -> list[Scope]:
        """One scope for each dataset that the query leaves open."""
        dataset, version, jobs = self.given["dataset"], self.given["version"], list(self.given["job"])
        narrowing: dict[str, Any] = {
            "agents": self.given["agent"] or [],
            "models": self.given["model"] or [],
            "entries": [entry.pk for entry in self.given["entry"]],
            "tasks": [task.pk for task in self.given["task"]],
            "labels": {label: self.given[label] for label in LABELS if self.given[label]},
        }
        if jobs:
            return [Scope(jobs=jobs, dataset=dataset, **narrowing)]
        if version and dataset in (None, version.dataset):
            return [Scope(version=version, **narrowing)]
        if side := self.given["job_a"] or self.given["job_b"]:
            dataset = dataset or Dataset.objects.filter(versions__jobs=side).first()
        versions: list[DatasetVersion | None] = [one for one in default_versions() if dataset in (None, one.dataset)]
        without_results = dataset.versions.order_by("number").last() if dataset and not versions else None
        return [Scope(version=one, **narrowing) for one in versions or [without_results]]


def without_blanks(parameters: QueryDict) -> QueryDict:
    """A select that is left at "All" sends an empty value."""
    kept = QueryDict(mutable=True)
    for name, values in parameters.lists():
        if filled := [value for value in values if value]:
            kept.setlist(name, filled)
    return kept
