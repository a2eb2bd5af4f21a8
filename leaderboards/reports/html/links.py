"""Addresses that keep a scope, so that a figure leads to exactly the trials behind it."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import urlencode

from django.urls import reverse

from leaderboards.analysis.results import Results
from leaderboards.analysis.scope import UNLABELLED, Scope, TaskInfo
from trials.core.outcomes import UNFINISHED, Outcome
from trials.models import Dataset, Entry

# The filter for the trials that a leaderboard calls errors. It takes in those cancelled after their agent had started.
ERRORS: dict[str, Any] = {"outcome": (Outcome.ERROR, Outcome.CANCELLED), "counted": 1}


@dataclass(frozen=True)
class Links:
    scope: Scope
    exclude_errors: bool = False
    k: int | None = None
    tasks: Sequence[TaskInfo] = ()  # those in the scope
    left_out: Sequence[TaskInfo] = ()

    @classmethod
    def of(cls, results: Results, exclude_errors: bool = False, k: int | None = None) -> "Links":
        return cls(results.scope, exclude_errors, k, results.tasks, results.left_out)

    def within(self, by: str, cluster: str, tasks: Sequence[TaskInfo]) -> "Links":
        if by == "dataset":
            dataset = Dataset(pk=tasks[0].dataset_id, name=cluster)
            return replace(self, scope=replace(self.scope, dataset=dataset), tasks=tasks)
        if by == "task":
            return replace(self, scope=replace(self.scope, tasks=[task.id for task in tasks]), tasks=tasks)
        return replace(self, scope=replace(self.scope, labels=self.scope.labels | {by: cluster}), tasks=tasks)

    def page(self, route: str, *arguments: object, **more: object) -> str:
        """One of the leaderboard's own pages or downloads. An empty value leaves its parameter out."""
        choices = {"errors": "exclude" if self.exclude_errors else "", "k": self.k}
        return f"{reverse(route, args=arguments)}?{_encode(self.filters | choices | more)}"

    def trials(self, entry: int | None = None, **more: object) -> str:
        address = f"{self.entry_trials}{entry}" if entry else f"{reverse('trials')}?{self.trial_query}"
        return f"{address}&{_encode_again(*more.items())}" if more else address

    def undecided(self, entries: Iterable[Entry]) -> str:
        """Their trials that have no verdict."""
        own = replace(self, scope=replace(self.scope, entries=[entry.pk for entry in entries]))
        return own.trials(outcome=(*ERRORS["outcome"], *UNFINISHED))

    @property
    def left_out_trials(self) -> str:
        scope = replace(self.scope, tasks=[task.id for task in self.left_out], labels={})
        return Links(scope).trials()

    @cached_property
    def trial_query(self) -> str:
        return _encode(self._trial_filters)

    @cached_property
    def filters(self) -> dict[str, object]:
        scope = self.scope
        return {
            "version": scope.version and scope.version.pk,
            "dataset": scope.dataset and scope.dataset.pk,
            "job": [job.pk for job in scope.jobs],
            "agent": scope.agents,
            "model": scope.models,
            "entry": scope.entries,
            "task": scope.tasks,
            **scope.labels,
        }

    @cached_property
    def entry_trials(self) -> str:
        """An entry's id completes it."""
        return f"{reverse('trials')}?{_encode(self._trial_filters | {'entry': ''})}&entry="

    @property
    def _trial_filters(self) -> dict[str, object]:
        filters = self.filters | {"visible": "" if self.scope.jobs else 1}
        filters["without_task"] = [task.id for task in self.left_out]
        # The list of trials has no filter for lacking a label, so it is given the tasks.
        if lacking := [kind for kind, label in self.scope.labels.items() if label == UNLABELLED]:
            return filters | dict.fromkeys(lacking) | {"task": [task.id for task in self.tasks]}
        return filters


@lru_cache(maxsize=256)
def _encode_again(*parameters: tuple[str, Hashable]) -> str:
    """Every row of a table asks for the same few."""
    return _encode(dict(parameters))


def _encode(parameters: dict[str, object]) -> str:
    return urlencode({name: value for name, value in parameters.items() if value}, doseq=True)
