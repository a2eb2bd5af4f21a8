"""The rows of each export. Long ones are read a page at a time."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from django.db.models import Exists, Max, Min, OuterRef, QuerySet

from leaderboards.analysis.differences import limits
from leaderboards.analysis.standings import Board, Row
from trials.models import Attempt, Entry, Task, Trial

_PAGE = 2000
_ENTRY_COLUMNS = ("entry", "options", "entry_id", "limits", "variables", "pins")
PRIVATE_COLUMNS = ("options", "variables", "pins")


@dataclass(frozen=True)
class Sheet:
    header: Sequence[str]
    rows: Iterable[Sequence[Any]]


def tasks(chosen: QuerySet[Task]) -> Sheet:
    rows = chosen.order_by("dataset__name", "name", "pk").values_list(
        "dataset__name", "name", "digest", "category", "difficulty", "tags", "suite", "refusal", "checksum"
    )
    return Sheet(
        ["dataset", "task", "digest", "category", "difficulty", "tags", "suite", "refusal", "checksum"],
        ([*row[:5], ", ".join(row[5]), *row[6:]] for row in list(rows)),
    )


_TRIAL_COLUMNS = {
    "job": "job__name",
    "trial": "pk",
    "dataset": "task__dataset__name",
    "task": "task__name",
    "agent": "entry__agent",
    "model": "entry__model",
    **{name: name for name in ("repeat", "outcome", "reason", "phase", "suspect", "reward")},
    "attempts": "attempt_count",
    **{name: name for name in ("input_tokens", "output_tokens", "cost_usd", "started_at", "finished_at")},
    **{name: name for name in ("cached_tokens", "seconds")},
}


def trials(chosen: QuerySet[Trial]) -> Sheet:
    rows = (row[1:] for page in pages(chosen, *_TRIAL_COLUMNS.values(), "agent_started", "entry") for row in page)
    return Sheet(
        [*_TRIAL_COLUMNS, *_ENTRY_COLUMNS, "agent_started"],
        ([*row[:-2], *entry, row[-2]] for row, entry in _with_entries(rows)),
    )


def _with_entries(rows: Iterable[Sequence[Any]]) -> Iterator[tuple[Sequence[Any], list[Any]]]:
    """Each row, which ends in an entry's id, with that entry's columns."""
    described = cache(lambda pk: list(_describe(Entry.objects.get(pk=pk)).values()))
    return ((row, described(row[-1])) for row in rows)


_ATTEMPT_COLUMNS = {
    "job": "trial__job__name",
    "trial": "trial",
    "task": "trial__task__name",
    "attempt": "number",
    **{name: name for name in ("outcome", "reason", "phase", "started_at", "finished_at")},
    "agent": "trial__entry__agent",
    "model": "trial__entry__model",
    **{name: name for name in ("reward", "input_tokens", "output_tokens", "cost_usd", "image_id")},
}


def attempts(chosen: QuerySet[Trial]) -> Sheet:
    def rows() -> Iterator[Sequence[Any]]:
        for page in pages(chosen):
            own = Attempt.objects.filter(trial__in=[pk for (pk,) in page])
            yield from own.values_list(*_ATTEMPT_COLUMNS.values(), "trial__entry")

    return Sheet([*_ATTEMPT_COLUMNS, *_ENTRY_COLUMNS], ([*row[:-1], *entry] for row, entry in _with_entries(rows())))


def pages(chosen: QuerySet[Trial], *fields: str, size: int = _PAGE) -> Iterator[list[tuple[Any, ...]]]:
    """Rows of (primary key, *fields) in key order. No cursor stays open, as it would hold SQLite's snapshot."""
    span = chosen.aggregate(first=Min("pk", default=1), last=Max("pk", default=0))
    # Filtered directly, the database would pick the filter's index, and sort all that is left for every page.
    ordered = Trial.objects.filter(Exists(chosen.filter(pk=OuterRef("pk"))), pk__lte=span["last"]).order_by("pk")
    start = span["first"]
    while page := list(ordered.filter(pk__gte=start).values_list("pk", *fields)[:size]):
        yield page
        start = page[-1][0] + 1


def leaderboard(boards: Sequence[Board], by: str = "") -> Sheet:
    """Each board is ranked by itself, and so is each cluster."""
    ks = range(1, max((board.repeats for board in boards), default=1) + 1)
    header = [
        *("rank", "agent", "model", "cluster", "tasks", "trials", "errors", "score", "score_judged", "score_max"),
        *(name for k in ks for name in (f"pass@{k}", f"pass^{k}")),
        *("se_tasks", "se_rerun", "ci_low", "ci_high", "mean_reward", "cost_usd"),
        *("dataset", "entry", "options", "rank_best", "rank_worst", "partial", "limits", "passed", "failed"),
        *("unfinished", "suspects", "server_error_rate", "input_tokens", "output_tokens", "mean_seconds"),
        *("trials_without_cost", "trials_without_tokens", "cost_is_lower_bound", "voided", "cancelled", "missing"),
        *("errors_as", "ranked_score", "rank_best_as_scored", "rank_worst_as_scored", "entry_id", "variables", "pins"),
    ]

    def rows() -> Iterator[Sequence[Any]]:
        for board in boards:
            for standings in board.by(by) if by else [board.overall]:
                yield from (tidy(map(_cells(row, ks).__getitem__, header)) for row in standings.rows)

    return Sheet(header, rows())


# The columns that are a row's attribute of the same name.
_ROW_ATTRIBUTES = (
    *("rank", "rank_best", "rank_worst", "rank_best_as_scored", "rank_worst_as_scored", "partial", "tasks", "trials"),
    *("passed", "failed", "errors", "unfinished", "suspects", "voided", "cancelled", "missing", "server_error_rate"),
    *("score", "score_judged", "score_max", "se_tasks", "se_rerun", "ci_low", "ci_high", "mean_reward"),
    *("input_tokens", "output_tokens"),
)


def _cells(row: Row, ks: range) -> dict[str, Any]:
    return {
        **{name: getattr(row, name) for name in _ROW_ATTRIBUTES},
        **{f"pass@{k}": row.pass_at(k) for k in ks},
        **{f"pass^{k}": row.pass_all(k) for k in ks},
        **_describe(row.entry),
        "agent": row.entry.agent,
        "model": row.entry.model,
        "cluster": row.standings.cluster,
        "dataset": ", ".join(row.standings.datasets),
        "errors_as": "exclude" if row.standings.exclude_errors else "fail",
        "ranked_score": row.value,
        "cost_usd": row.cost.total,
        "cost_is_lower_bound": row.cost.incomplete,
        "mean_seconds": row.seconds.per_trial,
        "trials_without_cost": row.cost.unknown,
        "trials_without_tokens": row.tokens.unknown,
    }


def tidy(cells: Iterable[Any]) -> list[Any]:
    """Without the noise in a mean's last digits: 0.7, not 0.7000000000000001."""
    return [round(cell, 12) if isinstance(cell, float) else cell for cell in cells]


def _describe(entry: Entry) -> dict[str, Any]:
    options, variables, pins = (
        json.dumps(values, sort_keys=True, ensure_ascii=False) if values else ""
        for values in (entry.options, entry.variables, entry.pins)
    )
    return dict(zip(_ENTRY_COLUMNS, (str(entry), options, entry.pk, limits(entry), variables, pins), strict=True))
