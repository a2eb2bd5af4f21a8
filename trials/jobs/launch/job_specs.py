"""A job as plain data: the body of the API's launch call, and what a job file holds. `planning.plan` judges it."""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from trials.core import variables
from trials.core.errors import InputError
from trials.datasets import versions as datasets
from trials.formats.tasks.limits import OVERRIDES
from trials.jobs.launch.planning import MAX_ENTRIES, EntryRequest, JobRequest
from trials.models import DatasetVersion

_MAX_PAIRS = 200
_MAX_NAMES = 10_000
_PROBLEMS_SHOWN = 5
_LIMITS = {
    "too_long": "There are too many; the limit is {max_length:,}",
    "too_short": "There are too few; give at least {min_length:,}",
    "string_too_long": "It is too long; the limit is {max_length:,} characters",
    "string_too_short": "It is too short; give at least {min_length:,} characters",
    "less_than_equal": "It is too large; the limit is {le:,}",
    "greater_than_equal": "It is too small; the least is {ge:,}",
}


class _Strict(BaseModel):
    # A mistyped key must not be passed over: the job would run, and cost, with other settings than were meant.
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class EntrySpec(_Strict):
    agent: str = Field(examples=["oracle"])
    model: str = Field("", description="As `provider/model`.", examples=[""])
    options: dict[str, Any] = Field({}, max_length=_MAX_PAIRS, examples=[{}])

    def request(self) -> EntryRequest:
        given = {name: value for name, value in self.options.items() if value is not None}
        return EntryRequest(self.agent, self.model, given)


class JobSpec(_Strict):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"datasets": ["starter"], "entries": [{"agent": "oracle"}, {"agent": "nop"}]}]}
    )

    name: str = Field("", description="By default, from the dataset and the time.")
    datasets: list[str] = Field([], max_length=100, description="Each is NAME or NAME@VERSION.")
    entries: list[EntrySpec] = Field([], max_length=MAX_ENTRIES)
    include: list[str] = Field(
        [], max_length=_MAX_NAMES, description="Only tasks whose name matches one of these globs."
    )
    exclude: list[str] = Field([], max_length=_MAX_NAMES)
    labels: list[str] = Field([], max_length=_MAX_PAIRS, description="Only tasks with these, as `difficulty=hard`.")
    task_count: int | None = Field(None, description="Only the first so many tasks, by name.")
    repeats: int = 1
    concurrency: int = 4
    retries: int = 2
    snapshots: bool = Field(False, description="Keep each container's files, so that fixed tests can grade them again.")
    max_cost_usd: float | None = None
    overrides: dict[str, float] = Field({}, max_length=_MAX_PAIRS, description=f"Any of {', '.join(OVERRIDES)}.")
    variables: dict[str, str] = Field(
        {}, max_length=_MAX_PAIRS, description="For the agent. A key is written `${NAME}`, and comes from the worker."
    )

    @classmethod
    def checked(cls, data: object) -> "JobSpec":
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise InputError(explain(error.errors())) from None

    @classmethod
    def like(cls, request: JobRequest) -> "JobSpec":
        settings = {name: getattr(request, name) for name in cls.model_fields if name not in ("datasets", "entries")}
        return cls(
            datasets=[dataset_text(version) for version in request.versions],
            entries=[EntrySpec(agent=one.agent, model=one.model, options=dict(one.options)) for one in request.entries],
            **settings,
        )

    def request(self) -> JobRequest:
        settings = self.model_dump(exclude={"datasets", "entries", "variables"})
        return JobRequest(
            versions=list(dict.fromkeys(map(datasets.find, self.datasets))),
            entries=[entry.request() for entry in self.entries],
            variables=self.checked_variables(),
            **settings,
        )

    def checked_variables(self) -> dict[str, str]:
        if any("=" in name for name in self.variables):
            raise InputError("A variable's name has letters, digits and _ only.")
        return variables.parse_pairs((f"{name}={value}" for name, value in self.variables.items()), "variable")


def dataset_text(version: DatasetVersion) -> str:
    """The newest version goes by name alone, so that a saved job follows the dataset."""
    name = version.dataset.name
    return name if version == version.dataset.current_version else f"{name}@{version.number}"


def explain(problems: Iterable[Mapping[str, Any]]) -> str:
    """Pydantic's findings as sentences. No value is repeated in them, for it may be a key."""
    sentences = []
    for problem in list(problems)[:_PROBLEMS_SHOWN]:
        place = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part[:60]}" for part in problem["loc"])
        message = problem["msg"]
        if problem["type"] == "extra_forbidden":
            model = EntrySpec if "entries" in problem["loc"][:-1] else JobSpec
            message = f"There is no such key. The keys are {', '.join(model.model_fields)}"
        elif wording := _LIMITS.get(problem["type"]):
            message = wording.format(**problem["ctx"])
        sentences.append(f"{place.lstrip('.')}: {message}." if place else f"{message}.")
    return " ".join(sentences)
